"""Writes each job's output to the files that --results names."""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence

from ...config.errors import BadInput
from ...model.output import Stream
from .command import Command, Style
from .inputs import Row

_NAME_BYTES = 255
_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "/": "\\_"})


class ResultFiles:
    def __init__(self, pattern: str, columns: Sequence[str], replace: str) -> None:
        if not pattern or pattern.lower().endswith((".csv", ".tsv", ".json")):
            raise BadInput(
                "--results takes a folder or a name with {}; for a table, use `pilotq jobs last --csv` later"
            )
        self._pattern, self._columns = pattern, columns
        self._name = Command([pattern], columns, Style(replace), is_tag=True)
        self._places: dict[int, str] = {}

    def add(self, number: int, rows: Sequence[Row]) -> None:
        place = self._name.line([value for row in rows for value in row], number)
        if place == self._pattern:
            place = "/".join([place, *(part for row in rows for part in self._folders(row)), ""])
        if any(len(os.fsencode(name)) > _NAME_BYTES - len(".err") for name in place.split("/")):
            raise BadInput(f"job {number}: a value is too long to name a file; write --results 'results/{{#}}/'")
        self._places[number] = place

    def write(self, number: int, output: Iterable[tuple[int, bytes]]) -> int:
        """Returns how many bytes the job wrote."""
        place = self._places[number]
        endings = ("stdout", "stderr", "seq") if place.endswith("/") else ("", ".err", ".seq")
        os.makedirs(os.path.dirname(place) or ".", exist_ok=True)
        with contextlib.ExitStack() as stack:
            out, err, seq = (stack.enter_context(open(place + ending, "wb")) for ending in endings)
            seq.write(b"%d" % number)
            return sum((out if stream == Stream.STDOUT else err).write(data) for stream, data in output)

    def _folders(self, row: Row) -> list[str]:
        names = [*self._columns, *map(str, range(len(self._columns) + 1, len(row) + 1))]
        pairs = sorted(zip(names, row, strict=False), key=lambda pair: (_leading_number(pair[0]), pair[0]))
        return [part for name, value in pairs for part in (name, value.translate(_ESCAPES))]


def _leading_number(name: str) -> float:
    found = re.match(r"-?\d+(\.\d+)?", name, re.ASCII)
    return float(found[0]) if found else 0.0
