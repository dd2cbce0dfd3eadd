"""Makes the jobs of a sweep quickly, for the rows whose values are plain words that need neither checks nor quoting."""

import itertools
import re
import secrets
from collections.abc import Callable, Iterator

from ....config import limits
from ....config.errors import BadInput
from ....config.jobs.fields import Spec
from ....ledger.spool import PlainJob, encode_spec

Row = tuple[str, list[str]]  # A row has its place in the input, and its cells.

_PLAIN = re.compile(r"[\w./+-]++(?>(?:\0[\w./+-]++)*)", re.ASCII)


class PlainRows:
    """It holds one checked job, as JSON with a gap for each value."""

    def __init__(self, spec: Spec, mark: str) -> None:
        self._spec = spec
        texts = (spec.pop("name", ""), encode_spec(spec))
        gap = re.compile(rf"{mark}(\d+)_")
        self._name, self._text = (gap.sub(r"{\1}", text.replace("{", "{{").replace("}", "}}")).format for text in texts)

    @classmethod
    def of(cls, filled: Callable[[str, list[str]], Spec], cells: int) -> "PlainRows | None":
        """`filled` makes the job for a row's number and cells. Returns None if the job is too near a limit for this."""
        mark = secrets.token_hex(6)
        try:
            return cls(filled(f"{mark}0_", [f"{mark}{index + 1}_" for index in range(cells)]), mark)
        except BadInput:
            return None

    def jobs(self, first: int, rows: list[Row]) -> Iterator[PlainJob] | None:
        """Returns None if any of the rows must be checked in full. `first` is the number of the first one."""
        origins, cells = zip(*rows, strict=True)
        columns, numbers = list(zip(*cells, strict=True)), range(first, first + len(rows))
        joined = "\0".join(itertools.chain(*columns))
        if not _PLAIN.fullmatch(joined) or joined.count("\0") >= len(rows) * len(columns):
            return None
        names, texts = list(map(self._name, numbers, *columns)), list(map(self._text, numbers, *columns))
        if max(map(len, texts)) > limits.COMMAND_BYTES or max(map(len, names)) > limits.NAME_BYTES:
            return None
        if not "".join((*names, *origins)).isascii():
            return None
        return map(PlainJob._make, zip(names, texts, itertools.repeat(self._spec), origins))
