"""Finds the names that match a glob. It does no I/O."""

import bisect
import fnmatch
import functools
import re
from collections.abc import Iterable

_WILDCARD = re.compile(r"[*?\[\]]")


def is_glob(text: str) -> bool:
    return bool(_WILDCARD.search(text))


class NameIndex:
    """A table may give each row a glob of its own, so one with a fixed start or end must not look at every name."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)

    @functools.cached_property
    def _forwards(self) -> list[str]:
        return sorted(self.names)

    @functools.cached_property
    def _backwards(self) -> list[str]:
        return sorted(name[::-1] for name in self.names)

    def matching(self, glob: str | None) -> list[str]:
        """None matches every name."""
        if glob is None:
            return self.names
        fixed = _WILDCARD.split(glob)
        by_start, by_end = _span(self._forwards, fixed[0]), _span(self._backwards, fixed[-1][::-1])
        if len(by_start) <= len(by_end):
            return fnmatch.filter((self._forwards[index] for index in by_start), glob)
        return fnmatch.filter((self._backwards[index][::-1] for index in by_end), glob)


def _span(names: list[str], start: str) -> range:
    return range(bisect.bisect_left(names, start), bisect.bisect_left(names, start + "\U0010ffff"))
