"""The files that jobs have made on this machine, and that someone else has deleted since."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from ...ledger.submitting.dependencies.names import NameIndex, is_glob
from ...ledger.submitting.makers import Basis, Need
from ...provenance import versions
from .judging import shown_path
from .writers import Writers


class Deleted:
    def __init__(self, batches: Sequence[Writers], is_remote: Callable[[str], bool]) -> None:
        self._makers: dict[str, list[str]] = defaultdict(list)
        for writers in batches:
            for path in versions.missing(list(writers.by_path.keys() - writers.logs)):
                # A run from nothing would not have the file either.
                if not any(other.has_deleted(path) for other in batches):
                    self._makers[path] += (job.id for job in writers.of(path) if not is_remote(job.site))
        self._index = NameIndex(path for path, makers in self._makers.items() if makers)
        self._matching = functools.cache(self._find)

    def __bool__(self) -> bool:
        return bool(self._index.names)

    def needs(self, job_id: str, patterns: Iterable[str], folder: str) -> list[Need]:
        paths = dict.fromkeys(path for pattern in patterns for path in self._matching(pattern))
        return [
            Need(job_id, maker, shown_path(path, folder), Basis.NAMED) for path in paths for maker in self._makers[path]
        ]

    def _find(self, pattern: str) -> list[str]:
        if is_glob(pattern):
            return sorted(self._index.matching(pattern))
        return [pattern] if self._makers.get(pattern) else []
