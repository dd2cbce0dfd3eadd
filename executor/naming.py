"""Names an Executor's calls. Nothing here does any I/O."""

import itertools
import re
from collections import Counter

_STEM_LENGTH = 40


class Names:
    def __init__(self) -> None:
        self._numbers, self._counts = itertools.count(1), Counter[str]()
        self._given: set[str] = set()

    def occurrence(self, digest: str) -> str:
        """A script that makes one call three times has made three calls, so that random samples stay distinct."""
        return self._numbered(digest[:16])

    def name(self, wanted: str | None, function: str, identity: str | None) -> str:
        """The first call that wants a name gets it. A durable call's name is otherwise the same in each run."""
        if wanted and wanted not in self._given:
            name = wanted
        elif identity:
            name = f"{(wanted or re.sub(r'[^A-Za-z0-9_]', '', function))[:_STEM_LENGTH] or 'call'}-{identity}"
        else:
            names = (self._numbered(wanted) if wanted else str(next(self._numbers)) for _ in itertools.count())
            name = next(one for one in names if one not in self._given)
        self._given.add(name)
        return name

    def _numbered(self, stem: str) -> str:
        self._counts[stem] += 1
        return stem if self._counts[stem] == 1 else f"{stem}-{self._counts[stem]}"
