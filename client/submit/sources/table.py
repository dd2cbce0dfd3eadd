"""Reads CSV and TSV tables, as spreadsheets save them."""

import csv
import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from ....config import limits
from ....config.errors import BadInput
from ....model.text import counted
from .template import key
from .text import label, read_lines

_LINES_SEARCHED = 50


class _Header(NamedTuple):
    line: int  # This is the number of its last line, since a quoted cell may span several.
    separator: str
    cells: list[str]


class Table:
    """A table. `wanted` has the keys of the columns in use, which help to tell the header from a title above it."""

    def __init__(self, path: str, wanted: Collection[str]) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), limits.COMMAND_BYTES))
        self._name, lines = label(path), read_lines(path)
        top = list(itertools.islice(lines, _LINES_SEARCHED))
        separators = "\t,;" if path.lower().endswith((".tsv", ".tab")) else ",;\t|"
        candidates = [header for separator in separators for header in _rows_on_top(top, separator)]
        if not candidates:
            raise BadInput(f"{self._name} has no header row")
        self._header = max(candidates, key=lambda header: _likelihood(header, wanted))
        self._lines = itertools.chain(top[self._header.line :], lines)
        self.columns = [cell.strip() for cell in self._header.cells]
        while not self.columns[-1]:
            self.columns.pop()

    def rows(self, used: Collection[str]) -> Iterator[tuple[str, list[str]]]:
        """Yields the file position and the cells of each row that isn't empty."""
        header, keys = self._header, [key(column) for column in self.columns]
        for name in used:
            if keys.count(name) > 1:
                raise BadInput(f"{self._name}, line {header.line}: two columns are named {name!r}; rename one")
        needed = max((keys.index(name) + 1 for name in used if name in keys), default=0)
        spaced = len(keys) > 1 and all(cell.startswith(" ") for cell in header.cells[1 : len(keys)])
        reader = csv.reader(self._lines, delimiter=header.separator, strict=True, skipinitialspace=spaced)
        origin = f"{self._name}, line {header.line + 1}"
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    if len(cells) < needed or any(cell.strip() for cell in cells[len(keys) :]):
                        raise BadInput(
                            f"{origin}: it has {counted(len(cells), 'cell')}, and the header on line {header.line} "
                            f"has {len(keys)}; put a value that holds {header.separator!r} in double quotes"
                        )
                    yield origin, (cells + [""] * len(keys))[: len(keys)]
                origin = f"{self._name}, line {header.line + reader.line_num + 1}"
        except csv.Error as error:
            raise BadInput(f'{origin}: {error}; close each quote, and write one inside a value as ""') from None


def _rows_on_top(lines: Iterable[str], separator: str) -> Iterator[_Header]:
    reader = csv.reader(lines, delimiter=separator)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield _Header(reader.line_num, separator, cells)
    except csv.Error:
        return


def _likelihood(header: _Header, wanted: Collection[str]) -> tuple[int, int, int]:
    names = [key(cell) for cell in header.cells if cell.strip()]
    return len(set(names).intersection(wanted)), len(names), -header.line
