"""Reads the lines of a user's file."""

import contextlib
import io
import re
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

from ....config import limits
from ....config.errors import BadInput

_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


class Input(io.RawIOBase):
    """A file whose start can be looked at before its lines are read, even if it is a pipe."""

    def __init__(self, path: str, start_size: int = 0) -> None:
        self.path = path
        if path.lower().endswith(_WORKBOOKS):
            raise BadInput(f"{path} is a workbook; give an .xlsx file to --each, or save the sheet as CSV UTF-8")
        with self._errors():
            self._file: BinaryIO = open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-")  # noqa: SIM115
            self.start = self._file.read(start_size)
        self._unread = io.BytesIO(self.start)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread.read(len(buffer)) or self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()

    def lines(self) -> Iterator[str]:
        """Yields the file's lines, with any kind of line ending converted to a newline."""
        name, buffered = label(self.path), io.BufferedReader(self, 1 << 16)
        with self._errors(), io.TextIOWrapper(buffered, "utf-8-sig", "surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(limits.LINE_BYTES + 1), ""), 1):
                if _NOT_UTF8.search(line):
                    raise BadInput(f"{name}, line {number}: this is not UTF-8 text; save the file as UTF-8")
                if len(line) > limits.LINE_BYTES:
                    raise BadInput(f"{name}, line {number}: a line may have at most 16M")
                yield line

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BadInput(f"{label(self.path)}: {error.strerror}") from None


def label(path: str) -> str:
    return "stdin" if path == "-" else path


def read_lines(path: str) -> Iterator[str]:
    return Input(path).lines()
