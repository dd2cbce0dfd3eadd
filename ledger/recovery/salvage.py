"""Brings back the jobs and results that a damaged log of Redis holds after its damage.

Those commands can't simply be replayed, as the counters and lists that they change would lack the lost ones. So only
the jobs' own records are taken from them, and are entered as a submission and its results would be.
"""

import contextlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from ...config.errors import BadInput
from ...config.jobs.placement import ShapeClassifier
from ...model import budget
from ...model.shape import parse_shape
from ...model.states import UNFINISHED, JobState
from .. import environments
from ..editor import Editor
from ..reader import Reader
from ..store.connection import Store
from ..submitting.admission import Terms, admit
from ..submitting.comparing import OnChange
from ..submitting.spool import NewJob, Spool
from ..submitting.submission import CHUNK

_BATCH_SETTINGS = (
    *("max_fails", "max_running", "on_end", "project", "on_stall", "stall_seconds"),
    *(*budget.FIELDS, "core_seconds", "gpu_seconds"),  # A cap must go on counting what has been used.
)
_OF_A_BATCH = ("contexts", "logs", "entries", "runs", "pieces")
_ONLY_ADDED_TO = (*(f"{kind}:" for kind in _OF_A_BATCH), "all_sites", "pieces")
_DEFINITION = ("spec", "override", "shape", "context")
_OUTCOME = (
    *("attempts", "requeues", "site", "block", "agent", "host", "started", "ended", "run", "log_from", "log_last"),
    *("exit_code", "max_rss", "cpu_time", "stderr", "value", "result", "reason", "reason_code", "outdated", "record"),
    "progress",
)
_ENDED = (JobState.DONE, JobState.FAILED, JobState.CANCELLED)
_MOST_PARENTS = 20  # The spool shortens a longer list.

Record = dict[str, str | bool]  # False marks a field that was removed.


@dataclass
class Salvage:
    """The last value of each field, by the hash's key without the namespace."""

    hashes: dict[str, Record] = field(default_factory=lambda: defaultdict(dict))
    deleted: set[str] = field(default_factory=set)

    def take(self, namespace: str, commands: Iterable[list[bytes]]) -> None:
        for name, *words in ([word.decode(errors="surrogateescape") for word in command] for command in commands):
            key = words[0].removeprefix(f"{namespace}:") if words else ""
            if not key.startswith(("job:", "batch:", *_ONLY_ADDED_TO)):
                continue
            if name.upper() in ("HSET", "HSETNX"):
                self.hashes[key].update(zip(words[1::2], words[2::2], strict=False))
            elif name.upper() == "HDEL":
                self.hashes[key].update(dict.fromkeys(words[1:], False))
            elif name.upper() in ("UNLINK", "DEL"):
                self.hashes.pop(key, None)
                self.deleted.add(key)

    def of(self, kind: str) -> Iterator[tuple[str, Record]]:
        return ((key[len(kind) + 1 :], one) for key, one in self.hashes.items() if key.startswith(f"{kind}:"))


@dataclass
class Recovery:
    jobs: Counter[str] = field(default_factory=Counter)  # These were submitted after the damage. The keys are batches.
    results: Counter[str] = field(default_factory=Counter)
    lost: list[str] = field(default_factory=list)  # These jobs are mentioned, but their commands are gone.


def recover(store: Store, salvage: Salvage, warn: Callable[[str], None]) -> Recovery:
    """No scheduler may run meanwhile. It is safe to call this again."""
    reader, editor, recovery = Reader(store), Editor(store), Recovery()
    environments.keep(store, {digest for _, digests in salvage.of("pieces") for digest in digests})
    editor.finish_deferred_steps()
    for batch in (batch.name for batch in reader.batches() if f"batch:{batch.name}" in salvage.deleted):
        editor.cancel_batch(batch)
        editor.forget(batch)
    for key, record in salvage.hashes.items():
        if key.startswith(_ONLY_ADDED_TO):
            store.send([("HSETNX", store.key(key), name, text) for name, text in record.items() if type(text) is str])
    jobs = dict(salvage.of("job"))
    missing = [job_id for page in _pages(list(jobs)) for job_id in _absent(reader, page)]
    submissions = defaultdict(list)
    for job_id in missing:
        submissions[job_id.partition("/")[0], jobs[job_id].get("context")].append(job_id)
    for (batch, context), ids in submissions.items():
        recovery.jobs[batch] += _submit(store, batch, str(context), {one: jobs[one] for one in ids}, warn)
    recovery.lost = [job_id for page in _pages(missing) for job_id in _absent(reader, page)]
    running = {job.id for job in reader.running_jobs()}
    # All jobs wait again before any ends, as a job that waits again makes its children wait too.
    for ends in (False, True):
        for page in _pages(list(jobs)):
            changes = [_change(job_id, jobs[job_id], job_id in running) for job_id in page]
            restored = store.script("client/restore_jobs", {"jobs": changes, "ends": ends})
            recovery.results.update(job_id.partition("/")[0] for job_id in restored)
        editor.finish_deferred_steps()
    for batch, record in salvage.of("batch"):
        if reader.batch(batch) and (fields := {name: record[name] for name in _BATCH_SETTINGS if name in record}):
            store.script("client/steer", {"batch": batch, "fields": fields})
    for kind in _OF_A_BATCH:  # A later batch of a lost one's name must not take these for its own.
        for batch in (batch for batch, _ in salvage.of(kind) if not reader.batch(batch)):
            store.command("UNLINK", f"{kind}:{batch}")
    # Output that was forgotten once may belong to a recovered job of the same name, so none is erased.
    for agent in reader.unused_logs():
        store.command("UNLINK", f"erasures:{agent}")
    store.script("client/count_log_users", {})
    environments.count_users(store, (batch.name for batch in reader.batches()))
    return recovery


def _pages(ids: list[str]) -> Iterator[list[str]]:
    return (ids[start : start + CHUNK] for start in range(0, len(ids), CHUNK))


def _absent(reader: Reader, ids: list[str]) -> list[str]:
    found = {job.id for job in reader.job_fields(ids, ())}
    return [job_id for job_id in ids if job_id not in found]


def _submit(store: Store, batch: str, digest: str, jobs: dict[str, Record], warn: Callable[[str], None]) -> int:
    """Returns how many of the jobs it has stored. Those with parents are left out if one of the parents is lost."""
    reader = Reader(store)
    specs = {job_id: json.loads(str(job["spec"])) for job_id, job in jobs.items() if job.get("spec")}
    whole = {job_id: spec for job_id, spec in specs.items() if _lists_all_parents(spec)}
    plain = {job_id: spec for job_id, spec in whole.items() if "after" not in spec and "after_any" not in spec}
    shape = next(str(job.get("shape") or "") for job in jobs.values())
    project = reader.projects().numbered(parse_shape(shape).project)
    context, classifier = reader.context(batch, digest), ShapeClassifier(project.declared_sites().values())
    for chosen in filter(None, (whole, plain) if context else ()):
        new = (NewJob(spec | {"name": job_id.partition("/")[2]}, job_id) for job_id, spec in chosen.items())
        try:
            with contextlib.closing(Spool(batch, new, classifier)) as spool:
                return admit(store, batch, spool, context, Terms(OnChange.KEEP_STALE, project=project)).new
        except BadInput as error:
            warn(str(error))
    return 0


def _lists_all_parents(spec: dict[str, list[str]]) -> bool:
    return len(spec.get("after", ())) <= _MOST_PARENTS and not {"after_digest", "after_any_digest"} & spec.keys()


def _change(job_id: str, record: Record, was_running: bool) -> dict[str, object]:
    state = record.get("state")
    if state in (JobState.DONE, JobState.FAILED) and not (was_running or "run" in record):
        state = JobState.READY  # Its start was lost, and with that the place of its output.
    return {
        "id": job_id,
        "state": state if state in (*_ENDED, *UNFINISHED) else None,  # A skipped job follows its parents.
        "definition": {name: record[name] for name in _DEFINITION if name in record},
        "hold": {name: record[name] for name in ("held", "awaits") if record.get(name)},
        "outcome": {name: record[name] for name in _OUTCOME if name in record},
    }
