"""Slips in a sweep, after which its jobs would run without doing what was meant."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from .....config.errors import BadInput
from ..template import key

Notify = Callable[[str], None]

_OF_PARALLEL = re.compile(r"\{(?:\d*(?:\.|/|//|/\.)?|#)\}")
_TABLES = (".csv", ".tsv", ".tab", ".xlsx", ".xlsm")


def check_use(
    kind: str | None,
    value: str,
    columns: Sequence[str],
    params: Collection[str],
    used: Collection[str],
    command: Sequence[str],
    notify: Notify,
) -> None:
    """`used` has the keys of the placeholders in the job."""
    text = " ".join(command)
    for name in (*columns, *params) if "$" in text else ():
        own = re.escape(name)
        is_set = name in os.environ or re.search(rf"\b{own}=|\b(for|read) [^;]*\b{own}\b", text)
        if name and not is_set and (found := re.search(rf"\$(\{{{own}\}}|{own}\b)", text)):
            slip = f"{found[0]} is a variable that nothing sets; for the sweep's value, write {{{name}}} without the $"
            if not used:
                raise BadInput(slip)
            notify(slip)
    if kind == "lines" and value.lower().endswith(_TABLES):
        raise BadInput(
            f"{value} is named like a table, whose first line is no job; write --each {value}, "
            f"or if it is a plain list: --lines - < {value}"
        )
    for name in params:
        if key(name) not in used:
            notify(f"no job uses {{{name}}}, so the values of --param {name} only repeat the same command")
    if not kind or any(key(column) in used for column in columns):
        return
    foreign = next(filter(None, map(_OF_PARALLEL.search, command)), None)
    wrong = f", and {foreign[0]} is not filled in" if foreign else ""
    own = next(filter(None, columns))
    if kind == "each":
        header = f"{value}: {own[:60]!r} is taken as a column's name, and no job uses a column{wrong}"
        advice = f"For a plain list, write --lines {value} and {{line}}"
        if len(columns) == 1 and (foreign or not value.lower().endswith(_TABLES)):
            raise BadInput(f"{header}. {advice}; for a table, write {{{own[:60]}}}")
        slip = f"{header}. {advice if len(columns) == 1 else f'Write, for example, {{{own[:60]}}}'}"
        if foreign or "index" not in used:
            raise BadInput(slip)
    elif kind == "lines":
        raise BadInput(f"no job uses its line{wrong}; write {{line}} where it belongs")
    elif foreign or (kind == "files" and "index" not in used):
        raise BadInput(f"no job uses {{{own}}}{wrong}; write {{{own}}} where it belongs")


def check_header(path: str, origin: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A header that has the form of the rows below it is probably the first of them."""

    def form(cell: str) -> str:
        return re.sub(r"\d+", "0", os.path.splitext(cell)[1] if os.path.isfile(cell) else cell)

    if rows and all(row[0].strip() and [*map(form, row)] == [*map(form, columns)] for row in rows):
        advice = f"write --lines {path} and {{line}}" if len(columns) == 1 else "add a line of names above it"
        raise BadInput(f"{origin} must be the header, but it looks like the rows; {advice}")


def distinct(
    rows: Iterable[tuple[str, list[str]]], columns: Sequence[str], used: Collection[str]
) -> Iterator[tuple[str, list[str]]]:
    """Passes the rows on. Files that share a stem usually end up sharing an output file."""
    watched = [] if "index" in used else [name for name in ("base", "stem", "filename") if name in used]
    positions = [columns.index(name) for name in (*watched, "folder") if name in used] if watched else []
    seen: dict[tuple[str, ...], str] = {}
    for origin, cells in rows:
        parts = tuple(cells[at] for at in positions)
        if parts and (other := seen.setdefault(parts, cells[0])) != cells[0]:
            raise BadInput(
                f"{other} and {cells[0]} have the same {{{watched[0]}}}, so one's output could replace the other's. "
                "Put {index} in the output's name too, or if nothing is written under that name, add --name '{index}'"
            )
        yield origin, cells
