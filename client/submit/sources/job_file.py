"""Reads a file that has one shell command, or one JSON object, on each line."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ....config.errors import BadInput
from ....config.jobs.fields import Spec, check_fields, completed
from ....ledger.submitting.spool import NewJob
from .hints.lines import LineCheck
from .text import Input, label

_OBJECT = re.compile(r'\{\s*"[^"]*"\s*:')


def read_jobs(file: Input, defaults: Spec) -> Iterator[NewJob]:
    path, name = file.path, label(file.path)
    if path.lower().endswith((".csv", ".tsv")):
        raise BadInput(f"{path} is a table; run a command for each row with --each {path} -- COMMAND {{column}}")
    is_json: bool | None = path.lower().endswith((".jsonl", ".ndjson", ".json")) or None
    for number, line in enumerate(file.lines(), 1):
        line = line.strip(" \t\n\ufeff")
        if number == 1:
            check = LineCheck(name, line)
        if not line or line[0] == "#":
            continue
        if is_json is None:  # No shell command starts like a JSON object, so the first job shows the format.
            is_json = bool(_OBJECT.match(line))
        origin = f"{name}, line {number}"
        if not is_json:
            check.see(line, origin)
        try:
            spec = completed(check_fields(_object(line) if is_json else _command(line)), defaults)
        except BadInput as error:
            raise BadInput(f"{origin}: {error}") from None
        yield NewJob(spec, origin)


def _command(line: str) -> dict[str, Any]:
    if line[-1] == "\\" and (len(line) - len(line.rstrip("\\"))) % 2:
        raise BadInput("it ends in a backslash, but each line is a job of its own; join the lines")
    return {"command": line}


def _object(line: str) -> dict[str, Any]:
    try:
        fields = _DECODE(line)
    except json.JSONDecodeError as error:
        raise BadInput(
            f"not valid JSON at column {error.colno}: {error.msg}; put one whole object on each line"
        ) from None
    except BadInput:
        raise
    except (RecursionError, ValueError):
        raise BadInput("its JSON is nested too deeply, or holds too long a number") from None
    if not isinstance(fields, dict):
        raise BadInput('each line must be one object, like {"command": ["echo", "hello"]}')
    return fields


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise BadInput(f"{key[:100]!r} is given twice")
        fields[key] = value
    return fields


_DECODE = json.JSONDecoder(object_pairs_hook=_without_duplicates).decode
