"""Makes one job for each number, row or file."""

import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from ....config import limits
from ....config.errors import BadInput
from ....config.jobs.fields import Spec
from ....ledger.spool import AnyJob, NewJob
from .plain_rows import PlainRows, Row
from .table import Table
from .template import Template, key, mentioned

_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18})(?::([1-9]\d{0,17}))?)?", re.ASCII)
_PAGE = 100


def array(text: str, fields: Mapping[str, Any]) -> Iterator[AnyJob]:
    """Makes a job for each number and names it after that, so that a wider range can later extend the same batch."""
    spans = []
    for part in text.partition("%")[0].split(","):
        match = _RANGE.fullmatch(part.strip())
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))):
            raise BadInput(f"--array: can't read the range {part[:40]!r}. Write, for example, 1-12, 0-99:10 or 1,5-8")
        spans.append((span, len(match[1])))
    if sum(len(span) for span, _ in spans) > limits.BATCH_JOBS:
        raise BadInput(f"--array: a batch may have at most {limits.BATCH_JOBS:,} jobs; use several")
    template = Template({"name": "{index}", **fields}, ["index"])
    numbers = itertools.chain(*(map(f"{{:0{width}}}".format, span) for span, width in spans))
    return _new_jobs(template, ["index"], ((f"index {number}", [number]) for number in numbers))


def each(path: str, fields: Mapping[str, Any]) -> Iterator[AnyJob]:
    table = Table(path, mentioned(fields))
    named = [column for column in table.columns if column]
    try:
        template = Template(fields, named if "index" in map(key, named) else [*named, "index"])
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    return _new_jobs(template, table.columns, table.rows(template.used))


def files(pattern: str, fields: Mapping[str, Any]) -> Iterator[AnyJob]:
    if not (paths := sorted(glob.iglob(os.path.expanduser(pattern), recursive=True))):
        raise BadInput(f"--files: nothing matches {pattern!r} in {os.getcwd()}")
    columns = ["path", "stem", "filename", "folder"]
    return _new_jobs(Template(fields, [*columns, "index"]), columns, map(_of_file, paths), kept=1)


def _of_file(path: str) -> tuple[str, list[str]]:
    parsed = PurePath(path)
    # A program would take a leading dash for an option.
    return path, [f"./{path}" if path.startswith("-") else path, parsed.stem, parsed.name, str(parsed.parent)]


def _new_jobs(template: Template, columns: list[str], rows: Iterable[Row], kept: int | None = None) -> Iterator[AnyJob]:
    keys = [key(column) for column in columns]

    def filled(number: str, cells: list[str]) -> Spec:
        spec = template.fill({"index": number, **dict(zip(keys, cells, strict=True))})
        return spec | {"params": [pair for pair in zip(columns[:kept], cells, strict=False) if pair[0]]}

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
