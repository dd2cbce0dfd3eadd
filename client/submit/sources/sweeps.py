"""Makes one job for each number, row, file or line, and for each combination of parameters."""

import glob
import itertools
import math
import os
import pickle
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from ....config import limits
from ....config.errors import BadInput
from ....ledger.submitting.spool import NewJob
from .hints import sweeps as hints
from .template import Template, key, mentioned
from .text import label, read_lines
from .values import array_numbers, check_count, combinations, read_params

Notify = Callable[[str], None]
Rows = Iterable[tuple[str, list[str]]]  # Each row has its place in the input, and its cells.

_OF_PATH = ["stem", "filename", "folder", "base"]
_PAGE, _CUT_CELL = 1000, 1000


class _Sweep(NamedTuple):
    columns: list[str]
    rows: Callable[[Collection[str]], Rows]  # It is given the keys of the columns in use.
    kept: int | None = None  # Only so many of the columns appear in the results.
    size: int | None = None  # This is the number of rows, if that is known without reading them.
    advice: str = ""  # This follows an error about its columns.


def sweep_jobs(
    kind: str | None, value: str, param_texts: Sequence[str], fields: Mapping[str, Any], notify: Notify
) -> Iterator[NewJob]:
    """`kind` is the option that gives the rows, without its dashes, and `value` is its value."""
    params = read_params(param_texts, notify)
    wanted = mentioned(fields) - set(map(key, params))
    sweep = _SWEEPS[kind](value, wanted, notify) if kind else _Sweep([], lambda _: [("", [])], size=1)
    for name in params:
        if key(name) in (*map(key, sweep.columns), "index"):
            raise BadInput(f"--param {name}: {{{name}}} already stands for something else here; use another name")
    if kind == "array" and not params:
        fields = {"name": "{index}", **fields}  # With these names, a wider range can later extend the same batch.
    named = [*filter(None, sweep.columns), *params]
    try:
        template = Template(fields, named if "index" in map(key, named) else [*named, "index"])
    except BadInput as error:
        raise BadInput(f"{value}: {error}{sweep.advice}" if kind == "each" else str(error)) from None
    try:
        hints.check_use(kind, value, sweep.columns, params, template.used, fields["command"], notify)
    except BadInput as error:
        raise BadInput(f"{error}{sweep.advice * (len(sweep.columns) > 1)}") from None
    rows, cut = sweep.rows(template.used), len(sweep.columns[: sweep.kept])
    if not params:
        return _new_jobs(template, sweep.columns, rows, sweep.kept)
    each = math.prod(map(len, params.values()))
    if sweep.size is None:
        rows = _counted_first(rows, each, f"--{kind} with --param")
    else:
        check_count(f"--{kind} with --param", sweep.size * each)
    columns = [*sweep.columns[:cut], *params, *sweep.columns[cut:]]
    return _new_jobs(template, columns, _with_params(rows, params, cut), cut + len(params))


def _array(text: str, _wanted: Collection[str], _notify: Notify) -> _Sweep:
    numbers, size = array_numbers(text)
    return _Sweep(["index"], lambda _: ((f"index {number}", [number]) for number in numbers), size=size)


def _each(path: str, wanted: Collection[str], notify: Notify) -> _Sweep:
    from .tables.table import Table

    table = Table(path, wanted, notify)

    def rows(used: Collection[str]) -> Rows:
        rest = table.rows(used)
        first = list(itertools.islice(rest, 3))
        if not first:
            raise BadInput(f"{label(path)} holds no jobs{table.other_sheets}")
        if not any(key(column) in used for column in table.columns):
            hints.check_header(path, table.header_origin, table.columns, [cells for _, cells in first])
        return itertools.chain(first, rest)

    as_list = f". If it is a plain list, write --lines {path} and {{line}}" if len(table.columns) == 1 else ""
    return _Sweep(table.columns, rows, advice=table.other_sheets or as_list)


def _files(pattern: str, _wanted: Collection[str], _notify: Notify) -> _Sweep:
    if not (paths := sorted(glob.iglob(os.path.expanduser(pattern), recursive=True))):
        raise BadInput(f"--files: nothing matches {pattern!r} in {os.getcwd()}")
    # A program would take a leading dash for an option.
    rows = ((path, [f"./{path}" if path.startswith("-") else path, *_of_path(path)]) for path in paths)
    columns = ["path", *_OF_PATH]
    return _Sweep(columns, lambda used: hints.distinct(rows, columns, used), kept=1, size=len(paths))


def _lines(path: str, wanted: Collection[str], _notify: Notify) -> _Sweep:
    lines = enumerate((line.rstrip() for line in read_lines(path)), 1)
    name, columns = label(path), ["line", *_OF_PATH]
    if set(_OF_PATH).isdisjoint(wanted):
        return _Sweep(["line"], lambda _: ((f"{name}, line {at}", [line]) for at, line in lines if line))
    rows = ((f"{name}, line {at}", [line, *_of_path(line)]) for at, line in lines if line)
    return _Sweep(columns, lambda used: hints.distinct(rows, columns, used), kept=1)


_SWEEPS = {"array": _array, "each": _each, "files": _files, "lines": _lines}


def _of_path(path: str) -> list[str]:
    parsed = PurePath(path)
    return [parsed.stem, parsed.name, str(parsed.parent), re.sub(r"(?<=[^.])\..*", "", parsed.name, flags=re.S)]


def _counted_first(rows: Rows, jobs_each: int, option: str) -> Rows:
    """Reads all the rows before it yields one, so that too many are refused before any job is made."""
    unread, count, pages = iter(rows), 0, 0
    with tempfile.TemporaryFile() as file:
        while page := list(itertools.islice(unread, _PAGE)):
            count, pages = count + len(page), pages + 1
            check_count(option, count * jobs_each)
            pickle.dump(page, file)
        file.seek(0)
        for _ in range(pages):
            yield from pickle.load(file)


def _with_params(rows: Rows, params: dict[str, list[str]], cut: int) -> Rows:
    for origin, cells in rows:
        for values in combinations(params):
            named = " ".join(map("=".join, zip(params, values, strict=True)))
            yield f"{origin}, {named}" if origin else named, [*cells[:cut], *values, *cells[cut:]]


def _new_jobs(template: Template, columns: list[str], rows: Rows, kept: int | None) -> Iterator[NewJob]:
    unread, first = iter(rows), 1
    while page := list(itertools.islice(unread, _PAGE)):
        yield from _page_of_jobs(template, columns, page, kept, first)
        first += len(page)


def _page_of_jobs(
    template: Template, columns: list[str], page: list[tuple[str, list[str]]], kept: int | None, first: int
) -> Iterator[NewJob]:
    """`first` is the number of the page's first row."""
    origins, rows = zip(*page, strict=True)
    cells = list(zip(*rows, strict=True))
    numbers = list(map(str, range(first, first + len(page))))
    try:
        specs = template.fill({"index": numbers, **dict(zip(map(key, columns), cells, strict=True))})
    except BadInput as error:
        if len(page) == 1:
            raise BadInput(f"{origins[0]}: {error}") from None
        for offset, row in enumerate(page):  # This finds the row that is at fault.
            yield from _page_of_jobs(template, columns, [row], kept, first + offset)
        return
    named = [(name, column) for name, column in zip(columns[:kept], cells, strict=False) if name]
    params = zip(*(zip(itertools.repeat(name), map(_short, column)) for name, column in named), strict=True)
    for spec, pairs in zip(specs, params, strict=True):
        spec["params"] = pairs
    yield from map(NewJob, specs, origins)


def _short(cell: str) -> str:
    """No job can use a longer cell, and the copy that the results show must not make the job too large."""
    return cell if len(cell) <= limits.COMMAND_BYTES else f"{cell[:_CUT_CELL]}... ({len(cell):,} characters)"
