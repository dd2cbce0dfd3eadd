"""The agent's handle on one spawner, and on what that runs: a job's command, or an interpreter for many calls."""

import contextlib
import functools
import marshal
import os
import select
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ....batch_scripts.directives.request import plain_id
from ....model.output import Stream
from ....model.reasons import Why
from ....queues.consumer import Loop
from ...reporting.output_log import OutputLog
from ...run import Run, failure
from ..launch.environment import PLAIN_ID, Environment
from . import spawner
from .watchdog import SpawnerDied, Watchdog

_READ_BYTES = 1 << 16
_MOST_READS = 32  # A pipe holds at most 1M, and one that is written without end must not hold up the loop.


class Launch(NamedTuple):
    """All that a process starts with."""

    programs: Sequence[tuple[str, list[str]]]  # Each is tried if the one before it can't be executed.
    environment: Environment
    folder: str
    redirects: Sequence[tuple[int, bytes | None, int]] = ()
    is_visit: bool = False  # It runs beside the job, and must leave the job's result alone.


class Process:
    def __init__(
        self, loop: Loop, log: OutputLog, watchdog: Watchdog, on_message: Callable[["Process", Any], None]
    ) -> None:
        self._log, self._on_message, self._received = log, on_message, b""
        self._result_stem = os.fsencode(f"PILOTQ_RESULT={watchdog.scratch}/result-")
        self._variables: list[bytes] | None = None  # The spawner keeps those of its last job.
        self._refusals: Mapping[bytes, str] = {}
        self.run: Run | None = None
        self.launch: Launch | None = None
        self.spawner_pid = 0  # It is known a moment after the fork.
        self.exited = False  # The first process has ended, although others may be left.
        self._channel, theirs = socket.socketpair()
        (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe()
        with theirs:
            watchdog.fork_spawner(theirs.fileno(), their_stdout, their_stderr)
        os.close(their_stdout)
        os.close(their_stderr)
        self._pipes = {stdout: Stream.STDOUT, stderr: Stream.STDERR}
        self._readable = select.poll()
        for descriptor in self._pipes:
            self._readable.register(descriptor, select.POLLIN)
            os.set_blocking(descriptor, False)
            loop.add_handler(descriptor, functools.partial(self._read, 1), Loop.READ)
        loop.add_handler(self._channel.fileno(), self._receive, Loop.READ)

    def start(self, run: Run, launch: Launch, passed: int | None) -> None:
        """Raises ValueError for text that this node's locale can't encode."""
        programs = [(os.fsencode(program), [*map(os.fsencode, argv)]) for program, argv in launch.programs]
        environment = launch.environment
        variables, self._refusals = environment.variables, environment.refusals
        identity = [b"PILOTQ_JOB=" + run.grant.id.encode(), b"PILOTQ_ATTEMPT=%d" % run.grant.attempt]
        if environment.id_variables:
            own_id = b"%d" % plain_id(run.grant.ticket)
            identity += (b"%s=%s" % (name.encode(), own_id) for name in environment.id_variables)
            self._refusals = {sign.replace(PLAIN_ID.encode(), own_id): why for sign, why in self._refusals.items()}
        result = b"visit-%d" % id(self) if launch.is_visit else b"%d" % run.grant.ticket
        identity.append(b"%s%s.json" % (self._result_stem, result))
        changed = None if variables is self._variables else variables
        files = (os.fsencode(launch.folder), launch.redirects, environment.scratch, list(self._refusals))
        request = spawner.frame(programs, changed, identity, *files, *environment.attributes)
        self.run, self.launch, self.exited, self._variables = run, launch, False, variables
        with contextlib.suppress(ConnectionError):  # Reading from the channel reports it.
            sent = 0 if passed is None else socket.send_fds(self._channel, [request], [passed])
            self._channel.sendall(request[sent:])

    def note_refusal(self, output: bytes) -> None:
        """A script goes on after a step that was refused, and would seem to have succeeded."""
        for sign, cause in self._refusals.items():
            if self.run and sign in output:
                self.run.condemn(failure(Why.STEP_NOT_RUN(error=cause)), time.monotonic())

    def drain(self) -> None:
        """Reads all the output that is in the pipes."""
        for descriptor, _ in self._readable.poll(0):
            self._read(_MOST_READS, descriptor)

    def _read(self, times: int, descriptor: int, _events: int = 0) -> None:
        for _ in range(times):
            try:
                data = os.read(descriptor, _READ_BYTES)
            except BlockingIOError:
                return
            if self.run and data:
                self._log.output(self.run, self._pipes[descriptor], data)
                self.note_refusal(data)
            if len(data) < _READ_BYTES:
                return

    def _receive(self, *_: object) -> None:
        try:
            data = self._channel.recv(_READ_BYTES)
        except ConnectionError:
            data = b""
        if not data:
            raise SpawnerDied
        self._received += data
        while len(self._received) >= (size := spawner.frame_size(self._received)):
            message, self._received = self._received[4:size], self._received[size:]
            self._on_message(self, marshal.loads(message))
