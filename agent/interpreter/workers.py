"""Runs Python calls in interpreters that the agent keeps from one call to the next."""

import base64
import contextlib
import itertools
import marshal
import math
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...batch_scripts.directives.request import plain_id
from ...calls.protocol import REPLY, SIZE, Extras, Request
from ...config.jobs.streams import STREAMS
from ...ledger.calls import LoggedValue
from ...ledger.sync import Grant
from ...model.output import IN_LOG, Stream
from ...queues.consumer import Loop
from ..execution.processes.process import Launch, Process
from ..execution.processes.table import Processes
from ..execution.result_file import ResultFiles
from ..reporting.output_log import OutputLog
from ..run import Devices, Run

_LARGE_READ = 1 << 20
_MOST_IN_LEDGER = 750
_IDLE_SECONDS = 60.0
_SMALL_BYTES = 256 << 20  # An idle interpreter of this size may stay beside another Executor's.
_FIELDS = frozenset(("retry_on", "reads", "writes", "stderr"))
_OF_A_PROCESS = frozenset(("setup", "container", "tasks", *STREAMS))


@dataclass(slots=True, eq=False)
class _Worker:
    process: Process
    channel: socket.socket
    kind: Hashable
    devices: Devices
    calls_left: float
    id_variables: Sequence[str]
    shared: Sequence[str] = ()  # It has had the definitions, modules and state of these digests.
    entries: dict[str, str] = field(default_factory=dict)  # These are those of its last call's record.
    max_rss: int = 0
    received: bytes = b""
    left: int = 0  # So many bytes of a large result are still to come. It goes to the log piece by piece.
    status: int = 0
    idle_since: float = 0.0


class Calls:
    def __init__(
        self,
        loop: Loop,
        log: OutputLog,
        processes: Processes,
        result_files: ResultFiles,
        workdir: Path,
        cores: int,
        on_end: Callable[[Run], None],
    ) -> None:
        self._result_files = result_files
        self._loop, self._log, self._processes, self._workdir, self._on_end = loop, log, processes, workdir, on_end
        self._workers: dict[Process, _Worker] = {}
        self._idle: list[_Worker] = []
        self._most_idle = 2 * cores

    def reuse(self, run: Run) -> Process | None:
        """Hands the call to an idle interpreter that was started in the same way, if there is one."""
        kind = _kind(run)
        for index in range(len(self._idle) - 1, -1, -1):
            if self._idle[index].kind == kind:
                return self._send(self._idle.pop(index), run)
        # The new interpreter replaces an idle one, unless that is pinned to other cores and so has its own calls.
        cpus = set(run.devices.cpus)
        rivals = [one for one in self._idle if not cpus or cpus.intersection(one.devices.cpus)]
        costly = [one for one in rivals if one.devices.gpus or one.max_rss > _SMALL_BYTES]
        for replaced in (costly or rivals[: len(self._idle) >= self._most_idle])[:1]:
            self._idle.remove(replaced)
            self._processes.stop([replaced.process], signal.SIGKILL, 0)
        return None

    def start(self, run: Run, launch: Launch, is_same_python: bool) -> Process:
        executor = run.grant.context.get("executor", {})
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _LARGE_READ)
            process = self._processes.start(run, launch, theirs.fileno())
        # A file for a stream is opened for one job.
        most_calls = (executor.get("most_calls") or math.inf) if not launch.redirects else 1
        worker = _Worker(process, ours, _kind(run), run.devices, most_calls, launch.environment.id_variables)
        self._workers[process] = worker
        self._loop.add_handler(ours.fileno(), lambda *_: self._receive(worker), Loop.READ)
        setup = {"version": run.grant.context["python"][1], "same_python": is_same_python, **executor}
        setup["own_folders"] = [str(self._workdir / name) for name in ("inputs", "logs")]
        return self._send(worker, run, setup)

    def tick(self, now: float) -> None:
        while self._idle and now - self._idle[0].idle_since > _IDLE_SECONDS:
            self._processes.stop([self._idle.pop(0).process], signal.SIGKILL, 0)

    def gone(self, process: Process) -> None:
        if worker := self._workers.pop(process, None):
            self._close_channel(worker)

    def _send(self, worker: _Worker, run: Run, setup: dict[str, Any] | None = None) -> Process:
        grant, inputs = run.grant, self._workdir / "inputs"
        files = {os.path.basename(name): str(inputs / mirror / name) for mirror, name, *_ in grant.files}
        parents = {name: _place(value, files) for name, value in grant.call.parents.items()}
        digests, shared = grant.spec.get("shared", ("", "")), grant.call.shared or _shared_in_format_1(grant)
        rows = itertools.zip_longest(shared, digests, worker.shared)
        news = [one if digest != had else None for one, digest, had in rows]
        function, arguments = grant.spec["call"]
        identity = {"PILOTQ_JOB": grant.id, "PILOTQ_ATTEMPT": str(grant.attempt)}
        identity["PILOTQ_RESULT"] = self._result_files.path(run)
        identity |= dict.fromkeys(worker.id_variables, str(plain_id(grant.ticket)))
        fields = {name: grant.spec[name] for name in _FIELDS.intersection(grant.spec)}
        request = Request(identity, function, arguments, files, parents, fields, setup, *news)
        worker.process.run, worker.shared = run, digests
        data = marshal.dumps(tuple(request))
        _send_soon(worker.channel, SIZE.pack(len(data)) + data)
        return worker.process

    def _receive(self, worker: _Worker) -> None:
        try:
            data = worker.channel.recv(_LARGE_READ if worker.left else 1 << 16)
        except OSError:
            data = b""
        run = worker.process.run
        if not data or not run:
            self._close_channel(worker)
        elif not self._read_reply(worker, run, data) or worker.process.exited:
            return
        elif run.stop:  # It has done what it had to, such as saving a checkpoint.
            self._processes.stop([worker.process], signal.SIGKILL, 0)
        else:
            worker.process.drain()
            worker.process.run, run.status = None, worker.status
            worker.idle_since = run.ended = time.monotonic()
            worker.calls_left, worker.max_rss = worker.calls_left - 1, run.max_rss
            if worker.calls_left > 0:
                self._idle.append(worker)
            else:
                self._processes.stop([worker.process], signal.SIGKILL, 0)
            self._on_end(run)

    def _read_reply(self, worker: _Worker, run: Run, data: bytes) -> bool:
        """Returns whether the reply is whole."""
        if not worker.left:
            worker.received += data
            if len(worker.received) <= REPLY.size:
                return False
            worker.status, size, more, run.cpu_time, rss, run.had_children, is_fit = REPLY.unpack_from(worker.received)
            data = worker.received[REPLY.size + more :]
            if len(data) < min(size, _MOST_IN_LEDGER):
                return False
            run.max_rss, worker.calls_left = max(run.max_rss, rss), worker.calls_left if is_fit else 0
            if more:
                self._note(worker, run, Extras(*marshal.loads(worker.received[REPLY.size : REPLY.size + more])))
            if size <= _MOST_IN_LEDGER:
                run.value, worker.received = base64.b64encode(data).decode(), b""
                return True
            worker.left, worker.received = size, b""
        self._log.append(run, Stream.VALUE, data)
        worker.left -= len(data)
        run.value = None if worker.left else IN_LOG
        return not worker.left

    def _note(self, worker: _Worker, run: Run, extras: Extras) -> None:
        run.exception, run.is_retried_exception = extras.summary, extras.is_retried
        if extras.record:
            worker.entries = {token: text or worker.entries[token] for token, text in extras.record}
            run.record = list(worker.entries.items())
        if extras.traceback:
            worker.process.drain()
            self._log.add_traceback(run, extras.traceback.encode(errors="backslashreplace"))

    def _close_channel(self, worker: _Worker) -> None:
        if worker in self._idle:
            self._idle.remove(worker)
        if worker.channel.fileno() >= 0:
            self._loop.remove_handler(worker.channel.fileno())
            worker.channel.close()


def _kind(run: Run) -> Hashable:
    """Each Executor has a context of its own. The generation rises when the submitter reloads a module."""
    grant, spec = run.grant, run.grant.spec
    generation = grant.call.shared[1].get("generation") if grant.call.shared else None
    start = () if _OF_A_PROCESS.isdisjoint(spec) else [repr(spec.get(name)) for name in sorted(_OF_A_PROCESS)]
    place = (spec.get("cwd"), run.devices, *grant.hosts, *start)
    return grant.context_id, generation, run.shape.cores, *place, *spec.get("env", {}).items()


def _place(value: str | LoggedValue | None, files: dict[str, str]) -> Any:
    """A large value is read from its agent's log, unless a copy has been sent because that is at another site."""
    if isinstance(value, LoggedValue):
        return value.file if value.file in files else (value.path, value.last)
    return value


def _shared_in_format_1(grant: Grant) -> list[dict[str, Any]]:
    return [{}, {"modules": {}, "paths": grant.context["python"][2], "own_paths": []}]


def _send_soon(channel: socket.socket, data: bytes) -> None:
    """An interpreter that is slow to start must not hold up the agent, so what doesn't fit is left to a thread."""

    def send_rest(own: socket.socket, rest: bytes) -> None:
        with own, contextlib.suppress(OSError):
            own.sendall(rest)

    with contextlib.suppress(OSError):  # It has died, and its spawner reports that.
        if rest := data[channel.send(data, socket.MSG_DONTWAIT) :]:
            threading.Thread(target=send_rest, args=[channel.dup(), rest], daemon=True).start()
