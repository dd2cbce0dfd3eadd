"""Parses numbers, times and flags in the formats of Coasters."""

import re
from decimal import Decimal

from ...config.errors import BadInput
from .pool import Entry, Pool
from .report import shown

_NUMBER = re.compile(r"\+?(?:\d{1,9}(?:\.\d{0,20})?|\.\d{1,20})(?:[eE][+-]?\d)?", re.ASCII)
_CLOCK = re.compile(r"(\d{1,6}):(\d{1,3})(?::(\d{1,3}))?", re.ASCII)
_FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def number(pool: Pool, entry: Entry, least: float = 0, most: float = 1e9) -> Decimal:
    if not (_NUMBER.fullmatch(entry.text) and least <= Decimal(entry.text) <= most):
        raise _refused(pool, entry, f"a number from {least:g} to {most:,.0f}, with a point before any decimals")
    return Decimal(entry.text)


def count(pool: Pool, name: str) -> int | None:
    if not (entry := pool.take(name)):
        return None
    value = Decimal(entry.text) if _NUMBER.fullmatch(entry.text) else Decimal()
    if not 1 <= value <= 10**9 or value % 1:
        raise _refused(pool, entry, "a whole number, 1 or more")
    return int(value)


def seconds(pool: Pool, name: str, least: int = 1) -> float | None:
    entry = pool.take(name)
    return _time(pool, entry, "seconds", least) if entry else None


def walltime(pool: Pool, name: str) -> float | None:
    entry = pool.take(name)
    return _time(pool, entry, "minutes", 1) if entry else None


def flag(pool: Pool, entry: Entry) -> bool:
    if entry.text.lower() not in _FLAGS:
        raise _refused(pool, entry, "true or false")
    return _FLAGS[entry.text.lower()]


def _time(pool: Pool, entry: Entry, unit: str, least: int) -> float:
    value = -1.0
    # A field in seconds refuses 30:00, which could mean thirty minutes or thirty hours.
    if (clock := _CLOCK.fullmatch(entry.text)) and (clock[3] or unit == "minutes"):
        value = int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3] or 0)
    elif _NUMBER.fullmatch(entry.text):
        value = float(entry.text) * (60 if unit == "minutes" else 1)
    if not least <= value <= 1e9:
        raise _refused(pool, entry, f"{unit}{', H:MM' if unit == 'minutes' else ''} or H:MM:SS, of {least} s or more")
    return value


def _refused(pool: Pool, entry: Entry, expected: str) -> BadInput:
    return pool.report.error(entry.line, f"{entry.key} is {shown(entry.text)}; write {expected}")
