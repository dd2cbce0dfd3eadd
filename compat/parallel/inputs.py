"""Reads the input sources of a parallel line, and combines them into each job's arguments."""

import itertools
import math
import os
import random
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ...client.submit.sources.text import label
from ...client.submit.sources.values import check_count
from ...config import limits
from ...config.errors import BadInput

_SEPARATORS = (":::", ":::+", "::::", "::::+")
_SPACE = " \t\n\r\f\v"
_CHUNK = 1 << 16
_LINE_BYTES = 63_000  # GNU parallel fills a line to about this length.

Row = Sequence[str]  # It has one value of each source.


class InputOptions(NamedTuple):
    files: Sequence[str] = ()
    delimiter: str = "\n"
    colsep: str | None = None
    header: bool = False
    link: bool = False
    skip_empty: bool = False
    per_job: int | None = None
    shuffle: bool = False
    slots: int | None = None  # With -X or -m, lines are filled, and the last one is spread over this many jobs.


class Inputs(NamedTuple):
    columns: list[str]  # These are the names that --header gives.
    rows: Iterator[Row]


def split_command(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the command, and the words from the first `:::` on."""
    cut = next((index for index, word in enumerate(words) if word in _SEPARATORS), len(words))
    return list(words[:cut]), list(words[cut:])


def read_inputs(words: Sequence[str], options: InputOptions, notify: Callable[[str], None]) -> Inputs:
    sources = list(_sources(words, options, notify)) or [(False, _records("-", options.delimiter, notify))]
    # GNU parallel counts the marks of `:::+` from the first source, and -a has none, so they move forward.
    marks = [linked for linked, _ in sources[len(options.files) :]] + [False] * len(options.files)
    sources = [(linked, records) for linked, (_, records) in zip(marks, sources, strict=True)]
    try:
        colsep = re.compile(options.colsep or "\t") if options.colsep or options.header else None
    except re.error as error:
        raise BadInput(f"--colsep is a regular expression, and this one is not valid: {error.msg}") from None
    columns = []
    for _, records in sources if options.header and colsep else ():
        assert colsep
        columns += colsep.split(next(records, "").removesuffix("\r"))
    rows: Iterable[Row] = _combined(sources, options.link, options.per_job or 1)
    if options.skip_empty:
        rows = (row for row in rows if "".join(row).strip(_SPACE))
    if colsep:
        trimmed = _SPACE if options.colsep else ""
        rows = ([cell.strip(trimmed) for value in row for cell in colsep.split(value)] for row in rows)
    if options.shuffle:
        random.shuffle(rows := list(rows))
    return Inputs(columns, iter(rows))


def _sources(
    words: Sequence[str], options: InputOptions, notify: Callable[[str], None]
) -> Iterator[tuple[bool, Iterator[str]]]:
    """Yields each source's records, and whether it is linked to the source before it."""
    yield from ((False, _records(path, options.delimiter, notify)) for path in options.files)
    starts = [index for index, word in enumerate(words) if word in _SEPARATORS]
    for start, end in itertools.pairwise([*starts, len(words)]):
        linked, values = words[start].endswith("+"), words[start + 1 : end]
        if words[start].startswith("::::"):
            yield from ((linked, _records(path, options.delimiter, notify)) for path in values)
        else:
            yield linked, (record for value in values for record in value.split(options.delimiter))


def _records(path: str, delimiter: str, notify: Callable[[str], None]) -> Iterator[str]:
    mark, rest = os.fsencode(delimiter), b""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            if file.isatty():
                notify("reading the arguments from the terminal; end them with Ctrl-D")
            for number, chunk in enumerate(iter(lambda: file.read(_CHUNK), b"")):
                if not number and delimiter == "\n":
                    _check_form(chunk, path, notify)
                *records, rest = (rest + chunk).split(mark)
                if len(rest) > limits.LINE_BYTES:
                    raise BadInput(f"{label(path)}: a line may have at most 16M")
                yield from map(os.fsdecode, records)
    except OSError as error:
        raise BadInput(f"{label(path)}: {error.strerror}") from None
    if rest:
        yield os.fsdecode(rest)


def _check_form(start: bytes, path: str, notify: Callable[[str], None]) -> None:
    if b"\0" in start:
        raise BadInput(f"{label(path)} holds NUL characters; pass -0 if they part its values, or else save it as UTF-8")
    if b"\r" in start.partition(b"\n")[0] or start.startswith(b"\xef\xbb\xbf"):
        notify(
            f"{label(path)} has Windows line endings or a BOM, which stay in the arguments, as with GNU parallel; "
            "dos2unix removes them"
        )


def _combined(sources: list[tuple[bool, Iterator[str]]], link_all: bool, per_job: int) -> Iterator[Row]:
    if len(sources) == 1:
        return ([record] for record in sources[0][1])
    lists = [list(records) for _, records in sources]
    if not any(lists):
        return iter(())
    lists = [values or [""] for values in lists]  # An empty source among others stands for one empty value.
    if link_all:
        return itertools.islice(zip(*map(itertools.cycle, lists), strict=False), max(map(len, lists)))
    groups: list[list[list[str]]] = []
    for (linked, _), values in zip(sources, lists, strict=True):
        if linked and groups:
            groups[-1].append(values)
        else:
            groups.append([values])
    check_count("the product of the input sources", math.prod(min(map(len, group)) for group in groups) // per_job)
    product = itertools.product(*(zip(*group, strict=False) for group in groups))
    return ([value for part in parts for value in part] for parts in product)


def grouped(rows: Iterator[Row], options: InputOptions, length: Callable[[Sequence[Row]], int]) -> Iterator[list[Row]]:
    """Yields each job's rows. `length` gives the bytes of the command line for some rows."""
    if options.slots is None or options.per_job is not None:
        while group := list(itertools.islice(rows, options.per_job or 1)):
            yield [] if options.per_job == 0 else group
        return
    group, size = [], 0
    for row in rows:
        alone = length([row])
        added = length([row, row]) - alone
        if group and size + added > _LINE_BYTES:
            yield group
            group = []
        size = size + added if group else alone
        group.append(row)
    each = max(math.ceil(len(group) / options.slots), 1)
    yield from (group[start : start + each] for start in range(0, len(group), each))
