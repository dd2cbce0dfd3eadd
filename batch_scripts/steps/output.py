"""Passes the output of a step's tasks on in whole lines, so that those of two tasks never mix."""

import fcntl
import os
import select
import threading

_READ_BYTES = 1 << 16
_LONGEST_LINE = 16 << 20


class _Source:
    def __init__(self, target: int, label: bytes) -> None:
        self._target, self._label, self._unended = target, label, bytearray()

    def take(self, data: bytes) -> None:
        """Empty data stands for the end."""
        lines, newline, rest = data.rpartition(b"\n")
        if newline or not data or len(self._unended) > _LONGEST_LINE:
            text, self._unended = bytes(self._unended) + lines + newline, bytearray()
            view = memoryview(self._label + text[:-1].replace(b"\n", b"\n" + self._label) + text[-1:])
            while text and view:
                view = view[os.write(self._target, view) :]
        self._unended += rest


class Output:
    def __init__(self) -> None:
        self._sources: dict[int, _Source] = {}
        self._thread: threading.Thread | None = None

    def add(self, pipe: int, target: int, label: bytes) -> None:
        self._sources[pipe] = _Source(target, label)

    def start(self) -> None:
        if self._sources:
            self._ended, self._end = os.pipe()
            self._thread = threading.Thread(target=self._copy, daemon=True)
            self._thread.start()

    def finish(self) -> None:
        """Returns once all that the tasks wrote has been passed on, however slow its reader is."""
        if self._thread:
            os.close(self._end)
            self._thread.join()

    def _copy(self) -> None:
        poll = select.poll()
        for pipe in (*self._sources, self._ended):
            poll.register(pipe, select.POLLIN)
        while self._ended not in (ready := dict(poll.poll())):
            for pipe in ready:
                self._sources[pipe].take(data := os.read(pipe, _READ_BYTES))
                if not data:
                    poll.unregister(pipe)
        # A process that a task has detached may hold a pipe open, so only what is there by now counts.
        for pipe, source in self._sources.items():
            if pipe in ready and (data := os.read(pipe, fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ))):
                source.take(data)
            source.take(b"")
