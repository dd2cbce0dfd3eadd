"""Makes the jobs of a sweep quickly, for the rows whose values are plain words that need neither checks nor quoting."""

import re
import secrets
from collections.abc import Callable

from ....config import limits
from ....config.errors import BadInput
from ....config.jobs.fields import Spec
from ....ledger.spool import encode_spec

_PLAIN = re.compile(r"[\w./+-]+(?:\0[\w./+-]+)*", re.ASCII)


class PlainRows:
    """It holds one checked job, as JSON with a gap for each value."""

    def __init__(self, spec: Spec, mark: str, cells: int) -> None:
        self.spec, self._separators = spec, cells - 1
        texts = (spec.pop("name", ""), encode_spec(spec))
        gap = re.compile(rf"{mark}(\d+)_")
        self._name, self._text = (gap.sub(r"{\1}", text.replace("{", "{{").replace("}", "}}")).format for text in texts)

    @classmethod
    def of(cls, filled: Callable[[str, list[str]], Spec], cells: int) -> "PlainRows | None":
        """`filled` makes the job for a row's number and cells. Returns None if the job is too near a limit for this."""
        mark = secrets.token_hex(6)
        try:
            return cls(filled(f"{mark}0_", [f"{mark}{index + 1}_" for index in range(cells)]), mark, cells)
        except BadInput:
            return None

    def variant(self, number: int, cells: list[str]) -> tuple[str, str] | None:
        """Returns the job's name and JSON, or None if the row must be checked in full."""
        joined = "\0".join(cells)
        if not _PLAIN.fullmatch(joined) or joined.count("\0") != self._separators:
            return None
        name, text = self._name(number, *cells), self._text(number, *cells)
        return (name, text) if len(text) <= limits.COMMAND_BYTES and len(name.encode()) <= limits.NAME_BYTES else None
