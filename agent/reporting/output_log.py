"""An agent's log: the output of all its jobs in one file. docs/reference/formats.md describes it."""

import os
import sys
import time

from ...model.output import END_OF_OUTPUT, HEADER, MAGIC, Stream
from ..run import Run

_TAIL_BYTES = 800


class OutputLog:
    def __init__(self, path: str, max_output: int | None) -> None:
        self._max_output = sys.maxsize if max_output is None else max_output
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        self.path = path
        self.size = self._flushed = os.write(self._fd, MAGIC)
        self.error: OSError | None = None  # Once this is set, nothing more is written.
        self._sync_failed = False

    def output(self, run: Run, stream: Stream, data: bytes) -> None:
        """Keeps a job's output up to `max_output`, and marks the cut."""
        run.last_output = time.monotonic()
        if stream is Stream.STDERR:
            run.stderr_tail = (run.stderr_tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        room = self._max_output - run.output_bytes
        run.output_bytes += len(data)
        if len(data) <= room:
            self.append(run, stream, data)
        elif room >= 0:
            mark = f"\n[pilotq: output was cut here, at max_output ({self._max_output:,} bytes)]\n"
            self.append(run, stream, data[:room] + mark.encode())

    def add_traceback(self, run: Run, text: bytes) -> None:
        run.stderr_tail = (run.stderr_tail + text)[-_TAIL_BYTES:]
        self.append(run, Stream.STDERR, END_OF_OUTPUT[1])
        self.append(run, Stream.STDERR, text)

    def append(self, run: Run, stream: Stream, data: bytes) -> None:
        if self.error:
            return
        name, before = run.grant.id.encode(), -1 if run.log_last is None else run.log_last
        record = memoryview(HEADER.pack(stream, len(name), len(data), run.grant.ticket, before) + name + data)
        end = self.size + len(record)
        try:
            while record:
                record = record[os.write(self._fd, record) :]
        except OSError as error:
            self.error = error
            return
        run.log_last, self.size = self.size, end

    def flush(self) -> int:
        """Syncs the log before a result is reported, so that the output outlives the node and other hosts can read it.

        Returns how much of the log is safe. A network file system reports a full disk only here, and only once.
        """
        if (size := self.size) > self._flushed and not self._sync_failed:
            try:
                os.fdatasync(self._fd)
                self._flushed = size
            except OSError as error:
                self.error, self._sync_failed = error, True
        return self._flushed
