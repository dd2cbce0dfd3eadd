"""Reads the output formats of squeue and sinfo, and lays out their lines."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from .errors import unsupported

T = TypeVar("T")


class Field(NamedTuple, Generic[T]):
    title: str
    value: Callable[[T], object]


class Column(NamedTuple, Generic[T]):
    field: Field[T]
    width: int = 0
    to_right: bool = False
    suffix: str = ""

    def cell(self, value: object) -> str:
        text = str(value)[: self.width or None]
        return (text.rjust(self.width) if self.to_right else text.ljust(self.width)) + self.suffix


class Fields(Generic[T]):
    """Each key has a field's long name, and then its letter if it has one."""

    def __init__(self, table: Mapping[str, tuple[str, Callable[[T], object]]]) -> None:
        self._by_name: dict[str, Field[T]] = {}
        for key, (title, value) in table.items():
            self._by_name |= dict.fromkeys(key.split(), Field(title, value))

    def get(self, name: str, typed: str) -> Field[T]:
        if name not in self._by_name:
            raise unsupported(f"the format field {typed[:40]}")
        return self._by_name[name]

    def short_format(self, text: str) -> list[Column[T]]:
        """Reads a format such as `%.18i %j`."""
        if text == "%all":
            raise unsupported("the format %all", "name the fields")
        prefix, *parts = text.split("%")
        columns: list[Column[T]] = [Column(Field("", lambda _: ""), suffix=prefix)]
        for part in filter(None, parts):
            match = re.match(r"(\.?)(\d{0,4})(.?)(.*)", part, re.S | re.ASCII)
            assert match
            columns.append(Column(self.get(match[3], f"%{match[3]}"), int(match[2] or 0), bool(match[1]), match[4]))
        return columns

    def long_format(self, text: str) -> list[Column[T]]:
        """Reads a format such as `JobID:.18,Name`."""
        columns = []
        for item in filter(None, text.split(",")):
            name, colon, layout = item.partition(":")
            match = re.match(r"(\.?)(\d{0,4})(.*)", layout, re.S | re.ASCII)
            assert match
            width = int(match[2] or 0) if colon else 20
            columns.append(Column(self.get(name.lower(), name), width, bool(match[1]), match[3]))
        return columns


def lines(columns: Sequence[Column[T]], rows: Iterable[T], *, header: bool) -> Iterator[str]:
    if header:
        yield "".join(column.cell(column.field.title) for column in columns)
    for row in rows:
        yield "".join(column.cell(column.field.value(row)) for column in columns)
