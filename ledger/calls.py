"""Stores Python calls, and reads what an agent needs to run them."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ..config.projects import Project
from ..model.output import IN_LOG
from ..model.records import BatchRecord, JobRecord
from ..model.states import UNFINISHED, UNSUCCESSFUL, JobState
from .editor import Editor
from .reader import Reader
from .store.connection import Store
from .store.fields import Fields
from .submitting.dependencies.barriers import Barriers
from .submitting.submission import CHUNK, Entry, Submission

_SHARED_KEPT = 256
# These fields may be pickled otherwise in each run of a script, although the call is the same.
_PICKLED = ("call", "shared", "inputs", "modules")

Outdated = Callable[[Sequence[JobRecord]], Collection[str]]  # It takes jobs that are done, and returns some ids.


class NewCall(NamedTuple):
    entry: Entry
    parents: Sequence[str]  # These are the names of the calls whose values it takes.
    shared: Sequence[tuple[str, str]]  # Each is the digest and the JSON of something that many calls refer to.


class LoggedValue(NamedTuple):
    """The place of a value that was too large for the ledger."""

    site: str
    path: str
    last: int
    file: str  # A copy of it for another site has this name.


class CallData(NamedTuple):
    shared: Sequence[dict[str, Any]] = ()
    parents: Mapping[str, str | LoggedValue | None] = {}


class CallWriter:
    """Each method may be called again after `Unreachable`. `fields` are set on the batch."""

    def __init__(self, store: Store, batch: str, context: dict[str, Any], fields: Fields, project: Project) -> None:
        self._store, self._reader, self._project = store, Reader(store), project
        self._batch, self._context, self._fields = batch, context, fields
        self._stored_shared: set[str] = set()
        self._digest = Submission(store, batch, context).digest
        self._script_run = context["executor"]["script_run"]

    def add(self, calls: Sequence[NewCall]) -> None:
        """Stores calls whose names are new."""
        if not self._add_at_once(calls):
            with self._submission(calls) as submission:
                if not submission.stored_specs(self._ids(calls[:1]))[0]:  # Else an earlier attempt has stored them.
                    self._seal(submission, calls, [])

    def reattach(self, calls: Sequence[NewCall], outdated: Outdated) -> list[JobRecord]:
        """Stores the calls that the batch lacks, and replaces the jobs that won't do. Returns those that have ended."""
        found = self._found(calls)
        if not found and self._add_at_once(calls):
            return []
        if found:
            request = {"batch": self._batch, "ids": [job.id for job in found.values()], "run": self._script_run}
            self._store.script("client/mark_calls", request)
        return self.review(calls, found, outdated)

    def review(self, calls: Sequence[NewCall], found: Mapping[str, JobRecord], outdated: Outdated) -> list[JobRecord]:
        """Another run of the script may have stored a call's job. This returns the ended jobs that it has kept."""
        own = self._digest
        stale = outdated([job for job in found.values() if job.state is JobState.DONE and job.fields["context"] != own])
        unfit = (call for call in calls if (job := found.get(call.entry.name)) and self._is_unfit(job, call, stale))
        names = {call.entry.name for call in unfit} | ({call.entry.name for call in calls} - found.keys())
        if changed := [call for call in calls if call.entry.name in names]:
            with self._submission(calls) as submission:
                present = self._found(changed)
                new = [call for call in changed if call.entry.name not in present]
                self._seal(submission, new, [call for call in changed if call.entry.name in present])
        kept = [job for name, job in found.items() if name not in names and job.state not in UNFINISHED]
        return self._not_following(kept) if names & found.keys() else kept

    def _is_unfit(self, job: JobRecord, call: NewCall, stale: Collection[str]) -> bool:
        return job.id in stale or (job.fields["context"] != self._digest and _must_replace(job, call))

    def _not_following(self, ended: list[JobRecord]) -> list[JobRecord]:
        """The jobs that depend on one that was replaced run again too. This returns the others."""
        Editor(self._store).finish_deferred_steps()
        lives = {job.id: job.fields.get("life") for job in self._reader.job_fields([job.id for job in ended], ["life"])}
        return [job for job in ended if lives.get(job.id) == job.fields.get("life")]

    def _found(self, calls: Sequence[NewCall]) -> dict[str, JobRecord]:
        return {job.id.partition("/")[2]: job for job in self._reader.jobs(self._ids(calls))}

    def _ids(self, calls: Sequence[NewCall]) -> list[str]:
        return [f"{self._batch}/{call.entry.name}" for call in calls]

    def _add_at_once(self, calls: Sequence[NewCall]) -> bool:
        if len(calls) > CHUNK or any(call.parents for call in calls):
            return False
        submission = self._submission(calls)
        if is_stored := submission.store_at_once([call.entry for call in calls], self._fields):
            self._note_stored(submission)
        return is_stored

    def _submission(self, calls: Sequence[NewCall]) -> Submission:
        submission = Submission(self._store, self._batch, self._context, project=self._project)
        submission.shared = {key: text for call in calls for key, text in call.shared if key not in self._stored_shared}
        return submission

    def _seal(self, submission: Submission, new: Sequence[NewCall], again: Sequence[NewCall]) -> None:
        barriers = list(Barriers(submission, (call.entry.name for call in new)).stored(afresh=False))
        submission.add_barriers(barrier.to_entry(catches_up=False) for barrier in barriers)
        submission.add_jobs([call.entry for call in new])
        submission.replace_jobs(call.entry for call in again)
        own = f"{self._batch}/"
        submission.add_links(
            (own + call.entry.name, own + parent, False) for call in (*new, *again) for parent in call.parents
        )
        submission.add_links(link for barrier in barriers for link in barrier.links())
        submission.seal(self._fields, resume=bool(again))
        self._note_stored(submission)

    def _note_stored(self, submission: Submission) -> None:
        self._stored_shared.update(submission.shared)
        self._fields = {}  # From now on the user may change them.


def _must_replace(job: JobRecord, call: NewCall) -> bool:
    """A job that has not started takes the resources that its call asks for now."""
    old, new = (json.loads(spec) | dict.fromkeys(_PICKLED) for spec in (job.fields["spec"], call.entry.spec))
    if job.state in (JobState.DONE, JobState.RUNNING):
        return bool(old.get("identity") != new.get("identity"))
    return job.state in UNSUCCESSFUL or old != new


def is_superseded(job: JobRecord, batch: BatchRecord, context_of: Callable[[str], Mapping[str, Any]]) -> bool:
    """Says whether it is a call that the latest run of the batch's script has not made."""
    latest = batch.fields.get("script_run")
    if not latest or job.fields.get("script_run") == latest:
        return False
    context = context_of(job.fields["context"])
    return "python" in context and context.get("executor", {}).get("script_run") != latest


class CallReader:
    def __init__(self, store: Store) -> None:
        self._store, self._reader = store, Reader(store)
        self._shared: dict[str, dict[str, Any]] = {}

    def data_of(self, calls: Sequence[tuple[str, Mapping[str, Any]]]) -> list[CallData]:
        """Takes each job's id and spec."""
        values = self.values_of(calls)
        return [
            CallData([self._read_shared(job_id, digest) for digest in spec.get("shared", ())], parents)
            for (job_id, spec), parents in zip(calls, values, strict=True)
        ]

    def values_of(self, calls: Sequence[tuple[str, Mapping[str, Any]]]) -> list[dict[str, str | LoggedValue | None]]:
        """Returns, for each call, the values of those that it depends on. One that is no longer there is None."""
        ids = [{name: f"{job_id.partition('/')[0]}/{name}" for name in spec.get("after", ())} for job_id, spec in calls]
        wanted, values = list({parent for parents in ids for parent in parents.values()}), dict[str, Any]()
        for start in range(0, len(wanted), CHUNK):
            jobs = self._reader.job_fields(wanted[start : start + CHUNK], ("value", "agent", "log_last", "run"))
            values |= {job.id: self._value(job) for job in jobs if job.state is JobState.DONE}
        return [{name: values.get(parent) for name, parent in parents.items()} for parents in ids]

    def _value(self, job: JobRecord) -> str | LoggedValue:
        if (value := job.fields["value"]) != IN_LOG:
            return value
        site, path = self._reader.log_of(job.batch, job.fields["agent"])
        return LoggedValue(site, path, int(job.fields["log_last"]), f"value-{job.fields['run']}")

    def _read_shared(self, job_id: str, digest: str) -> dict[str, Any]:
        if not (found := self._shared.pop(digest, None)):
            found = self._reader.context(job_id.partition("/")[0], digest)
        self._shared[digest] = found
        if len(self._shared) > _SHARED_KEPT:
            del self._shared[next(iter(self._shared))]
        return found
