"""Decides which differences make a job stale. It does no I/O of its own."""

import bisect
import functools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...model.states import JobState
from ...provenance.record import READS, WRITES, Files, Role
from ...provenance.versions import GONE, Version
from .findings import Finding
from .records import Recorded

_CLOCKS_DIFFER = 2.0
_NANOSECONDS = 1e9


class Write(NamedTuple):
    role: str
    version: Version
    jobs: list[Recorded]


class Surroundings(NamedTuple):
    """What the judge may have to ask, which is seldom."""

    runs_after: Callable[[str], Collection[str]] = lambda _: ()  # It returns all the jobs below one.
    is_written_elsewhere: Callable[[str], bool] = lambda _: False  # Some job of any batch has written the path.
    was_only_read: Callable[[Recorded, str], bool] = lambda *_: False  # The job's run before read the path.
    is_elsewhere: Callable[[Recorded], bool] = lambda _: False  # Its node is not the machine that is looked at.
    oldest_batch: float = 0.0
    folder: str = ""  # Paths are shown relative to this.


class Judge:
    """`jobs` are all those of one batch that have a record."""

    def __init__(self, jobs: Sequence[Recorded], files: Mapping[str, Files], around: Surroundings) -> None:
        self._jobs, self._files, self._around = jobs, files, around
        self._by_token: dict[str, list[Recorded]] = defaultdict(list)
        for job in jobs:
            for token in job.tokens:
                self._by_token[token].append(job)
        self._writes: dict[str, list[Write]] = defaultdict(list)
        for token, having in self._by_token.items():
            for version in files[token].versions if token[0] in WRITES and token in files else ():
                self._writes[version.path].append(Write(token[0], version, having))
        self.logs = {path for path, writes in self._writes.items() if len(writes[0].jobs) + len(writes) > 2}
        self.logs = {path for path in self.logs if _is_log(self._writes[path])}

    def reason(self, job: Recorded, findings: Mapping[str, Finding]) -> str | None:
        """Completes a sentence that starts with the job's id, if the job is stale."""
        for token in job.tokens:
            if token in findings and (reason := next(self._reasons(job, token, findings[token]), None)):
                return reason
            if token[0] in (Role.CHANGED, Role.GROWN) and (path := self._edited_meanwhile(job, token)):
                return f"read {self._shown(path)}, which changed while it ran"
        return None

    def makers(self, job: Recorded, findings: Mapping[str, Finding]) -> list[str]:
        """Returns the jobs that made those of its inputs that have been deleted."""
        found = (findings[token] for token in job.tokens if token in findings)
        deleted = (old for finding in found for old, now in finding.changed if now.size == GONE)
        makers = [maker for old in deleted for maker in self._makers_of(old, job)]
        for token in (token for token in job.tokens if token[0] == Role.CHANGED and token in self._files):
            used_up = (one.path for one in self._files[token].versions if one.size == GONE)
            makers += (maker for path in used_up for maker in self._writers(path))
        return list(
            dict.fromkeys(
                one.id for one in makers if one.state is JobState.DONE and one.ended <= job.ended and one.id != job.id
            )
        )

    def _reasons(self, job: Recorded, token: str, finding: Finding) -> Iterator[str]:
        verb = "ran" if token[0] == Role.PROGRAM else "read"
        for old, now in finding.changed:
            if self._counts(job, token, old, now):
                yield f"{verb} {self._shown(old.path)}, which {'is gone' if now.size == GONE else 'has changed'}"
        for path in finding.new:
            is_running_and_unsure = job.state is JobState.RUNNING and token[0] == Role.NAMED
            if not (is_running_and_unsure or any(self._comes_later(one, job, token) for one in self._writers(path))):
                yield f"did not read {self._shown(path)}, which is new"
        for path in finding.gone if job.state is JobState.DONE else ():
            if not any(write.version.size == GONE for write in self._writes.get(path, ())):  # A job has tidied it away.
                yield f"should have left {self._shown(path)}, which is missing"

    def _counts(self, job: Recorded, token: str, old: Version, now: Version) -> bool:
        writes = self._writes.get(old.path, ())
        if job.state is JobState.RUNNING and token[0] == Role.NAMED and not self._is_input(job, old.path):
            return False  # It may be an output that the job is writing.
        if token[0] == Role.NAMED and any(job in write.jobs for write in writes):
            return False
        if old.is_local and self._around.is_elsewhere(job) and _is_another_file(job, old, now, self._around.folder):
            return False
        if now.size == GONE:
            was_made = job.has_parents and old.mtime / _NANOSECONDS > self._around.oldest_batch - _CLOCKS_DIFFER
            return not (writes or was_made or self._around.is_written_elsewhere(old.path))
        authors = (one for write in writes if write.version.has_content_of(now) for one in write.jobs)
        return not any(self._comes_later(author, job, token) for author in authors)

    def _comes_later(self, writer: Recorded, job: Recorded, token: str) -> bool:
        """Says whether a run from nothing could not have shown the job what the other one wrote."""
        if writer.id == job.id:
            return bool(self._files[token].patterns) or token[0] == Role.NAMED
        # Jobs that write into a folder which they all read would make each other stale for ever.
        patterns = self._files[token].patterns
        its_patterns = (self._files[one].patterns for one in writer.tokens if one[0] in READS and one in self._files)
        is_sibling = patterns and writer.stage == job.stage and patterns in its_patterns
        return bool(is_sibling) or writer.id in self._around.runs_after(job.id)

    def _edited_meanwhile(self, job: Recorded, token: str) -> str | None:
        """A file that changed during a run passes for its output, unless like runs have only read it."""
        versions = self._files[token].versions if token in self._files else ()
        changed = (one.path for one in versions if one.size != GONE and one.path not in self.logs)
        return next((path for path in changed if self._is_input(job, path)), None)

    def _is_input(self, job: Recorded, path: str) -> bool:
        if any(write.role in (Role.OUTPUT, Role.WRITTEN) for write in self._writes.get(path, ())):
            return False
        return (path, job.stage) in self._only_read or self._around.was_only_read(job, path)

    @functools.cached_property
    def _only_read(self) -> set[tuple[str, str]]:
        """Returns each path with the stages whose finished runs have left it as it was."""
        pairs: set[tuple[str, str]] = set()
        for token, jobs in self._by_token.items():
            if token[0] in READS and token in self._files and not self._files[token].patterns:
                stages = {job.stage for job in jobs if job.state is JobState.DONE}
                pairs.update((one.path, stage) for one in self._files[token].versions for stage in stages)
        return pairs

    def _writers(self, path: str) -> list[Recorded]:
        return [job for write in self._writes.get(path, ()) if write.version.size != GONE for job in write.jobs]

    def _makers_of(self, version: Version, reader: Recorded) -> list[Recorded]:
        """If no command names the file, any job that ran when it was written may have made it."""
        if (writers := self._writers(version.path)) or not reader.has_parents:
            return writers
        at, by_end = version.mtime / _NANOSECONDS, self._by_end
        first = bisect.bisect_left(by_end, at - _CLOCKS_DIFFER, key=lambda job: job.ended)
        return [job for job in by_end[first:] if job.started - _CLOCKS_DIFFER <= at and job.ended <= reader.started]

    @functools.cached_property
    def _by_end(self) -> list[Recorded]:
        return sorted(self._jobs, key=lambda job: job.ended)

    def _shown(self, path: str) -> str:
        return shown_path(path, self._around.folder)


def shown_path(path: str, folder: str) -> str:
    return os.path.relpath(path, folder) if folder and path.startswith(f"{folder}/") else path


def _is_log(writes: Sequence[Write]) -> bool:
    """One edit of an input while several jobs run would make each see the same longer file."""
    appends = [write for write in writes if write.role in (Role.APPENDED, Role.GROWN)]
    creators = sum(len(write.jobs) for write in writes if write.role == Role.WRITTEN)
    if sum(len(write.jobs) for write in appends) + min(creators, 2) < 2 + (creators == 1) or not appends:
        return False
    return len(appends) > 1 or creators > 0 or appends[0].role == Role.APPENDED


def _is_another_file(job: Recorded, old: Version, now: Version, folder: str) -> bool:
    """Each node has a /usr and a /tmp of its own. If this machine's file is older than the run, nothing has changed."""
    if folder and old.path.startswith(f"{folder}/"):
        return False
    return now.size == GONE or (now.inode != old.inode and 0 < now.ctime / _NANOSECONDS < job.started)
