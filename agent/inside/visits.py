"""Runs the commands of `pilotq exec` and `pilotq shell` beside a job. Each has a spawner and threads of its own."""

import concurrent.futures
import contextlib
import functools
import os
import shutil
import signal
import termios
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...config.errors import PilotqError, Unreachable
from ...ledger.relay import Kind, Relay
from ...ledger.store.connection import Store
from ...queues.consumer import Loop
from ..execution.processes.process import Process
from ..execution.processes.table import Processes
from ..run import Run
from .launching import Beside, launch_beside

_GRACE = 0.5


@dataclass(eq=False)
class _Visit:
    job: Run
    own: Run  # This stands for the command, so that nothing of it counts as the job's.
    process: Process
    is_gone: threading.Event = field(default_factory=threading.Event)
    is_cut: bool = False  # The job has ended first.


class _Streams:
    """The spawner opens the command's ends by their paths. They stay open here, so its end never cuts output short."""

    def __init__(self, size: Sequence[int] | None) -> None:
        if size:
            master, slave = os.openpty()
            termios.tcsetwinsize(master, (size[0], size[1]))
            self.sinks, self.sources, self._theirs = {0: os.dup(master)}, {1: master}, [slave]
            self.redirects = [(number, os.fsencode(os.ttyname(slave)), os.O_RDWR | os.O_NOCTTY) for number in range(3)]
        else:
            (stdin, feed), (output, stdout), (errors, stderr) = os.pipe(), os.pipe(), os.pipe()
            self.sinks, self.sources, self._theirs = {0: feed}, {1: output, 2: errors}, [stdin, stdout, stderr]
            paths = [b"/proc/%d/fd/%d" % (os.getpid(), descriptor) for descriptor in self._theirs]
            self.redirects = list(zip(range(3), paths, (os.O_RDONLY, os.O_WRONLY, os.O_WRONLY), strict=True))
        for descriptor in (*self.sinks.values(), *self.sources.values()):
            os.set_blocking(descriptor, False)

    def close(self) -> None:
        for descriptor in (*self.sinks.values(), *self.sources.values(), *self._theirs):
            os.close(descriptor)


class Visits:
    def __init__(
        self, loop: Loop, store: Store, processes: Processes, runs: Mapping[Run, Process | None], beside: Beside
    ) -> None:
        """`runs` are the agent's jobs, and stay up to date."""
        self._loop, self._store, self._processes, self._runs, self._beside = loop, store, processes, runs, beside
        self._visits: list[_Visit] = []

    def open(self, claim: tuple[str, int], token: str) -> None:
        threading.Thread(target=self._serve, args=[claim, token], daemon=True).start()

    def end_with(self, job: Run) -> None:
        for visit in (visit for visit in self._visits if visit.job is job):
            visit.is_cut = not visit.process.exited
            self._stop(visit)

    def gone(self, process: Process) -> bool:
        """Returns whether the process was a visit's."""
        visit = next((visit for visit in self._visits if visit.process is process), None)
        if visit:
            process.run = None
            self._visits.remove(visit)
            visit.is_gone.set()
        return bool(visit)

    def _serve(self, claim: tuple[str, int], token: str) -> None:
        with contextlib.suppress(Unreachable), contextlib.ExitStack() as afterwards:
            relay = Relay(self._store, token, is_agent=True)
            with relay:
                relay.send(Kind.HELLO)
                messages = relay.messages()
                _, words, terminal = next(filter(None, messages))
                try:
                    streams = _Streams(terminal and terminal[1:])
                    afterwards.callback(streams.close)
                    afterwards.callback(relay.join)
                    visit = self._begin(claim, list(map(os.fsdecode, words)), terminal, streams)
                except (PilotqError, OSError, ValueError) as error:
                    relay.send(Kind.REFUSED, str(error))
                    return
                afterwards.callback(visit.is_gone.wait)
                afterwards.callback(self._loop.add_callback_threadsafe, functools.partial(self._stop, visit))
                reader = relay.carry(streams.sources, streams.sinks, visit.is_gone)
                while reader.is_alive():
                    if message := next(messages):
                        termios.tcsetwinsize(streams.sources[1], (message[1], message[2]))
                own = visit.own
                if own.stop and own.status is None:
                    relay.send(Kind.REFUSED, str(own.stop.reason))
                relay.send(Kind.EXITED, None if visit.is_cut else own.status)

    def _begin(self, claim: tuple[str, int], words: list[str], terminal: Any, streams: _Streams) -> _Visit:
        """What may be slow is done here, and not in the agent's loop."""
        job, process = self._in_loop(functools.partial(self._living, claim))
        own = Run(job.grant._replace(spec={}), job.queue, job.shape, time.monotonic(), started=time.monotonic())
        launch = launch_beside(job, process, words, self._beside, terminal and terminal[0])
        if terminal:  # A shell's job control needs a session whose terminal this is.
            if not (setsid := shutil.which("setsid") or shutil.which("setsid", path=os.defpath)):
                raise PilotqError("its node lacks the program setsid; use `pilotq exec`")
            launch = launch._replace(programs=[(setsid, [setsid, "-wc", *launch.programs[0][1]])])

        def start() -> _Visit:
            self._living(claim)
            started = self._processes.start(own, launch._replace(redirects=streams.redirects))
            self._visits.append(visit := _Visit(job, own, started))
            return visit

        visit: _Visit = self._in_loop(start)
        return visit

    def _living(self, claim: tuple[str, int]) -> tuple[Run, Process]:
        run = next((run for run in self._runs if run.claim == claim), None)
        if not run or run.status is not None:
            raise PilotqError("it has just ended")
        if not (process := self._runs[run]):
            raise PilotqError("its files are being prepared; try again in a moment")
        return run, process

    def _stop(self, visit: _Visit) -> None:
        if not visit.is_gone.is_set():
            self._processes.stop([visit.process], signal.SIGHUP, _GRACE)

    def _in_loop(self, action: Callable[[], Any]) -> Any:
        future = concurrent.futures.Future[Any]()

        def run() -> None:
            try:
                future.set_result(action())
            except (PilotqError, OSError, ValueError) as error:
                future.set_exception(error)

        self._loop.add_callback_threadsafe(run)
        return future.result()
