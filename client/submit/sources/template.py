"""A job with `{placeholders}`, filled in for the rows of a sweep. It works on whole columns, which is quicker."""

import functools
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ....config.errors import BadInput
from ....config.jobs.fields import Spec, check_fields, checked_values, completed
from ....config.jobs.streams import STREAM_FIELDS, STREAMS
from .code.gaps import GAP, Allowed, Gap
from .code.programs import Role, code_words
from .code.shell import script_gaps

_BRACES = re.compile(r"\{\{([^{}]*)\}\}|(?<!\$)\{([^{}]+)\}")
# Other text in braces, such as an awk program or JSON, is left alone unless a column has exactly that name.
_LIKE_A_NAME = re.compile(r"[^\W\d][\w .-]*")
_ALLOWED = {Role.MAYBE_SCRIPT: Allowed.PLAIN, Role.OTHER_CODE: Allowed.INERT}


Columns = Mapping[str, Sequence[str]]  # These are the cells of some rows, by their columns' keys. One is "index".


def key(column: str) -> str:
    return " ".join(column.split()).casefold()


def mentioned(fields: Mapping[str, Any]) -> set[str]:
    """Returns the keys of the columns that the fields clearly refer to."""
    found = set()
    for field, value in fields.items():
        for text in _texts(value):
            names = (key(match[2]) for match in _BRACES.finditer(text) if _LIKE_A_NAME.fullmatch(match[2] or ""))
            found |= set(names).difference(STREAM_FIELDS if field in STREAMS else ())
    return found


class _Text:
    """A text whose placeholders have become gaps."""

    def __init__(self, text: str, keys: Collection[str]) -> None:
        self.keys: list[str] = []
        self.marked = _BRACES.sub(lambda match: self._mark(match, keys), text)
        self._format = self.marked.replace("%", "%%").replace(GAP, "%s")
        self.gaps = [Gap() for _ in self.keys]

    def _mark(self, match: re.Match[str], keys: Collection[str]) -> str:
        if match[2] and key(match[2]) in keys:
            self.keys.append(key(match[2]))
            return GAP
        return match[0] if match[2] else f"{{{match[1]}}}"

    def take_role(self, role: Role) -> None:
        if role is Role.SCRIPT:
            self.gaps = script_gaps(self.marked)
        elif role is not Role.SCRIPT_FILE:
            self.gaps = [Gap(allowed=(_ALLOWED[role],)) for _ in self.keys]
        elif self.marked.startswith(GAP):
            self.gaps[0].restrict(Allowed.NO_OPTION)

    def fill(self, columns: Columns) -> Iterable[str]:
        if not self.keys:
            return itertools.repeat(self.marked, len(columns["index"]))
        values = [
            columns[name] if gap == Gap() else map(functools.partial(gap.text, name), columns[name])
            for name, gap in zip(self.keys, self.gaps, strict=True)
        ]
        return map(self._format.__mod__, zip(*values, strict=True))


class Template:
    def __init__(self, fields: Mapping[str, Any], columns: Collection[str]) -> None:
        keys = {key(column) for column in columns}
        for name in sorted(mentioned(fields) - keys):
            known = ", ".join(f"'{{{column}}}'" if " " in column else f"{{{column}}}" for column in columns)
            raise BadInput(f"unknown placeholder {{{name}}}; known: {known}. For plain braces write {{{{{name}}}}}")
        for name in sorted(keys & mentioned({"command": " ".join(fields["command"])}) - mentioned(fields)):
            raise BadInput(f"the shell has split {{{name}}} at its space; write it in quotes: '{{{name}}}'")
        self._varying = {field: value for field, value in fields.items() if any("{" in t for t in _texts(value))}
        self._fixed = check_fields({field: value for field, value in fields.items() if field not in self._varying})
        self._texts = {field: [_Text(text, keys) for text in _texts(value)] for field, value in self._varying.items()}
        self.used = {name for texts in self._texts.values() for text in texts for name in text.keys}

        words = self._texts.get("command", [])
        for position, role in code_words([word.marked for word in words]).items():
            if position < len(words):
                words[position].take_role(role)
        for line in self._texts.get("setup", ()):
            line.take_role(Role.SCRIPT)

    def fill(self, columns: Columns) -> list[Spec]:
        """Returns a job for each row."""
        specs: list[Spec] = [{} for _ in columns["index"]]
        for field in self._varying:
            for spec, value in zip(specs, checked_values(field, list(self._values(field, columns))), strict=True):
                if value is not None:
                    spec[field] = value
        return [completed(spec, self._fixed) for spec in specs]

    def _values(self, field: str, columns: Columns) -> Iterable[Any]:
        if field in STREAMS:  # A stream's path has placeholders of its own, which are filled in when the job starts.
            columns = {name: list(_with_braces_doubled(columns[name])) for name in {"index", *self.used}}
        given, filled = self._varying[field], [text.fill(columns) for text in self._texts[field]]
        if isinstance(given, str):
            return filled[0] if field == "name" else (text or None for text in filled[0])
        rows = zip(*filled, strict=True)
        if isinstance(given, dict):
            return (dict(zip(given, row, strict=True)) for row in rows)
        return rows if field == "command" else (list(filter(None, row)) for row in rows)


def _with_braces_doubled(values: Iterable[str]) -> Iterator[str]:
    return (value.replace("{", "{{").replace("}", "}}") for value in values)


def _texts(value: Any) -> list[str]:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, str)]
