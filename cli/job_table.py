"""Shows jobs to people: one job's fields, or a table of many."""

import itertools
from collections.abc import Iterator
from typing import Any

from ..client.inspect.jobs import now, wording
from ..client.inspect.jobs.listing import Row
from ..client.inspect.jobs.wording import VALUES
from ..model.text import counted
from ..model.usage_now import UsageNow
from .common import show, show_table

_WIDEST = 60


def show_job(row: Row) -> None:
    _show_facts(wording.job_facts(row))


def show_run(run: Row, *, with_environment: bool) -> None:
    show(f"run {run['attempt']}: {wording.outcome_in_words(run['outcome'])}")
    _show_facts(wording.run_facts(run))
    for one in run["files"] or ():
        facts = wording.file_facts(one)
        show(f"  {one['use']}: {one['path']}" + (f"  ({facts})" if facts else ""))
    if with_environment:
        show("  environment:")
        for name, value in run["environment"].items():
            show(f"    {name}={value}".replace("\n", "\\n"))


def show_jobs(rows: Iterator[Row], *, last_line: bool) -> int:
    """Returns how many there were. The columns for parameters and results appear if the first jobs have any."""
    first, numbers = list(itertools.islice(rows, 500)), itertools.count()
    optional = [name for name in ("now", "params", *VALUES) if any(_cell(row, name) for row in first)]
    names = ["id", "state", "exit_code", "attempts", "site", "host", "elapsed", "cpu_time", "asked", *optional]
    names += ["command", *["last_line"] * last_line, "reason"]
    titles = {"exit_code": "exit", "elapsed": "ran", "cpu_time": "cpu", "last_line": "last line"}
    lines = (
        [_cell(row | {"asked": _asked(row)}, name, name in ("command", "params", *VALUES)) for name in names]
        for row, _ in zip(itertools.chain(first, rows), numbers, strict=False)
    )
    show_table([titles.get(name, name) for name in names], lines)
    return next(numbers)


def _show_facts(facts: wording.Facts) -> None:
    for name, text in facts.items():
        show(f"  {name}: {text}")


def _cell(row: Row, name: str, shorten: bool = False) -> Any:
    if name == "now":
        return now.in_words(UsageNow(*map(row.get, UsageNow._fields))) or None
    text = wording.in_words(row, name)
    return f"{text[: _WIDEST - 3]}..." if shorten and text and len(text) > _WIDEST else text


def _asked(row: Row) -> str:
    parts = (
        row["nodes"] > 1 and counted(row["nodes"], "node"),
        counted(row["cores"], "core"),
        row["gpus"] and counted(row["gpus"], "GPU"),
        *(_cell(row, name) for name in ("memory", "time", "uses")),
    )
    return ", ".join(part for part in parts if part)
