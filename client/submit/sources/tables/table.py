"""Reads CSV and TSV tables, as spreadsheets save them, and workbooks."""

import csv
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from .....config import limits
from .....config.errors import BadInput
from .....model.text import counted
from ..template import key
from ..text import label, read_lines
from .workbook import Unreadable, read_workbook

_LINES_SEARCHED = 50
_TOTALS = frozenset(("total", "totals", "grand total", "subtotal", "summe", "gesamt"))
_STATISTICS = frozenset(("sum", "average", "mean"))  # These are also the names of methods that a job may be given.


class _Header(NamedTuple):
    line: int  # This is the number of its last line, since a quoted cell may span several.
    separator: str  # A workbook has none.
    cells: list[str]


class Totals:
    """Finds a row that only sums up those above it."""

    def __init__(self, width: int) -> None:
        self._has_gaps = [False] * width
        self._first: str | None = None

    def see(self, cells: list[str]) -> str | None:
        """Returns the row's label if it is such a row. The first row's label is an ordinary value everywhere."""
        word = next(cell.strip() for cell in cells if cell.strip())
        name = word.casefold().rstrip(":")
        self._first = self._first or name
        if name != self._first and (name in _TOTALS or (name in _STATISTICS and self._has_new_gap(cells))):
            return word
        if "" in cells:
            self._has_gaps = [had or not cell for had, cell in zip(self._has_gaps, cells, strict=True)]
        return None

    def _has_new_gap(self, cells: list[str]) -> bool:
        return any(not (cell or had) for cell, had in zip(cells, self._has_gaps, strict=True))


class Table:
    """A table. `wanted` has the keys of the columns in use, which help to tell the header from a title above it."""

    def __init__(self, path: str, wanted: Collection[str], notify: Callable[[str], None]) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
        self._name, self.other_sheets = label(path), ""
        if path.lower().endswith((".xlsx", ".xlsm")):
            sheet = read_workbook(path, notify)
            rows, self.other_sheets = list(enumerate(sheet.rows, 1)), sheet.others
            self._choose((_Header(number, "", cells) for number, cells in rows[:_LINES_SEARCHED]), wanted)
            self._rows: Iterable[tuple[int, list[str]]] = rows[self._header.line :]
        else:
            lines = read_lines(path)
            top = list(itertools.islice(lines, _LINES_SEARCHED))
            separators = "\t,;" if path.lower().endswith((".tsv", ".tab")) else ",;\t|"
            self._choose((header for separator in separators for header in _rows_on_top(top, separator)), wanted)
            self._rows = self._parsed(itertools.chain(top[self._header.line :], lines))

    def rows(self, used: Collection[str]) -> Iterator[tuple[str, list[str]]]:
        """Yields the file position and the cells of each row that isn't empty."""
        header, keys, origin = self._header, [key(column) for column in self.columns], ""
        totals = Totals(len(keys))
        for name in used:
            if keys.count(name) > 1:
                raise BadInput(f"{self.header_origin}: two columns are named {name!r}; rename one")
        positions = [keys.index(name) for name in used if name in keys]
        needed, is_workbook = max(positions, default=-1) + 1, not header.separator
        for number, cells in self._rows:
            if not any(cell.strip() for cell in cells):
                continue
            origin = self._origin(number)
            if len(cells) < needed or any(cell.strip() for cell in cells[len(keys) :]):
                if is_workbook:
                    raise BadInput(f"{origin}: it has a value to the right of the header; give that column a name")
                raise BadInput(
                    f"{origin}: it has {counted(len(cells), 'cell')}, and the header on line {header.line} "
                    f"has {len(keys)}; put a value that holds {header.separator!r} in double quotes"
                )
            for cell in (cells[position] for position in positions) if is_workbook else ():
                if isinstance(cell, Unreadable):
                    raise BadInput(f"{self._name}: {cell.problem}")
            whole = (cells + [""] * len(keys))[: len(keys)]
            if label_of_total := totals.see(whole):
                raise BadInput(
                    f"{origin}: {label_of_total!r} seems to sum up the rows above it, and would be a job too; "
                    "delete that row, or move it to the top if it is a job"
                )
            yield origin, whole

    def _choose(self, candidates: Iterable[_Header], wanted: Collection[str]) -> None:
        filled = [header for header in candidates if any(cell.strip() for cell in header.cells)]
        if not filled:
            raise BadInput(f"{self._name} has no header row{self.other_sheets}")
        self._header = max(filled, key=lambda header: _likelihood(header, wanted))
        self.header_origin = self._origin(self._header.line)
        self.columns = [str(cell.strip()) for cell in self._header.cells]
        while not self.columns[-1]:
            self.columns.pop()

    def _origin(self, number: int) -> str:
        return f"{self._name}, {'line' if self._header.separator else 'row'} {number}"

    def _parsed(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        header, width = self._header, len(self.columns)
        spaced = width > 1 and all(cell.startswith(" ") for cell in header.cells[1:width])
        reader = csv.reader(lines, delimiter=header.separator, strict=True, skipinitialspace=spaced)
        number = header.line + 1
        try:
            for cells in reader:
                yield number, cells
                number = header.line + reader.line_num + 1
        except csv.Error as error:
            advice = 'close each quote, and write one inside a value as ""'
            raise BadInput(f"{self._origin(number)}: {error}; {advice}") from None


def _rows_on_top(lines: Iterable[str], separator: str) -> Iterator[_Header]:
    reader = csv.reader(lines, delimiter=separator)
    try:
        for cells in reader:
            yield _Header(reader.line_num, separator, cells)
    except csv.Error:
        return


def _likelihood(header: _Header, wanted: Collection[str]) -> tuple[int, int, int]:
    names = [key(cell) for cell in header.cells if cell.strip()]
    return len(set(names).intersection(wanted)), len(names), -header.line
