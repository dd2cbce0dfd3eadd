"""The files that jobs have made on this machine, and that someone else has deleted since."""

import bisect
import fnmatch
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from ...ledger.submitting.makers import Basis, Need
from ...provenance import versions
from .judging import shown_path
from .writers import Writers

_WILDCARD = re.compile(r"[*?[]")


class Deleted:
    def __init__(self, batches: Sequence[Writers], is_remote: Callable[[str], bool]) -> None:
        self._makers: dict[str, list[str]] = defaultdict(list)
        for writers in batches:
            for path in versions.missing(list(writers.by_path.keys() - writers.logs)):
                # A run from nothing would not have the file either.
                if not any(other.has_deleted(path) for other in batches):
                    self._makers[path] += (job.id for job in writers.of(path) if not is_remote(job.site))
        self._paths = sorted(path for path, makers in self._makers.items() if makers)
        self._matching = functools.cache(self._find)

    def __bool__(self) -> bool:
        return bool(self._paths)

    def needs(self, job_id: str, patterns: Iterable[str], folder: str) -> list[Need]:
        paths = dict.fromkeys(path for pattern in patterns for path in self._matching(pattern))
        return [
            Need(job_id, maker, shown_path(path, folder), Basis.NAMED) for path in paths for maker in self._makers[path]
        ]

    def _find(self, pattern: str) -> list[str]:
        start = _WILDCARD.split(pattern)[0]
        first = bisect.bisect_left(self._paths, start)
        if start == pattern:
            return [path for path in self._paths[first : first + 1] if path == pattern]
        following = map(self._paths.__getitem__, range(first, len(self._paths)))
        alike = itertools.takewhile(lambda path: path.startswith(start), following)
        return fnmatch.filter(alike, pattern)
