"""Makes one job for each number, row, file or line, and for each combination of parameters."""

import glob
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from ....config import limits
from ....config.errors import BadInput
from ....config.jobs.fields import Spec
from ....ledger.spool import AnyJob, NewJob
from .hints import sweeps as hints
from .plain_rows import PlainRows, Row
from .template import Template, key, mentioned
from .text import label, read_lines
from .values import array_numbers, combinations, read_params

Notify = Callable[[str], None]
Rows = Iterable[Row]

_OF_PATH = ["stem", "filename", "folder", "base"]
_PAGE, _CUT_CELL = 100, 1000


class _Sweep(NamedTuple):
    columns: list[str]
    rows: Callable[[Collection[str]], Rows]  # It is given the keys of the columns in use.
    kept: int | None = None  # Only so many of the columns appear in the results.


def sweep_jobs(
    kind: str | None, value: str, param_texts: Sequence[str], fields: Mapping[str, Any], notify: Notify
) -> Iterator[AnyJob]:
    """`kind` is the option that gives the rows, without its dashes, and `value` is its value."""
    params = read_params(param_texts, notify)
    wanted = mentioned(fields) - set(map(key, params))
    sweep = _SWEEPS[kind](value, wanted, notify) if kind else _Sweep([], lambda _: [("", [])])
    for name in params:
        if key(name) in (*map(key, sweep.columns), "index"):
            raise BadInput(f"--param {name}: {{{name}}} already stands for something else here; use another name")
    if kind == "array" and not params:
        fields = {"name": "{index}", **fields}  # With these names, a wider range can later extend the same batch.
    named = [*filter(None, sweep.columns), *params]
    try:
        template = Template(fields, named if "index" in map(key, named) else [*named, "index"])
    except BadInput as error:
        advice = f". If it is a plain list, write --lines {value} and {{line}}" if len(sweep.columns) == 1 else ""
        raise BadInput(f"{value}: {error}{advice}" if kind == "each" else str(error)) from None
    hints.check_use(kind, value, sweep.columns, params, template.used, fields["command"], notify)
    rows, cut = sweep.rows(template.used), len(sweep.columns[: sweep.kept])
    if not params:
        return _new_jobs(template, sweep.columns, rows, sweep.kept)
    columns = [*sweep.columns[:cut], *params, *sweep.columns[cut:]]
    return _new_jobs(template, columns, _with_params(rows, params, cut), cut + len(params))


def _array(text: str, _wanted: Collection[str], _notify: Notify) -> _Sweep:
    numbers = array_numbers(text)
    return _Sweep(["index"], lambda _: ((f"index {number}", [number]) for number in numbers))


def _each(path: str, wanted: Collection[str], notify: Notify) -> _Sweep:
    from .tables.table import Table

    table = Table(path, wanted, notify)

    def rows(used: Collection[str]) -> Rows:
        rest = table.rows(used)
        first = list(itertools.islice(rest, 3))
        hints.check_header(path, table.header_origin, table.columns, [cells for _, cells in first], notify)
        return itertools.chain(first, rest)

    return _Sweep(table.columns, rows)


def _files(pattern: str, _wanted: Collection[str], notify: Notify) -> _Sweep:
    if not (paths := sorted(glob.iglob(os.path.expanduser(pattern), recursive=True))):
        raise BadInput(f"--files: nothing matches {pattern!r} in {os.getcwd()}")
    # A program would take a leading dash for an option.
    rows = ((path, [f"./{path}" if path.startswith("-") else path, *_of_path(path)]) for path in paths)
    return _Sweep(["path", *_OF_PATH], lambda used: hints.distinct(rows, ["path", *_OF_PATH], used, notify), kept=1)


def _lines(path: str, wanted: Collection[str], notify: Notify) -> _Sweep:
    lines = enumerate((line.removesuffix("\n") for line in read_lines(path)), 1)
    name, columns = label(path), ["line", *_OF_PATH]
    if set(_OF_PATH).isdisjoint(wanted):
        return _Sweep(["line"], lambda _: ((f"{name}, line {at}", [line]) for at, line in lines if line.strip()))
    rows = ((f"{name}, line {at}", [line, *_of_path(line)]) for at, line in lines if line.strip())
    return _Sweep(columns, lambda used: hints.distinct(rows, columns, used, notify), kept=1)


_SWEEPS = {"array": _array, "each": _each, "files": _files, "lines": _lines}


def _of_path(path: str) -> list[str]:
    parsed = PurePath(path)
    return [parsed.stem, parsed.name, str(parsed.parent), re.sub(r"(?<=[^.])\..*", "", parsed.name, flags=re.S)]


def _with_params(rows: Rows, params: dict[str, list[str]], cut: int) -> Rows:
    for origin, cells in rows:
        for values in combinations(params):
            named = " ".join(map("=".join, zip(params, values, strict=True)))
            yield f"{origin}, {named}" if origin else named, [*cells[:cut], *values, *cells[cut:]]


def _new_jobs(template: Template, columns: list[str], rows: Rows, kept: int | None) -> Iterator[AnyJob]:
    keys = [key(column) for column in columns]

    def filled(number: str, cells: list[str]) -> Spec:
        spec = template.fill({"index": number, **dict(zip(keys, cells, strict=True))})
        return spec | {
            "params": [(name, _short(cell)) for name, cell in zip(columns[:kept], cells, strict=False) if name]
        }

    def checked(first: int, page: list[Row]) -> Iterator[NewJob]:
        for number, (origin, cells) in enumerate(page, first):
            try:
                yield NewJob(filled(str(number), cells), origin)
            except BadInput as error:
                raise BadInput(f"{origin}: {error}") from None

    def pages() -> Iterator[Iterable[AnyJob]]:
        # The first rows are always checked in full, so that a mistake in the fields is reported with real values.
        yield checked(1, page := list(itertools.islice(unread, _PAGE)))
        plain = PlainRows.of(filled, len(columns)) if template.varies_only_in_words and len(page) == _PAGE else None
        for first in itertools.count(_PAGE + 1, _PAGE):
            if not (page := list(itertools.islice(unread, _PAGE))):
                return
            yield (plain and plain.jobs(first, page)) or checked(first, page)

    unread = iter(rows)
    return itertools.chain.from_iterable(pages())


def _short(cell: str) -> str:
    """No job can use a longer cell, and the copy that the results show must not make the job too large."""
    return cell if len(cell) <= limits.COMMAND_BYTES else f"{cell[:_CUT_CELL]}... ({len(cell):,} characters)"
