"""Reads an agent's output log."""

import time
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from ..config.errors import BadInput, PilotqError
from ..model.output import HEADER, MAGIC

WINDOW = 1 << 20
_LAG_SECONDS = 5.0  # A shared file system may show another host's writes this late.


class Record(NamedTuple):
    stream: int
    ticket: int
    before: int
    start: int  # This is the offset of the record's data.
    size: int


def read_local(path: str, offset: int, size: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(size)


class LogReader:
    """It reads in large chunks, because each read may be a call over ssh."""

    def __init__(self, read: Callable[[str, int, int], bytes], path: str) -> None:
        self._read_file, self.path = read, path
        self._start, self._data = 0, b""
        if self._read(0, len(MAGIC)) not in (MAGIC, b""):
            raise BadInput(f"{path} is not an output log that this pilotq can read; upgrade pilotq")

    def record(self, offset: int) -> Record | None:
        if len(header := self.span(offset, HEADER.size)) < HEADER.size:
            return None
        stream, name_size, size, ticket, before = HEADER.unpack(header)
        return Record(stream, ticket, before, offset + HEADER.size + name_size, size)

    def span(self, offset: int, size: int) -> bytes:
        if not self._start <= offset <= offset + size <= self._start + len(self._data):
            going_back = offset < self._start
            self._start = max(offset - WINDOW // 2, 0) if going_back else offset
            self._data = self._read(self._start, WINDOW + size)
        return self._data[offset - self._start : offset - self._start + size]

    def run(self, last: int, streams: Container[int] | None = None) -> Iterator[tuple[int, bytes]]:
        """Yields the stream and the data of each record of the run whose last record is at this offset."""
        deadline = time.monotonic() + _LAG_SECONDS
        while not ((record := self.record(last)) and len(self.span(record.start, record.size)) == record.size):
            if time.monotonic() > deadline:
                raise PilotqError(f"the log {self.path} is shorter than its agent wrote it")
            time.sleep(0.1)
        records = [record]
        while records[-1].before >= 0 and (earlier := self.record(records[-1].before)):
            records.append(earlier)
        for record in reversed(records):
            if streams is None or record.stream in streams:
                yield record.stream, self.span(record.start, record.size)

    def _read(self, offset: int, size: int) -> bytes:
        try:
            return self._read_file(self.path, offset, size)
        except FileNotFoundError:
            raise PilotqError(f"the log {self.path} is gone, or can't be seen from this host") from None
