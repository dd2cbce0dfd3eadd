"""Reads the lines of a user's file."""

import re
import sys
from collections.abc import Iterator

from ....config import limits
from ....config.errors import BadInput

_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


def label(path: str) -> str:
    return "stdin" if path == "-" else path


def read_lines(path: str) -> Iterator[str]:
    """Yields the file's lines, with any kind of line ending converted to a newline."""
    if path.lower().endswith(_WORKBOOKS):
        raise BadInput(f"{path} is a workbook; save the sheet as CSV UTF-8")
    try:
        source = sys.stdin.fileno() if path == "-" else path
        with open(source, encoding="utf-8-sig", errors="surrogateescape", closefd=path != "-") as file:
            for number, line in enumerate(iter(lambda: file.readline(limits.LINE_BYTES + 1), ""), 1):
                if _NOT_UTF8.search(line):
                    raise BadInput(f"{label(path)}, line {number}: this is not UTF-8 text; save the file as UTF-8")
                if len(line) > limits.LINE_BYTES:
                    raise BadInput(f"{label(path)}, line {number}: a line may have at most 16M")
                yield line
    except OSError as error:
        raise BadInput(f"{label(path)}: {error.strerror}") from None
