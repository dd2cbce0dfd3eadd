"""Reads the first sheet of an .xlsx workbook."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

from .....config.errors import BadInput
from .....model.text import counted

_UNPACKED_BYTES = 256 << 20
_MOST_CELLS = 20_000_000
_NOT_DIGITS = re.compile(r'"[^"]*"|\\.|[_*].|\[[^\]]*\]')  # In a format, these are text, spacing and colours.


class Sheet(NamedTuple):
    rows: list[list[str]]  # These start at row 1.
    others: str = ""  # This names the other sheets, for the end of an error.


class Unreadable(str):
    """Stands for a cell that has no value. That is an error only if a job uses the cell."""

    problem: str

    @classmethod
    def because(cls, text: str, problem: str) -> "Unreadable":
        cell = cls(text)
        cell.problem = problem
        return cell


def read_workbook(path: str, notify: Callable[[str], None]) -> Sheet:
    sheets = [sheet for sheet in _load(path, values=False).worksheets if sheet.sheet_state == "visible"]
    sheets = [sheet for sheet in sheets if _size(sheet, path) > 1 or sheet["A1"].value is not None]
    if not sheets:
        return Sheet([])
    sheet, others = sheets[0], ""
    if len(sheets) > 1:
        titles = ", ".join(repr(other.title) for other in sheets[1:])
        others = f"only the first sheet, {sheet.title!r}, is read; to use another ({titles}), move it to the front"
        notify(f"{path}: {others}")
    if hidden := sum(row.hidden for row in sheet.row_dimensions.values()):
        notify(f"{path}: its {counted(hidden, 'hidden row')} will be jobs too; delete any that should not run")
    has_formulas = any(cell.data_type == "f" for row in sheet.iter_rows() for cell in row)
    values = _load(path, values=True)[sheet.title] if has_formulas else sheet
    rows = [
        [_text(cell, values[cell.coordinate] if cell.data_type == "f" else cell) for cell in row]
        for row in sheet.iter_rows(min_row=1, min_col=1)
    ]
    # A cell that is merged over several rows is displayed beside each of them.
    for merged in sheet.merged_cells.ranges:
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return Sheet(rows, others and f". Note that {others}")


def _size(sheet: Any, path: str) -> int:
    size: int = sheet.max_row * sheet.max_column
    if size > _MOST_CELLS:
        raise BadInput(f"{path}: the sheet {sheet.title!r} spans more than {_MOST_CELLS:,} cells; save it as CSV UTF-8")
    return size


def _load(path: str, *, values: bool) -> Any:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= _UNPACKED_BYTES:
            with warnings.catch_warnings(action="ignore"):  # They are about styles and charts.
                return openpyxl.load_workbook(path, data_only=values, keep_links=False)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror or error}") from None
    except Exception:  # The library raises all kinds of errors for a damaged file.
        raise BadInput(f"{path} is no .xlsx workbook, or has a password; save the sheet as CSV UTF-8") from None
    raise BadInput(f"{path}: a workbook may unpack to at most 256M; save the sheet as CSV UTF-8")


def _text(cell: Any, stored: Any) -> str:
    """`stored` is the same cell, with the value that its formula last gave."""
    if cell.data_type == "f" and stored.value is None and stored.data_type not in ("s", "str"):
        problem = "holds a formula that was never calculated; open the workbook in a spreadsheet and save it"
        return Unreadable.because("=", f"the cell {cell.coordinate} {problem}")
    if stored.data_type == "e":
        return Unreadable.because(str(stored.value), f"the cell {cell.coordinate} holds the error {stored.value}")
    return cell_text(stored.value, stored.number_format)


def cell_text(value: object, number_format: str) -> str:
    """Returns the stored value with all its digits. The format can only add leading zeros, or a time of midnight."""
    codes = _NOT_DIGITS.sub("", number_format).partition(";")[0].lower()
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            return _number_text(value, codes)
        case datetime.datetime() if value.time() == datetime.time() and "h" not in codes:
            return str(value.date())
        case datetime.timedelta():
            hours, rest = divmod(abs(value), datetime.timedelta(hours=1))
            return f"{'-' * (value.days < 0)}{hours}{str(rest).removeprefix('0')}"
    return str(value)


def _number_text(value: float, codes: str) -> str:
    whole, point, decimals = f"{Decimal(repr(abs(value))):f}".removesuffix(".0").partition(".")
    is_scaled = "%" in codes or "e+" in codes or "e-" in codes or "/" in codes
    width = 0 if is_scaled else codes.partition(".")[0].count("0")
    return "-" * (value < 0) + whole.zfill(width) + point + decimals
