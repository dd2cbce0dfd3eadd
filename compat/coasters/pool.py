"""Holds a pool's keys. Each is removed when it is used, so that the unused ones can be reported."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal

from ...config.errors import BadInput
from .document import Element, Report, Unfilled, expand, shown

_OLDER_NAMES = {
    "workerspernode": "jobspernode",
    "coasterspernode": "jobspernode",
    "coasterinternalip": "internalhostname",
}
# This matches one part of a value such as `pbs.aprun;depth=24`. A semicolon inside quotes does not split it.
_ATTRIBUTE = re.compile(r'(?:"[^"]*"|[^;])+')


@dataclass(frozen=True)
class Entry:
    key: str  # It keeps the spelling that the file uses.
    text: str
    line: int


class Pool:
    def __init__(self, element: Element, report: Report, environment: Mapping[str, str]) -> None:
        self.line, self.report, self._environment = element.line, report, environment
        self.handle = element.attributes.get("handle", "")
        self.executions: list[Element] = []
        self.file_services: list[Element] = []
        self._entries: dict[str, Entry] = {}
        self._variables: dict[str, Entry] = {}
        for name, text in element.attributes.items():
            if name != "handle":
                self._add(Entry(name, text, element.line))
        for child in element.children:
            self._read(child)

    def take(self, name: str, *, optional: bool = False) -> Entry | None:
        """Removes and returns an entry, with its variables filled in. If that fails, an `optional` one is left out."""
        entry = self._entries.pop(name.lower(), None)
        if entry and not entry.text:
            self.leave_out(entry, "it is empty")
            return None
        if entry and optional:
            try:
                expand(entry.text, self._environment)
            except Unfilled as why:
                self.leave_out(entry, str(why))
                return None
        return entry and self.filled(entry)

    def take_prefixed(self, prefix: str) -> Iterator[Entry]:
        for name in [name for name in self._entries if name.startswith(prefix)]:
            yield self.filled(self._entries.pop(name))

    def variables(self) -> list[Entry]:
        """Returns the environment variables, which are the profiles in the namespace `env`."""
        return [self.filled(entry) for entry in self._variables.values()]

    def untaken(self) -> list[Entry]:
        return list(self._entries.values())

    def filled(self, entry: Entry) -> Entry:
        try:
            text, names = expand(entry.text, self._environment)
        except Unfilled as why:
            raise self.report.error(entry.line, f"{shown(entry.key)}: {why}") from None
        if names:
            used = ", ".join(f"${name}" for name in dict.fromkeys(names))
            self.report.note(entry.line, f"{shown(entry.key)} now holds the present value of {used}")
        return replace(entry, text=text)

    def leave_out(self, entry: Entry, why: str) -> None:
        self.report.note(entry.line, f"{shown(entry.key)} is left out: {why}")

    def _read(self, child: Element) -> None:
        if child.name == "profile":
            self._profile(child)
        elif child.name in ("execution", "jobmanager"):
            self.executions.append(child)
        elif child.name in ("filesystem", "gridftp"):
            self.file_services.append(child)
        else:
            self._add(Entry(child.name, child.text, child.line))
        for inner in child.children:
            self.leave_out(Entry(inner.attributes.get("key", inner.name), "", inner.line), "it is inside another key")

    def _profile(self, child: Element) -> None:
        entry = Entry(child.attributes.get("key", ""), child.text or child.attributes.get("value", ""), child.line)
        if not entry.key:
            raise self.report.error(child.line, 'this <profile> has no key; add one, as in key="queue"')
        if child.attributes.get("namespace", "").lower() == "env":
            self._keep(self._variables, entry.key, entry)
        elif entry.key.lower() == "providerattributes" and entry.text:
            for part in filter(str.strip, _ATTRIBUTE.findall(entry.text)):
                key, equals, text = part.partition("=")
                self._add(Entry(key.strip(), text.strip() if equals else "true", entry.line))
        else:
            self._add(entry)

    def _add(self, entry: Entry) -> None:
        self._keep(self._entries, _OLDER_NAMES.get(entry.key.lower(), entry.key.lower()), entry)

    def _keep(self, entries: dict[str, Entry], name: str, entry: Entry) -> None:
        if earlier := entries.get(name):
            self.leave_out(earlier, f"line {entry.line} sets it again")
        entries[name] = entry


_NUMBER = re.compile(r"\+?(?:\d{1,9}(?:\.\d{0,20})?|\.\d{1,20})(?:[eE][+-]?\d)?", re.ASCII)
_CLOCK = re.compile(r"(\d{1,6}):(\d{1,3})(?::(\d{1,3}))?", re.ASCII)
_FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def read_number(pool: Pool, entry: Entry, least: float = 0, most: float = 1e9) -> Decimal:
    if not (_NUMBER.fullmatch(entry.text) and least <= Decimal(entry.text) <= most):
        raise _refused(pool, entry, f"a number from {least:g} to {most:,.0f}, with a point before any decimals")
    return Decimal(entry.text)


def read_count(pool: Pool, name: str) -> int | None:
    if not (entry := pool.take(name)):
        return None
    value = Decimal(entry.text) if _NUMBER.fullmatch(entry.text) else Decimal()
    if not 1 <= value <= 10**9 or value % 1:
        raise _refused(pool, entry, "a whole number, 1 or more")
    return int(value)


def read_seconds(pool: Pool, name: str, least: int = 1) -> float | None:
    entry = pool.take(name)
    return _time(pool, entry, "seconds", least) if entry else None


def read_walltime(pool: Pool, name: str) -> float | None:
    entry = pool.take(name)
    return _time(pool, entry, "minutes", 1) if entry else None


def read_flag(pool: Pool, entry: Entry) -> bool:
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
