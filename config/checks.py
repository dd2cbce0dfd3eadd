"""Validation that settings and jobs share."""

import re
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import msgspec

from ..model.resources import BUILT_IN
from .errors import BadInput, unknown

T = TypeVar("T")

_LABEL = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,99}")
_RESOURCE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,39}")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def convert(data: Mapping[str, Any], kind: type[T], known: Collection[str], noun: str) -> T:
    """Converts parsed input to the type `kind`, and refuses unknown keys and wrong types."""
    for key in data:
        if key not in known:
            raise unknown(noun, str(key), known)
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at ")
        raise BadInput(f"{path.strip('`$.')}: {cause}" if path else cause) from None


def check_label(noun: str, label: str) -> str:
    """Checks the name of a site, batch or namespace, which must be safe in paths, keys and queue names."""
    if not _LABEL.fullmatch(label):
        raise BadInput(f"{noun} {label[:120]!r} must be 1 to 100 letters, digits or _ . + -, and not start with . + -")
    return label


def check_range(key: str, value: float | None, least: float, most: float = 1e15) -> None:
    if value is not None and not least <= value <= most:
        raise BadInput(
            f"{key} is {value}, and must be " + (f"at most {most:,.15g}" if value > most else f"at least {least}")
        )


def check_variables(env: Mapping[str, str]) -> None:
    for name in env:
        if not _VARIABLE.fullmatch(name):
            raise BadInput(f"env: {name[:100]!r} is not a variable's name; use letters, digits and _")


def check_resource_name(name: str) -> str:
    if name in BUILT_IN:
        raise BadInput(f"{name} is no named resource; ask for it with --{name}, and offer it with {name}_per_node")
    if not _RESOURCE.fullmatch(name):
        raise BadInput(f"{name[:60]!r} is not a resource's name; use up to 40 letters, digits, _ and -")
    return name
