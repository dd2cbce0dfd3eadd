"""Shows jobs to people: one job's fields, or a table of many."""

import itertools
import textwrap
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..client.inspect.jobs.columns import as_text
from ..client.inspect.jobs.export import command_line, pairs_text
from ..client.inspect.jobs.listing import Row
from ..model.states import shown_state
from ..model.text import counted, format_duration, format_size
from .common import show, show_table

_WIDEST = 60
_VALUES = ("result", "progress")
_LISTS = ("program", "files", "environment")
_IN_WORDS: dict[str, Callable[[Any], str | None]] = {
    **dict.fromkeys(("started", "ended"), lambda seconds: time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))),
    **dict.fromkeys(("elapsed", "cpu_time", "time", "timeout"), format_duration),
    **dict.fromkeys(("params", "uses", "env"), pairs_text),
    **dict.fromkeys(("after", "after_any", "sites", "reads", "writes", "inputs", "outputs"), ", ".join),
    "setup": "; ".join,
    "notes": lambda notes: "".join(f"\n    {note}" for note in notes),
    "script": lambda text: "\n" + textwrap.indent(text.rstrip("\n"), "    "),
    "git": lambda git: git["commit"] + (", dirty" if git["dirty"] else ", clean"),
    "state": shown_state,
    "memory": format_size,
    "command": command_line,
    "retry_on": lambda causes: ", ".join(map(str, causes)),
    **dict.fromkeys(_VALUES, lambda value: pairs_text(value) if isinstance(value, dict) else as_text(value)),
}


def show_job(row: Row) -> None:
    for name in row:
        if name not in ("id", "name", "state") and (text := _cell(row, name)) is not None:
            show(f"  {name}: {text}")


def show_run(run: Row, *, with_environment: bool) -> None:
    show(f"run {run['attempt']}: {run['outcome']}")
    show_job({name: run[name] for name in run if name not in ("attempt", "outcome", "is_recorded", *_LISTS)})
    if not run["is_recorded"]:
        show("  files: unknown, as this run has no record")
    for one in run["files"] or ():
        digest = (
            f"sha256 {one['sha256']}"
            if one["sha256"]
            else one["modified"] and _cell({"ended": one["modified"]}, "ended")
        )
        facts = "" if one["size"] is None else f"  ({counted(one['size'], 'byte')}, {digest})"
        show(f"  {one['use']}: {one['path']}{facts}")
    if with_environment:
        show("  environment:")
        for name, value in run["environment"].items():
            show(f"    {name}={value}".replace("\n", "\\n"))


def show_jobs(rows: Iterator[Row], *, last_line: bool) -> int:
    """Returns how many there were. The columns for parameters and results appear if the first jobs have any."""
    first, numbers = list(itertools.islice(rows, 500)), itertools.count()
    optional = [name for name in ("params", *_VALUES) if any(_cell(row, name) for row in first)]
    names = ["id", "state", "exit_code", "attempts", "site", "host", "elapsed", "cpu_time", "asked", *optional]
    names += ["command", *["last_line"] * last_line, "reason"]
    titles = {"exit_code": "exit", "elapsed": "ran", "cpu_time": "cpu", "last_line": "last line"}
    lines = (
        [_cell(row | {"asked": _asked(row)}, name, name in ("command", "params", *_VALUES)) for name in names]
        for row, _ in zip(itertools.chain(first, rows), numbers, strict=False)
    )
    show_table([titles.get(name, name) for name in names], lines)
    return next(numbers)


def _cell(row: Row, name: str, shorten: bool = False) -> Any:
    value = None if name == "progress" and row[name] == row.get("result") else row[name]
    if value is None or name not in _IN_WORDS:
        return value
    text = _IN_WORDS[name](value) or None
    return f"{text[: _WIDEST - 3]}..." if shorten and text and len(text) > _WIDEST else text


def _asked(row: Row) -> str:
    parts = (
        row["nodes"] > 1 and counted(row["nodes"], "node"),
        counted(row["cores"], "core"),
        row["gpus"] and counted(row["gpus"], "GPU"),
        *(_cell(row, name) for name in ("memory", "time", "uses")),
    )
    return ", ".join(part for part in parts if part)
