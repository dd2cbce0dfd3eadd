"""Writes jobs as CSV that is safe to open in a spreadsheet."""

import csv
import json
import re
import shlex
from collections.abc import Iterable
from typing import Any, TextIO

from ....model.printable import encodable
from .listing import Listing

_FIRST = (
    *("id", "name", "state", "exit_code", "attempts", "requeues", "site", "block", "host", "started", "ended"),
    *("max_rss", "reason"),
)
# These follow a sweep's own columns, so that no column of the first release moves or changes its name.
_LAST = ("cpu_time", "elapsed", "command", "cores", "memory", "gpus", "nodes", "time", "priority", "uses")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def write_csv(listing: Listing, file: TextIO, *, last_line: bool = False) -> int:
    """Returns the number of jobs. It reads them twice, first to find the columns, so that none is held in memory."""
    parameters, results, progress, count = dict[str, None](), dict[str, None](), dict[str, None](), 0
    for job in listing.jobs():
        parameters.update(dict.fromkeys(dict(job.spec.get("params", ()))))
        results.update(dict.fromkeys(_result_cells(json.loads(job.fields.get("result", "null")))))
        progress.update(dict.fromkeys(_result_cells(json.loads(job.fields.get("progress", "null")), "progress")))
    last, titles = [*_LAST, *["last_line"] * last_line], list(_FIRST)
    for prefix, names in (("param", parameters), ("job", last), ("result", results), ("progress", progress)):
        titles += _titles(prefix, names, titles)
    writer = csv.writer(file)
    writer.writerow(map(_as_text, titles))
    for row in listing.rows():
        count += 1
        row |= {"command": command_line(row["command"]), "uses": pairs_text(row["uses"])}
        cells = [*map(row.get, _FIRST), *map(row["params"].get, parameters), *map(row.get, last)]
        cells += map(_result_cells(row["result"]).get, results)
        cells += map(_result_cells(row["progress"], "progress").get, progress)
        writer.writerow(map(_as_text, cells))
    return count


def command_line(command: str | list[str] | None) -> str | None:
    return shlex.join(command) if isinstance(command, list) else command


def pairs_text(values: dict[str, Any]) -> str:
    return " ".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in values.items()
    )


def _titles(prefix: str, names: Iterable[str], before: list[str]) -> list[str]:
    taken = {title.lower() for title in before}
    return [f"{prefix}_{name}" if name.lower() in taken else name for name in names]


def _result_cells(result: Any, title: str = "result") -> dict[str, Any]:
    cells = result if isinstance(result, dict) else {} if result is None else {title: result}
    return {name: json.dumps(cell) if isinstance(cell, list | dict | bool) else cell for name, cell in cells.items()}


def _as_text(cell: object) -> object:
    """Puts an apostrophe before text that starts like a formula, so that a spreadsheet won't run it."""
    if not isinstance(cell, str):
        return cell
    text = encodable(cell)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
