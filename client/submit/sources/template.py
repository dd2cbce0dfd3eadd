"""A job with `{placeholders}`, filled in once for each row of a sweep."""

import os
import re
from collections.abc import Collection, Mapping
from typing import Any

from ....config.errors import BadInput
from ....config.jobs.fields import Spec, check_fields, completed
from ....config.jobs.streams import STREAM_FIELDS, STREAMS

_BRACES = re.compile(r"\{\{([^{}]*)\}\}|(?<!\$)\{([^{}]+)\}")
# Other text in braces, such as an awk program or JSON, is left alone unless a column has exactly that name.
_LIKE_A_NAME = re.compile(r"[^\W\d][\w .-]*")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_HARMLESS = re.compile(r"[\w./+-]+", re.ASCII)
# For each quoting context in a shell script, these match the marks that open or close one.
_MARKS = {"'": re.compile("'"), '"': re.compile(r'\\.|["`]|\$\(', re.S)}
_UNQUOTED_MARKS = re.compile(r"""\\.|(?<!\S)#[^\n]*|["'`()]""", re.S)

Parts = list[str]  # The items alternate between literal text and a column's key.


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


class Template:
    def __init__(self, fields: Mapping[str, Any], columns: Collection[str]) -> None:
        keys = {key(column) for column in columns}
        for name in sorted(mentioned(fields) - keys):
            known = ", ".join(f"'{{{column}}}'" if " " in column else f"{{{column}}}" for column in columns)
            raise BadInput(f"unknown placeholder {{{name}}}; known: {known}. For plain braces write {{{{{name}}}}}")
        for name in sorted(keys & mentioned({"command": " ".join(fields["command"])}) - mentioned(fields)):
            raise BadInput(f"the shell has split {{{name}}} at its space; write it in quotes: '{{{name}}}'")
        self._parts = {text: _split(text, keys) for value in fields.values() for text in _texts(value)}
        self._varying = {field: value for field, value in fields.items() if any("{" in t for t in _texts(value))}
        self._fixed = check_fields({field: value for field, value in fields.items() if field not in self._varying})
        self._script = _script_position(fields["command"])
        self.used = {name for parts in self._parts.values() for name in parts[1::2]}
        # Any plain word is valid in these fields, and jobs that have none of the others can't clash or form cycles.
        self.varies_only_in_words = self._varying.keys() <= {"command", "name", "cwd", "env", "inputs"} and all(
            field not in fields for field in ("after", "after_any", "stdout", "stderr")
        )

    def fill(self, row: Mapping[str, str]) -> Spec:
        fields: dict[str, Any] = {}
        for field, value in self._varying.items():
            if isinstance(value, str):
                fields[field] = self._text(value, row, escape=field in STREAMS) or ("" if field == "name" else None)
            elif isinstance(value, dict):
                fields[field] = {name: self._text(text, row) for name, text in value.items()}
            else:
                fields[field] = [word for text in value if (word := self._text(text, row)) or field == "command"]
        variables: dict[str, str] = {}
        if self._script and "command" in fields:
            fields["command"][self._script] = self._shell(self._varying["command"][self._script], row, variables)
        if "setup" in fields:
            fields["setup"] = [self._shell(line, row, variables) for line in _texts(self._varying["setup"])]
        if variables:
            fields["env"] = fields.get("env", {}) | variables
        return completed(check_fields(fields), self._fixed)

    def _text(self, text: str, row: Mapping[str, str], *, escape: bool = False) -> str:
        parts = self._parts[text].copy()
        for index in range(1, len(parts), 2):
            value = row[parts[index]]
            parts[index] = value.replace("{", "{{").replace("}", "}}") if escape else value
        return "".join(parts)

    def _shell(self, script: str, row: Mapping[str, str], variables: dict[str, str]) -> str:
        """Fills in the script of `sh -c SCRIPT`. Unsafe values go in variables, so the shell never runs them."""
        parts = self._parts[script].copy()
        for index in range(1, len(parts), 2):
            if _HARMLESS.fullmatch(value := row[parts[index]]):
                parts[index] = value
                continue
            variables[name := f"PILOTQ_VALUE_{len(variables) + 1}"] = value
            # This form gives one word both inside double quotes and outside them.
            word = f'${{{name}+"${name}"}}'
            parts[index] = f"'{word}'" if _ends_in_single_quotes("".join(parts[:index])) else word
        return "".join(parts)


def _ends_in_single_quotes(script: str) -> bool:
    opened, position = [""], 0
    while match := _MARKS.get(opened[-1], _UNQUOTED_MARKS).search(script, position):
        mark, position = match[0].removeprefix("$"), match.end()
        if mark == opened[-1].replace("(", ")"):
            opened.pop()
        elif mark in ("'", '"', "`", "("):
            opened.append(mark)
    return opened[-1] == "'"


def _texts(value: Any) -> list[str]:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, str)]


def _split(text: str, keys: Collection[str]) -> Parts:
    parts, position = [""], 0
    for match in _BRACES.finditer(text):
        parts[-1] += text[position : match.start()]
        position = match.end()
        if match[2] and key(match[2]) in keys:
            parts += [key(match[2]), ""]
        else:
            parts[-1] += match[0] if match[2] else f"{{{match[1]}}}"
    parts[-1] += text[position:]
    return parts


def _script_position(command: list[str]) -> int | None:
    """Returns the index of the script in a command like `env bash -e -c SCRIPT`, or None."""
    shell = next((index for index, word in enumerate(command) if os.path.basename(word) in _SHELLS), len(command))
    flags = (index for index in range(shell + 1, len(command) - 1) if re.fullmatch(r"-[a-z]*c[a-z]*", command[index]))
    return next((index + 1 for index in flags), None)
