"""Which jobs have written which files. It does no I/O."""

import bisect
import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...provenance.record import WRITES, Files, Role
from ...provenance.versions import GONE, Version
from .records import Recorded


class Write(NamedTuple):
    role: str
    version: Version
    jobs: list[Recorded]


class Writers:
    """Only the latest run of each job counts."""

    def __init__(self, jobs: Sequence[Recorded], files: Mapping[str, Files]) -> None:
        self._jobs = jobs
        self.by_token: dict[str, list[Recorded]] = defaultdict(list)
        for job in jobs:
            for token in job.tokens:
                self.by_token[token].append(job)
        self.by_path: dict[str, list[Write]] = {}
        for token, having in self.by_token.items():
            for version in files[token].versions if token[0] in WRITES and token in files else ():
                self.by_path.setdefault(version.path, []).append(Write(token[0], version, having))

    @functools.cached_property
    def logs(self) -> set[str]:
        return {path for path, writes in self.by_path.items() if _is_log(writes)}

    def of(self, path: str) -> list[Recorded]:
        return [job for write in self.by_path.get(path, ()) if write.version.size != GONE for job in write.jobs]

    def has_deleted(self, path: str) -> bool:
        return any(write.version.size == GONE for write in self.by_path.get(path, ()))

    def running_at(self, moment: float, margin: float) -> list[Recorded]:
        first = bisect.bisect_left(self._by_end, moment - margin, key=lambda job: job.ended)
        last = bisect.bisect_right(self._by_end, moment + margin + self._longest, key=lambda job: job.ended)
        return [job for job in self._by_end[first:last] if job.started - margin <= moment]

    @functools.cached_property
    def _by_end(self) -> list[Recorded]:
        return sorted(self._jobs, key=lambda job: job.ended)

    @functools.cached_property
    def _longest(self) -> float:
        return max((job.ended - job.started for job in self._jobs), default=0)


def _is_log(writes: Sequence[Write]) -> bool:
    appends = [write for write in writes if write.role in (Role.APPENDED, Role.GROWN)]
    if not appends:
        return False
    # Several jobs that start at once may each seem to have created it.
    creators = sum(len(write.jobs) for write in writes if write.role == Role.WRITTEN)
    if creators < 2 and sum(len(write.jobs) for write in appends) < 2:
        return False
    # One edit of an input while several jobs run would make each see the same longer file.
    return len(appends) > 1 or creators > 0 or appends[0].role == Role.APPENDED
