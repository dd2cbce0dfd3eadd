"""Writes jobs as CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Callable, Iterator
from typing import TextIO

from ...model.records import JobRecord
from ...model.states import JobState

# These follow a sweep's own columns, so that no column of the first release moves or changes its name.
_LAST_COLUMNS = ("cpu_time",)
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def write_csv(jobs: Callable[[], Iterator[JobRecord]], file: TextIO) -> None:
    """Reads the jobs twice, first to find the columns, so that they need not all be held in memory."""
    own = [name for name in JobRecord("/", {"state": JobState.WAITING}).to_json() if name not in _LAST_COLUMNS]
    parameters = list(dict.fromkeys(name for job in jobs() for name, _ in job.spec.get("params", ())))
    titles = [f"param_{name}" if name.lower() in own else name for name in parameters]
    last = [f"job_{name}" if name in map(str.lower, parameters) else name for name in _LAST_COLUMNS]
    writer = csv.writer(file)
    writer.writerow(map(_as_text, [*own, *titles, *last]))
    for job in jobs():
        fields, values = job.to_json(), dict(job.spec.get("params", ()))
        cells = [*map(fields.get, own), *map(values.get, parameters), *map(fields.get, _LAST_COLUMNS)]
        writer.writerow(map(_as_text, cells))


def _as_text(cell: object) -> object:
    """Puts an apostrophe before text that starts like a formula, so that a spreadsheet won't run it."""
    if not isinstance(cell, str):
        return cell
    text = cell.encode(errors="backslashreplace").decode()
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
