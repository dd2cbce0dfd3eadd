"""Looks up a job's value by the name of a column, for `--where` and `--sort`. It does no I/O."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

_DIGITS = re.compile(r"(\d{1,18})")


def column_key(name: str) -> str:
    return " ".join(name.split()).casefold()


def columns_of(row: Mapping[str, Any]) -> dict[str, Any]:
    """Takes a job's JSON. A parameter hides a result or a field of the same name, which keep a longer name."""
    result = row["result"] if isinstance(row["result"], dict) else {}
    columns = {}
    for prefix, values in (("job", row), ("result", result), ("param", row["params"])):
        for name, value in values.items():
            key = column_key(name)
            columns[key] = columns[f"{prefix}_{key}"] = columns[f"{prefix}.{key}"] = value
    return columns


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def equals(value: Any, wanted: str) -> bool:
    """A table's cell is compared as text, as 007 and 7 may be two samples."""
    if type(value) in (int, float):
        return bool(value == _number(wanted))
    return as_text(value).strip() == wanted.strip()


def sort_key(value: Any) -> tuple[Any, ...]:
    """Numbers come before text, also if they are written as text. In text, s2 comes before s10."""
    number = value if type(value) in (int, float) else _number(as_text(value))
    if number is not None:
        return 0, number
    return 1, [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(as_text(value)))]


def _number(text: str) -> float | None:
    try:
        number = int(text) if text.isdecimal() else float(text)
    except ValueError:
        return None
    return number if type(number) is int or math.isfinite(number) else None
