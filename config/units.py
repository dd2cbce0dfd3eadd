"""Reads durations and sizes from text."""

import contextlib
import datetime
import re

from .errors import BadInput

_NUMBER = r"\d{1,15}(?:\.\d{1,9})?"
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_TERM = re.compile(rf"({_NUMBER}) ?(ms|d|h|min|m|s) ?", re.ASCII)
_CLOCK = re.compile(r"(?:(\d{1,4})-)?(\d{1,6}):([0-5]\d):([0-5]\d)", re.ASCII)
_SIZE = re.compile(rf"({_NUMBER}) ?(?:([kmgt])i?b?|b)", re.ASCII)
_PREFIXES = "KMGT"


def parse_duration(text: str) -> float:
    """Returns the seconds in a duration such as `90s`, `1h30m` or `H:MM:SS`."""
    cleaned = text.strip().lower()
    if clock := _CLOCK.fullmatch(cleaned):
        return float(
            sum(int(part or 0) * unit for part, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
        )
    if not cleaned or _TERM.sub("", cleaned):
        raise BadInput(f"{text[:40]!r} is not a duration; give a unit, as in 90s, 5m or 1h30m, or write H:MM:SS")
    return sum(float(number) * _SECONDS[unit.removesuffix("in")] for number, unit in _TERM.findall(cleaned))


def parse_size(text: str) -> int:
    """Returns the bytes in a size such as `512M` or `8G`. The units are powers of 1024."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise BadInput(f"{text[:40]!r} is not a size; give a unit, as in 512M or 8G")
    power = _PREFIXES.index(match[2].upper()) + 1 if match[2] else 0
    return int(float(match[1]) * (1 << 10 * power))


def parse_moment(text: str, now: float) -> float:
    """Returns the epoch seconds of a local date or time, or of the moment a duration such as `30d` before `now`."""
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.datetime.fromisoformat(text.strip()).timestamp()
    with contextlib.suppress(BadInput):
        if ":" not in text:  # 9:00:00 could be a time of day too.
            return now - parse_duration(text)
    raise BadInput(f"{text[:40]!r} is not a time; write 2026-03-01, '2026-03-01 14:30', or 30d for 30 days ago")
