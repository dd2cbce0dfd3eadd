"""Runs Python calls in interpreters that the agent keeps from one call to the next."""

import base64
import contextlib
import json
import marshal
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path

from ...model.output import IN_LOG, Stream
from ...queues.consumer import Loop
from .. import interpreter
from ..interpreter import REPLY, REQUEST
from ..reporting.output_log import OutputLog
from ..run import Run
from .process import Launch, Process
from .processes import Processes

_MOST_IN_LEDGER = 750
_IDLE_SECONDS = 60.0


@dataclass(slots=True, eq=False)
class _Worker:
    process: Process
    channel: socket.socket
    kind: Hashable
    cpus: tuple[int, ...]
    received: bytes = b""
    left: int = 0  # So many bytes of a large result are still to come. It goes to the log piece by piece.
    status: int = 0
    idle_since: float = 0.0


class Calls:
    def __init__(
        self, loop: Loop, log: OutputLog, processes: Processes, workdir: Path, on_end: Callable[[Run], None]
    ) -> None:
        self._loop, self._log, self._processes, self._workdir, self._on_end = loop, log, processes, workdir, on_end
        self._workers: dict[Process, _Worker] = {}
        self._idle: list[_Worker] = []

    def reuse(self, run: Run) -> Process | None:
        """Hands the call to an idle interpreter that was started in the same way, if there is one."""
        kind = _kind(run)
        for index in range(len(self._idle) - 1, -1, -1):
            if self._idle[index].kind == kind:
                return self._send(self._idle.pop(index), run)
        # The new interpreter replaces an idle one, unless that is pinned to other cores and so has its own calls.
        cpus = set(run.devices.cpus)
        if replaced := next((one for one in self._idle if not cpus or cpus.intersection(one.cpus)), None):
            self._idle.remove(replaced)
            self._processes.stop([replaced.process], signal.SIGKILL, 0)
        return None

    def start(self, run: Run, launch: Launch, *, remote: bool) -> Process:
        python, version, paths = run.grant.context["python"]
        if remote or not os.path.exists(python):
            python, paths = sys.executable, sys.path[1:]
        ours, theirs = socket.socketpair()
        with theirs:
            argv = [python, "-P", interpreter.__file__, json.dumps([version, paths])]
            process = self._processes.start(run, launch._replace(programs=[(python, argv)]), theirs.fileno())
        worker = self._workers[process] = _Worker(process, ours, _kind(run), run.devices.cpus)
        self._loop.add_handler(ours.fileno(), lambda *_: self._receive(worker), Loop.READ)
        return self._send(worker, run)

    def tick(self, now: float) -> None:
        while self._idle and now - self._idle[0].idle_since > _IDLE_SECONDS:
            self._processes.stop([self._idle.pop(0).process], signal.SIGKILL, 0)

    def gone(self, process: Process) -> None:
        if worker := self._workers.pop(process, None):
            self._close_channel(worker)

    def _send(self, worker: _Worker, run: Run) -> Process:
        grant = run.grant
        parts = grant.spec["call"]
        if grant.files:
            paths = {
                os.path.basename(name): str(self._workdir / "inputs" / mirror / name) for mirror, name in grant.files
            }
            parts = [paths.get(part, part) for part in parts]
        request = marshal.dumps((grant.id, str(grant.attempt), *parts))
        worker.process.run = run
        with contextlib.suppress(OSError):  # It has died, and its spawner reports that.
            worker.channel.sendall(REQUEST.pack(len(request)) + request)
        return worker.process

    def _receive(self, worker: _Worker) -> None:
        try:
            data = worker.channel.recv(1 << 16)
        except OSError:
            data = b""
        run = worker.process.run
        if not data or not run:
            self._close_channel(worker)
        elif self._read_reply(worker, run, data) and not run.stop and not worker.process.exited:
            worker.process.drain()
            worker.process.run, run.status = None, worker.status
            worker.idle_since = run.ended = time.monotonic()
            self._idle.append(worker)
            self._on_end(run)

    def _read_reply(self, worker: _Worker, run: Run, data: bytes) -> bool:
        """Returns whether the reply is whole."""
        if not worker.left:
            worker.received += data
            if len(worker.received) <= REPLY.size:
                return False
            worker.status, size, run.cpu_time, max_rss, run.had_children = REPLY.unpack_from(worker.received)
            run.max_rss = max(run.max_rss, max_rss)
            data = worker.received[REPLY.size :]
            if size <= _MOST_IN_LEDGER:
                if len(data) == size:
                    run.value, worker.received = base64.b64encode(data).decode(), b""
                return run.value is not None
            worker.left, worker.received = size, b""
        self._log.append(run, Stream.VALUE, data)
        worker.left -= len(data)
        run.value = None if worker.left else IN_LOG
        return not worker.left

    def _close_channel(self, worker: _Worker) -> None:
        if worker in self._idle:
            self._idle.remove(worker)
        if worker.channel.fileno() >= 0:
            self._loop.remove_handler(worker.channel.fileno())
            worker.channel.close()


def _kind(run: Run) -> Hashable:
    spec = run.grant.spec
    return run.grant.context_id, run.shape.cores, spec.get("cwd"), run.devices, *spec.get("env", {}).items()
