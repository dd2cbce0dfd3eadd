"""Finds the jobs of a batch whose results no longer follow from their files."""

import functools
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ...ledger.reader import PAGE
from ...ledger.submitting.admission import GROWN
from ...ledger.submitting.dependencies.graph import Graph
from ...ledger.submitting.known import Stale
from ...model.states import STARTED
from ...provenance.record import READS, Files, Role
from ...provenance.versions import file_status, version_of
from ...remote.connect import runner_for
from ..session import Session
from .findings import Finding, look_at
from .judging import Judge, Surroundings, shown_path
from .records import Recorded, Records

_HERE = ""  # This stands for a site's name where the files are on this machine.


def stale_jobs(
    session: Session, batch: str, ids: Collection[str] | None = None, context: Mapping[str, Any] | None = None
) -> Stale:
    """Looks at the jobs with these ids, or at all. `context` is that of a submission which repeats them."""
    check = _Check(session, batch, context)
    if ids is not None and len(ids) <= PAGE and not check.finds_anything(ids):
        return Stale()
    return check.judge(ids)


class _Check:
    def __init__(self, session: Session, batch: str, context: Mapping[str, Any] | None) -> None:
        self._session, self._reader, self._submitted = session, session.reader, context
        self._records, self._sites = Records(session.reader, batch), session.reader.all_sites()
        self._context = functools.cache(functools.partial(session.reader.context, batch))
        self._other_program = functools.cache(self._find_other_program)
        self._graph, self._suspects = Graph(), list[str]()
        self._folder = context["cwd"] if context else os.path.abspath(".")

    def finds_anything(self, ids: Collection[str]) -> bool:
        """A few jobs whose files are all as they were can be cleared without reading their whole batch."""
        jobs = self._records.jobs([list(ids)])
        has_changed_files = any(token[0] in (Role.CHANGED, Role.GROWN) for job in jobs for token in job.tokens)
        return has_changed_files or any(map(self._own_reason, jobs)) or any(self._findings(jobs, ()).values())

    def judge(self, ids: Collection[str] | None) -> Stale:
        jobs, files = self._records.jobs(), self._records.files
        around = Surroundings(
            runs_after=functools.cache(self._runs_after),
            is_written_elsewhere=lambda path: path in self._written_elsewhere,
            was_only_read=self._was_only_read,
            is_elsewhere=self._is_elsewhere,
            oldest_batch=self._oldest_batch(),
            folder=self._folder,
        )
        judge, started = Judge(jobs, files, around), [job for job in jobs if job.state in STARTED]
        findings = self._findings(started, judge.logs)
        self._suspects = [job.id for job in started if not findings[job.site].keys().isdisjoint(job.tokens)]
        reasons = {}
        for job in started if ids is None else (job for job in started if job.id in ids):
            if reason := self._own_reason(job) or judge.reason(job, findings[job.site]):
                reasons[job.id] = reason
        makers = {job.id: found for job in started if (found := judge.makers(job, findings[job.site]))}
        return Stale(reasons, makers)

    def _findings(self, jobs: Sequence[Recorded], logs: Collection[str]) -> dict[str, dict[str, Finding]]:
        """Returns the findings that hold for the jobs of each site."""
        tokens: dict[str, set[str]] = defaultdict(set)
        for job in jobs:
            tokens[job.site].update(job.tokens)
        places: dict[str, dict[str, Files]] = defaultdict(dict)
        for site, own in tokens.items():
            for token in own & self._records.files.keys():
                files = self._records.files[token]
                places[site if self._is_remote(site) and not files.is_staged else _HERE][token] = files
        found = {place: look_at(entries, logs, self._caller(place)) for place, entries in places.items()}
        here = found.get(_HERE, {})
        staged = {token: one for token, one in here.items() if self._records.files[token].is_staged}
        return {site: staged | found.get(site, {}) if self._is_remote(site) else here for site in tokens}

    def _caller(self, place: str) -> Any:
        if place == _HERE:
            return lambda function, *arguments: function(*arguments)
        runner = runner_for(self._sites[place], self._session.settings.home)
        return functools.partial(runner.call, f"look at the jobs' files at {place}")

    def _is_remote(self, site: str) -> bool:
        return site in self._sites and bool(self._sites[site].ssh)

    def _own_reason(self, job: Recorded) -> str | None:
        """Returns a reason that needs no look at its files."""
        if job.is_outgrown:
            return GROWN
        records = self._records
        for token in job.tokens:
            if token not in records.files and token not in records.other:
                return "has lost a part of its record"
            if token[0] == Role.PROGRAM and (other := self._other_program(token, job.context, self._is_elsewhere(job))):
                return other if not self._is_remote(job.site) else None
        return self._other_folder(job) if self._submitted else None

    def _other_folder(self, job: Recorded) -> str | None:
        before = self._context(job.context).get("cwd", self._folder)
        if before == self._folder or not (stored := self._reader.job(job.id)):
            return None
        if os.path.isabs(os.path.expanduser(stored.spec.get("cwd", ""))):
            return None
        if self._is_remote(job.site) and not stored.shape.staged:
            return None
        return f"ran in another folder, {self._reader.folder_of(stored)}"

    def _find_other_program(self, token: str, digest: str, is_elsewhere: bool) -> str | None:
        files = self._records.files[token]
        old_path = self._context(digest).get("env", {}).get("PATH")
        path = (self._submitted or {}).get("env", {}).get("PATH", old_path)
        if not (files.word and path) or (is_elsewhere and path == old_path):
            return None
        old, found = files.versions[0], shutil.which(files.word, path=path)
        status = file_status(found) if found and found != old.path else None
        if not (found and status) or old.has_content_of(version_of(found, status)):
            return None
        return f"ran {shown_path(old.path, self._folder)}, and PATH now leads to {shown_path(found, self._folder)}"

    def _is_elsewhere(self, job: Recorded) -> bool:
        site = self._sites.get(job.site)
        return not (site and site.traits.one_machine) and job.host.partition(".")[0] != _this_host()

    def _runs_after(self, job_id: str) -> Collection[str]:
        self._graph.read(self._reader.store, self._suspects, (), lambda: None)
        self._suspects = []
        return self._graph.below([job_id])

    def _was_only_read(self, job: Recorded, path: str) -> bool:
        return (job.id, path) in self._read_before

    @functools.cached_property
    def _read_before(self) -> set[tuple[str, str]]:
        """Returns the jobs and paths for which the last run before the present one ended with the file unchanged."""
        latest = {job_id: tokens for job_id, _, tokens in sorted(self._records.earlier_tokens())}
        self._records.load(token for tokens in latest.values() for token in tokens if token[0] in READS)
        return {(job_id, path) for job_id, tokens in latest.items() for path in self._named_paths(tokens)}

    def _named_paths(self, tokens: Iterable[str]) -> Iterable[str]:
        entries = (self._records.files.get(token) for token in tokens if token[0] == Role.NAMED)
        return (version.path for files in entries if files and not files.patterns for version in files.versions)

    @functools.cached_property
    def _written_elsewhere(self) -> set[str]:
        every = (Records(self._reader, batch.name) for batch in self._reader.batches())
        return {one.path for records in every for _, files in records.written() for one in files.versions}

    def _oldest_batch(self) -> float:
        oldest = self._reader.store.command("ZRANGE", "batches", 0, 0, "WITHSCORES")
        return float(oldest[1]) if oldest else 0.0


@functools.cache
def _this_host() -> str:
    return os.uname().nodename.partition(".")[0]
