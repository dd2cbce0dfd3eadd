"""Finds the jobs of a batch whose results no longer follow from their files."""

import functools
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...config.site import Site
from ...ledger.reader import PAGE
from ...ledger.store.connection import Store
from ...ledger.submitting.admission import GROWN
from ...ledger.submitting.dependencies.graph import Graph, batches_after, batches_before
from ...ledger.submitting.makers import Need
from ...model.records import JobRecord
from ...model.states import STARTED, JobState
from ...provenance.names import Use
from ...provenance.record import ALTERS, READS, REWRITES, Files, Role
from ...provenance.versions import file_status, missing, version_of
from ...remote.connect import runner_for
from ..session import Session
from .findings import Finding, look_at
from .judging import Judge, Surroundings, shown_path
from .naming import may_write
from .records import Recorded, Records, recorded
from .writers import Writers

_HERE = ""  # This stands for a site's name where the files are on this machine.
_CUT_SHORT = (JobState.RUNNING, JobState.CANCELLED)  # Their records don't say what they have written.


class Staleness:
    """One command's look at the files. `context` is that of a submission which repeats the jobs."""

    def __init__(self, session: Session, context: Mapping[str, Any] | None = None) -> None:
        self.session, self.context = session, context
        self.folder: str = context["cwd"] if context else os.path.abspath(".")
        self.check = functools.cache(functools.partial(_Check, self))
        self.meanwhile: Callable[[], None] = lambda: None
        self.graph = Graph()
        self.of_new_jobs: dict[str, list[Need]] = {}

    def reasons(self, batch: str, ids: Collection[str] | None = None) -> dict[str, str]:
        """Returns why each of these jobs, or of all, is stale."""
        check = self.check(batch)
        return {job.id: why for job in check.suspects(ids) if (why := check.reason(job))}

    def changes(self, batch: str, ids: Collection[str] | None, meanwhile: Callable[[], None]) -> dict[str, str]:
        """Returns why results that others were made from are out of date. Files that were tidied away don't count."""
        self.meanwhile = meanwhile
        if not self.has_started(batch):
            return {}
        check = self.check(batch)
        return {job.id: why for job in check.suspects(ids) if (why := check.change(job))}

    def with_other_files(self, records: Records, jobs: Sequence[JobRecord]) -> set[str]:
        """Returns the ids of those Python calls of which any recorded file differs now, whoever has changed it."""
        return _Check(self, records.batch, records).with_any_finding(list(map(recorded, jobs)))

    def needs(self, ids: Collection[str], meanwhile: Callable[[], None]) -> Iterator[Need]:
        self.meanwhile = meanwhile
        by_batch = defaultdict(set)
        for job_id in ids:
            by_batch[job_id.partition("/")[0]].add(job_id)
            yield from self.of_new_jobs.get(job_id, ())
        for batch, own in by_batch.items():
            yield from self.check(batch).needs(own)

    def has_started(self, batch: str) -> bool:
        record = self.session.reader.batch(batch)
        return bool(record and any(record.counts[state] for state in STARTED))

    def is_remote(self, site: str) -> bool:
        return site in self.sites and bool(self.sites[site].ssh)

    @functools.cached_property
    def sites(self) -> Mapping[str, Site]:
        return self.session.reader.all_sites()


class _Check:
    def __init__(self, staleness: Staleness, batch: str, records: Records | None = None) -> None:
        session = staleness.session
        self._staleness, self._session, self._reader = staleness, session, session.reader
        self._submitted, self._folder = staleness.context, staleness.folder
        self._records = records or Records(session.reader, batch)
        self._sites, self._is_remote = staleness.sites, staleness.is_remote
        self._context = functools.cache(functools.partial(session.reader.context, batch))
        self._other_program = functools.cache(self._find_other_program)

    def suspects(self, ids: Collection[str] | None) -> list[Recorded]:
        """A few jobs whose files are all as they were can be cleared without reading their whole batch."""
        if ids is not None and len(ids) <= PAGE and not self._finds_anything(ids):
            return []
        return self.started(ids)

    def _finds_anything(self, ids: Collection[str]) -> bool:
        jobs = self._records.jobs([list(ids)])
        has_changed_files = any(token[0] in ALTERS for job in jobs for token in job.tokens)
        return has_changed_files or any(map(self._own_reason, jobs)) or any(self._findings(jobs, ()).values())

    def with_any_finding(self, jobs: Sequence[Recorded]) -> set[str]:
        findings = self._findings(jobs, ())
        return {job.id for job in jobs if self._own_reason(job) or not findings[job.site].keys().isdisjoint(job.tokens)}

    def started(self, ids: Collection[str] | None) -> list[Recorded]:
        return [job for job in self._jobs if job.state in STARTED and (ids is None or job.id in ids)]

    def reason(self, job: Recorded) -> str | None:
        return self._own_reason(job) or self._judge.reason(job, self._all_findings[job.site])

    def change(self, job: Recorded) -> str | None:
        findings = self._sure_changes if job.state is JobState.RUNNING else self._changes
        return GROWN if job.is_outgrown else self._judge.reason(job, findings[job.site])

    def is_added_by_a_job(self, job: Recorded) -> bool:
        return "by_job" in self._context(job.context)

    def needs(self, ids: Collection[str]) -> Iterator[Need]:
        jobs = self._records.jobs([list(ids)]) if len(ids) <= PAGE else [one for one in self._jobs if one.id in ids]
        # Any other job fails by itself if a file is missing.
        jobs = [job for job in jobs if job.has_parents or self._reads_a_glob(job)]
        findings = self._findings(jobs, ())
        for job in jobs:
            may_have_edited = job.state in _CUT_SHORT or any(token[0] in REWRITES for token in job.tokens)
            if may_have_edited or any(token in findings[job.site] for token in job.tokens):
                yield from self._judge.needs(job, findings[job.site])

    def writers_among(self, ids: Collection[str] | None) -> Writers:
        """Returns the whole batch's writers, unless these few have all their files."""
        if ids is None or len(ids) > PAGE:
            return self.writers
        few = Writers(self._records.jobs([list(ids)]), self._records.files)
        return self.writers if missing(list(few.by_path)) else few

    @functools.cached_property
    def writers(self) -> Writers:
        return Writers(self._jobs, self._records.files)

    @functools.cached_property
    def unrecorded_writes(self) -> dict[str, dict[str, Use]]:
        ids = [job.id for job in self._jobs if job.state in _CUT_SHORT and job.has_parents]
        jobs = (job for start in range(0, len(ids), PAGE) for job in self._reader.jobs(ids[start : start + PAGE]))
        return {job.id: may_write(job.spec, self._context(job.fields["context"])) for job in jobs}

    @functools.cached_property
    def _writing_now(self) -> dict[str, list[tuple[Recorded, Use]]]:
        later = batches_after(self._reader.store, self._records.batch)
        by_path = defaultdict(list)
        for check in (self, *map(self._staleness.check, later)):
            for job in (job for job in check.started(None) if job.state is JobState.RUNNING):
                for path, use in check.unrecorded_writes.get(job.id, {}).items():
                    by_path[path].append((job, use))
        return by_path

    @functools.cached_property
    def _jobs(self) -> list[Recorded]:
        return self._records.jobs(self._pages())

    def _pages(self) -> Iterator[list[str]]:
        for page in self._reader.member_pages(self._records.batch):
            self._staleness.meanwhile()
            yield page

    @functools.cached_property
    def _judge(self) -> Judge:
        around = Surroundings(
            runs_after=functools.cache(self._runs_after),
            other_batches=functools.cache(self._other_batches),
            earlier_batches=functools.cache(lambda: self._writers_of(batches_before)),
            later_batches=functools.cache(lambda: self._writers_of(batches_after)),
            may_write=lambda job: self.unrecorded_writes.get(job.id, {}),
            writing_now=lambda path: self._writing_now.get(path, ()),
            was_created=lambda path: path in self._created,
            was_only_read=self._was_only_read,
            is_elsewhere=self._is_elsewhere,
            folder=self._folder,
        )
        return Judge(self.writers, self._records.files, around)

    @functools.cached_property
    def _all_findings(self) -> dict[str, dict[str, Finding]]:
        return self._findings(self.started(None), self.writers.logs)

    @functools.cached_property
    def _changes(self) -> dict[str, dict[str, Finding]]:
        files = self._records.files
        return {
            site: {token: one.without_tidied(files[token]) for token, one in found.items()}
            for site, found in self._all_findings.items()
        }

    @functools.cached_property
    def _sure_changes(self) -> dict[str, dict[str, Finding]]:
        """A job that is running may itself be writing into a folder that it reads."""
        files = self._records.files
        return {
            site: {token: one for token, one in found.items() if files[token].is_staged or not files[token].patterns}
            for site, found in self._changes.items()
        }

    def _reads_a_glob(self, job: Recorded) -> bool:
        files = self._records.files
        return any(token[0] in READS and token in files and files[token].patterns for token in job.tokens)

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
        graph = self._staleness.graph
        graph.read(self._reader.store, [job_id], (), self._staleness.meanwhile)
        return graph.below([job_id])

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
    def _created(self) -> set[str]:
        entries = (files for token, files in self._records.written() if token[0] in (Role.OUTPUT, Role.WRITTEN))
        return {one.path for files in entries for one in files.versions}

    def _writers_of(self, related: Callable[[Store, str], list[str]]) -> list[Writers]:
        names = related(self._reader.store, self._records.batch)
        return [self._staleness.check(name).writers for name in names]

    def _other_batches(self) -> list[Writers]:
        names = (batch.name for batch in self._reader.batches() if batch.name != self._records.batch)
        return [self._staleness.check(name).writers for name in names]


@functools.cache
def _this_host() -> str:
    return os.uname().nodename.partition(".")[0]
