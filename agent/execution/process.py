"""The agent's handle on one spawner, and on what that runs: a job's command, or an interpreter for many calls."""

import contextlib
import functools
import marshal
import os
import socket
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ...model.output import Stream
from ...queues.consumer import Loop
from ..reporting.output_log import OutputLog
from ..run import Run
from . import spawner
from .inheritance import Attributes
from .watchdog import SpawnerDied, Watchdog

_READ_BYTES = 1 << 16
_MOST_READS = 32  # A pipe holds at most 1M, and one that is written without end must not hold up the loop.


class Launch(NamedTuple):
    """All that a process starts with."""

    programs: Sequence[tuple[str, list[str]]]  # If the first one can't be executed, the last one is.
    env: Mapping[bytes, bytes]
    folder: str
    attributes: Attributes
    redirects: Sequence[tuple[int, bytes | None, int]] = ()

    def encoded(self) -> bytes:
        """Raises ValueError for text that this node's locale can't encode."""
        programs = [(os.fsencode(program), [*map(os.fsencode, argv)]) for program, argv in self.programs]
        return spawner.frame(programs, self.env, os.fsencode(self.folder), self.redirects, *self.attributes)


class Process:
    def __init__(
        self, loop: Loop, log: OutputLog, watchdog: Watchdog, on_message: Callable[["Process", Any], None]
    ) -> None:
        self._log, self._on_message, self._received = log, on_message, b""
        self.run: Run | None = None
        self.spawner_pid = 0  # It is known a moment after the fork.
        self.exited = False  # The first process has ended, although others may be left.
        self._channel, theirs = socket.socketpair()
        (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe()
        with theirs:
            watchdog.fork_spawner(theirs.fileno(), their_stdout, their_stderr)
        os.close(their_stdout)
        os.close(their_stderr)
        self._pipes = {stdout: Stream.STDOUT, stderr: Stream.STDERR}
        for descriptor in self._pipes:
            os.set_blocking(descriptor, False)
            loop.add_handler(descriptor, functools.partial(self._read, 1), Loop.READ)
        loop.add_handler(self._channel.fileno(), self._receive, Loop.READ)

    def start(self, run: Run, request: bytes, passed: int | None) -> None:
        self.run, self.exited = run, False
        with contextlib.suppress(ConnectionError):  # Reading from the channel reports it.
            sent = 0 if passed is None else socket.send_fds(self._channel, [request], [passed])
            self._channel.sendall(request[sent:])

    def drain(self) -> None:
        """Reads all the output that is in the pipes."""
        for descriptor in self._pipes:
            self._read(_MOST_READS, descriptor)

    def _read(self, times: int, descriptor: int, _events: int = 0) -> None:
        for _ in range(times):
            try:
                data = os.read(descriptor, _READ_BYTES)
            except BlockingIOError:
                return
            if self.run and data:
                self._log.output(self.run, self._pipes[descriptor], data)
            if len(data) < _READ_BYTES:
                return

    def _receive(self, *_: object) -> None:
        try:
            data = self._channel.recv(4096)
        except ConnectionError:
            data = b""
        if not data:
            raise SpawnerDied
        self._received += data
        while len(self._received) >= (size := spawner.frame_size(self._received)):
            message, self._received = self._received[4:size], self._received[size:]
            self._on_message(self, marshal.loads(message))
