"""Writes jobs as CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Callable, Iterator
from typing import TextIO

from ...model.records import JobRecord
from ...model.states import JobState

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def write_csv(jobs: Callable[[], Iterator[JobRecord]], file: TextIO) -> None:
    """Reads the jobs twice, first to find the columns, so that they need not all be held in memory."""
    own = list(JobRecord("/", {"state": JobState.WAITING}).to_json())
    parameters = list(dict.fromkeys(name for job in jobs() for name, _ in job.spec.get("params", ())))
    writer = csv.writer(file)
    writer.writerow(map(_as_text, [*own, *(f"param_{name}" if name.lower() in own else name for name in parameters)]))
    for job in jobs():
        values = dict(job.spec.get("params", ()))
        writer.writerow(map(_as_text, [*job.to_json().values(), *map(values.get, parameters)]))


def _as_text(cell: object) -> object:
    """Puts an apostrophe before text that starts like a formula, so that a spreadsheet won't run it."""
    if not isinstance(cell, str):
        return cell
    text = cell.encode(errors="backslashreplace").decode()
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
