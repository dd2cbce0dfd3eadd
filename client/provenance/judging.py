"""Decides which differences make a job stale, and which files it needs made again. It does no I/O of its own."""

import functools
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...ledger.submitting.makers import Basis, Need
from ...model.states import JobState
from ...provenance.names import Use
from ...provenance.record import ALTERS, READS, REWRITES, Files, Role
from ...provenance.versions import GONE, Version
from .findings import Finding
from .records import Recorded
from .writers import Writers

_SAME_CLOCK, _OTHER_CLOCK = 0.02, 2.0  # A file's time may differ from the ledger's by so many seconds.
_NANOSECONDS = 1e9


class Surroundings(NamedTuple):
    """What the judge may have to ask, which is seldom."""

    runs_after: Callable[[str], Collection[str]] = lambda _: ()  # It returns all the jobs below one.
    other_batches: Callable[[], Sequence[Writers]] = tuple
    earlier_batches: Callable[[], Sequence[Writers]] = tuple
    later_batches: Callable[[], Sequence[Writers]] = tuple  # These have jobs that run after some of this batch's.
    # These two tell what runs that have not ended may write: one job's paths, and the running jobs for one path.
    may_write: Callable[[Recorded], Mapping[str, Use]] = lambda _: {}
    writing_now: Callable[[str], Sequence[tuple[Recorded, Use]]] = lambda _: ()
    was_created: Callable[[str], bool] = lambda _: False  # Some run of the batch, also an earlier one, made the path.
    was_only_read: Callable[[Recorded, str], bool] = lambda *_: False  # The job's run before read the path.
    is_elsewhere: Callable[[Recorded], bool] = lambda _: False  # Its node is not the machine that is looked at.
    folder: str = ""  # Paths are shown relative to this.


class Judge:
    """`writers` are all the jobs of one batch that have a record."""

    def __init__(self, writers: Writers, files: Mapping[str, Files], around: Surroundings) -> None:
        self._writers, self._files, self._around = writers, files, around

    def reason(self, job: Recorded, findings: Mapping[str, Finding]) -> str | None:
        """Completes a sentence that starts with the job's id, if the job is stale."""
        for token in job.tokens:
            if token in findings and (reason := next(self._reasons(job, token, findings[token]), None)):
                return reason
            if token[0] in ALTERS and (path := self._edited_meanwhile(job, token)):
                return f"read {self._shown(path)}, which changed while it ran"
        return None

    def needs(self, job: Recorded, findings: Mapping[str, Finding]) -> Iterator[Need]:
        """Yields the inputs that other jobs had made, and that have since been deleted or overwritten by later jobs."""
        basis = Basis.NAMED if job.state is JobState.DONE else Basis.PROGRESS
        for path in self._edited(job, findings):
            yield from (Need(job.id, maker.id, self._shown(path), basis) for maker in self._earlier_makers(path, job))
        for token in job.tokens:
            if token[0] in READS and token in findings:
                lost = (old for old, now in findings[token].changed if self._is_used_up(job, token, old, now))
            elif token[0] == Role.CHANGED and token in self._files:
                lost = (one for one in self._files[token].versions if one.size == GONE)
            else:
                continue
            for version in lost:
                named = self._named_makers(version.path, job)
                for maker in named or self._likely_makers(version, job):
                    yield Need(job.id, maker.id, self._shown(version.path), Basis.READ if named else Basis.TIME)

    def _edited(self, job: Recorded, findings: Mapping[str, Finding]) -> list[str]:
        """Returns the files that it may have edited in place. A new run must not start from that work."""
        entries = (self._files[token] for token in job.tokens if token[0] in REWRITES and token in self._files)
        paths = [one.path for files in entries for one in files.versions if one.size != GONE]
        uses = self._around.may_write(job)
        paths += (path for path, use in uses.items() if use is Use.APPEND)
        changed = (old.path for token in job.tokens if token in findings for old, _ in findings[token].changed)
        paths += (path for path in changed if path in uses or self._as_output(job, path))
        return [path for path in paths if path not in self._writers.logs]

    def _as_output(self, job: Recorded, path: str) -> list[Version]:
        """Returns the version that the job has left, if the path is among its declared outputs."""
        writes = self._writers.by_path.get(path, ())
        return [write.version for write in writes if write.role == Role.OUTPUT and job in write.jobs]

    def _earlier_makers(self, path: str, job: Recorded) -> list[Recorded]:
        batches = (self._writers, *self._around.earlier_batches())
        writes = (write for writers in batches for write in writers.by_path.get(path, ()))
        return _before(job, [one for write in writes if write.role != Role.APPENDED for one in write.jobs])

    def _is_used_up(self, job: Recorded, token: str, old: Version, now: Version) -> bool:
        return now.size == GONE or self._is_overwritten_later(job, token, old, now)

    def _reasons(self, job: Recorded, token: str, finding: Finding) -> Iterator[str]:
        verb = "ran" if token[0] == Role.PROGRAM else "read"
        for old, now in finding.changed:
            if self._counts(job, token, old, now):
                yield f"{verb} {self._shown(old.path)}, which {'is gone' if now.size == GONE else 'has changed'}"
        for path in finding.new:
            is_running_and_unsure = job.state is JobState.RUNNING and token[0] == Role.NAMED
            authors = (one for writers in self._with_later() for one in writers.of(path))
            if not (is_running_and_unsure or any(self._comes_later(one, job, token) for one in authors)):
                yield f"did not read {self._shown(path)}, which is new"
        for path in finding.gone if job.state is JobState.DONE else ():
            if not self._writers.has_deleted(path):
                yield f"should have left {self._shown(path)}, which is missing"

    def _counts(self, job: Recorded, token: str, old: Version, now: Version) -> bool:
        writers = self._writers.of(old.path)
        if token[0] in ALTERS:
            # A file that no run has made, and that now changes between runs, is more likely an input than an output.
            is_its_alone = now.size != GONE and writers == [job] and not self._around.was_created(old.path)
            return is_its_alone and not self._is_overwritten_later(job, token, old, now)
        if job.state is JobState.RUNNING and token[0] == Role.NAMED and not self._is_input(job, old.path):
            return False  # It may be an output that the job is writing.
        if token[0] == Role.NAMED and job in writers:
            return False
        if any(version.has_content_of(now) for version in self._as_output(job, old.path)):
            return False  # It has declared that it reads the file and writes it too.
        if old.is_local and self._around.is_elsewhere(job) and _is_another_file(job, old, now, self._around.folder):
            return False
        if now.size == GONE:
            is_intermediate = old.path in self._writers.by_path or self._named_makers(old.path, job)
            return not (is_intermediate or self._likely_makers(old, job))
        return not self._is_overwritten_later(job, token, old, now)

    def _is_overwritten_later(self, job: Recorded, token: str, old: Version, now: Version) -> bool:
        writes = (write for writers in self._with_later() for write in writers.by_path.get(old.path, ()))
        authors = (author for write in writes if write.version.has_content_of(now) for author in write.jobs)
        is_overwritten = any(self._comes_later(author, job, token) for author in authors)
        return is_overwritten or self._is_being_overwritten(job, old.path)

    def _is_being_overwritten(self, job: Recorded, path: str) -> bool:
        """If a later job only names a file that no job has made, the user is more likely to have changed it."""
        writing = self._around.writing_now(path)
        authors = (one for one, use in writing if use >= Use.WRITE or self._earlier_makers(path, job))
        return any(author.id in self._around.runs_after(job.id) for author in authors)

    def _with_later(self) -> Iterator[Writers]:
        yield self._writers
        yield from self._around.later_batches()

    def _comes_later(self, writer: Recorded, job: Recorded, token: str) -> bool:
        """Says whether a run from nothing could not have shown the job what the other one wrote."""
        patterns = self._files[token].patterns
        if writer.id == job.id:
            return bool(patterns) or token[0] == Role.NAMED
        # Jobs that write into a folder which they all read would make each other stale for ever.
        its_patterns = (self._files[one].patterns for one in writer.tokens if one[0] in READS and one in self._files)
        is_sibling = patterns and _stage_of(writer) == _stage_of(job) and patterns in its_patterns
        return bool(is_sibling) or writer.id in self._around.runs_after(job.id)

    def _edited_meanwhile(self, job: Recorded, token: str) -> str | None:
        """A file that changed during a run passes for its output, unless like runs have only read it."""
        versions = self._files[token].versions if token in self._files else ()
        changed = (one.path for one in versions if one.size != GONE and one.path not in self._writers.logs)
        return next((path for path in changed if self._is_input(job, path)), None)

    def _is_input(self, job: Recorded, path: str) -> bool:
        is_read = (path, job.stage) in self._only_read or self._around.was_only_read(job, path)
        return is_read and not self._around.was_created(path)

    @functools.cached_property
    def _only_read(self) -> set[tuple[str, str]]:
        """Returns each path with the stages whose finished runs have left it as it was."""
        pairs: set[tuple[str, str]] = set()
        for token, jobs in self._writers.by_token.items():
            if token[0] in READS and token in self._files and not self._files[token].patterns:
                stages = {job.stage for job in jobs if job.state is JobState.DONE}
                pairs.update((one.path, stage) for one in self._files[token].versions for stage in stages)
        return pairs

    def _named_makers(self, path: str, reader: Recorded) -> list[Recorded]:
        own = _before(reader, self._writers.of(path))
        return own or _before(reader, [job for other in self._around.other_batches() for job in other.of(path)])

    def _likely_makers(self, version: Version, reader: Recorded) -> list[Recorded]:
        """If no command names the file, any job before the reader that ran when it was written may have made it."""
        if not reader.has_parents or version.size == GONE:
            return []
        margin = _OTHER_CLOCK if self._around.is_elsewhere(reader) else _SAME_CLOCK
        every = (self._writers, *self._around.other_batches())
        at_work = [job for writers in every for job in writers.running_at(version.mtime / _NANOSECONDS, margin)]
        return [job for job in _before(reader, at_work) if reader.id in self._around.runs_after(job.id)]

    def _shown(self, path: str) -> str:
        return shown_path(path, self._around.folder)


def shown_path(path: str, folder: str) -> str:
    return os.path.relpath(path, folder) if folder and path.startswith(f"{folder}/") else path


def _stage_of(job: Recorded) -> tuple[str, str]:
    return job.id.partition("/")[0], job.stage


def _before(reader: Recorded, jobs: Sequence[Recorded]) -> list[Recorded]:
    return [job for job in jobs if job.id != reader.id and job.started <= reader.started]


def _is_another_file(job: Recorded, old: Version, now: Version, folder: str) -> bool:
    """Each node has a /usr and a /tmp of its own. If this machine's file is older than the run, nothing has changed."""
    if folder and old.path.startswith(f"{folder}/"):
        return False
    return now.size == GONE or (now.inode != old.inode and 0 < now.ctime / _NANOSECONDS < job.started)
