"""Starts the jobs' processes, and signals and stops whole trees of them."""

import math
import os
import signal
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ....batch_scripts.steps.job import HELPER
from ....model.reasons import Why
from ....model.resources import Resources
from ....queues.consumer import Loop
from ...reporting.output_log import OutputLog
from ...run import Run, failure
from ..result_file import checked_result
from . import spawner, trees
from .memory import MemoryWatch
from .process import Launch, Process
from .watchdog import Watchdog

GRACE = 2.0
_SAMPLE_SECONDS, _IDLE_SAMPLE_SECONDS = 0.2, 5.0
# A batch system may have signalled a job's shell just before the agent, while the shell's child is still saving.
_SIGNALLED_SECONDS = 1.0
_HELPER = HELPER.encode()
_LAUNCHER_SECONDS = 40.0  # By default, srun gives up on a step after 32 s.


@dataclass(slots=True)
class _Stopping:
    unsent: int | None  # This signal waits until the job has a process.
    kill_at: float
    launchers_asked_at: float = -math.inf


class Processes:
    def __init__(
        self,
        loop: Loop,
        log: OutputLog,
        watchdog: Watchdog,
        on_gone: Callable[[Process], None],
        on_signal: Callable[[int], None],
        launcher: str | None,
        node: Resources,
    ) -> None:
        """`launcher` names a program whose tasks are not its descendants, so that only it can end them."""
        self._launcher = launcher and launcher.encode()
        self._loop, self._log, self._watchdog = loop, log, watchdog
        self._on_gone, self._on_signal = on_gone, on_signal
        self._idle: list[Process] = []
        self._busy: set[Process] = set()
        self._stopping: dict[Process, _Stopping] = {}
        self._leftovers: dict[Process, float] = {}  # What these jobs left behind is stopped at the given time.
        self._memory_sampled = 0.0
        self.memory = MemoryWatch(node)

    @property
    def need_attention(self) -> bool:
        return bool(self._stopping or self._leftovers)

    def start(self, run: Run, launch: Launch, passed: int | None = None) -> Process:
        """The process gets the descriptor `passed` as its number 3."""
        if not self._idle:
            self._idle.append(Process(self._loop, self._log, self._watchdog, self._received))
        self._idle[-1].start(run, launch, passed)
        self._busy.add(process := self._idle.pop())
        return process

    def stop(self, processes: list[Process], number: int = signal.SIGTERM, grace: float = GRACE) -> None:
        """Signals each one's whole tree now, and kills what is left of it after the grace."""
        kill_at = time.monotonic() + grace
        for process in processes:
            self._leftovers.pop(process, None)
            stopping = self._stopping.setdefault(process, _Stopping(number, kill_at))
            stopping.kill_at = min(stopping.kill_at, kill_at)
        self._signal(time.monotonic())

    def signal(self, process: Process, number: int, *, only_first: bool) -> None:
        """The tasks of its steps get nothing here."""
        members = trees.outside(_trees([process]).get(process, []), _HELPER)
        oldest = trees.oldest_first(members, process.spawner_pid)
        trees.send(oldest[: not process.exited] if only_first else members, number)

    def tick(self, now: float) -> None:
        if self._leftovers:
            self.stop([process for process, due in self._leftovers.items() if now >= due])
        elif self._stopping:
            self._signal(now)
        if now - self._memory_sampled > _SAMPLE_SECONDS:
            self._sample_memory(now)

    def _signal(self, now: float) -> None:
        due = [process for process, one in self._stopping.items() if one.unsent or now >= one.kill_at]
        for process, members in _trees(due).items():
            stopping = self._stopping[process]
            if now >= stopping.kill_at:
                self._kill(members, stopping, now)
            elif members and stopping.unsent:
                # A step's helper would pass the signal on, and its tasks would get it twice.
                trees.send([member for member in members if member.name != _HELPER], stopping.unsent)
                trees.send(members, signal.SIGCONT)
                stopping.unsent = None

    def _kill(self, members: list[trees.Member], stopping: _Stopping, now: float) -> None:
        """A launcher that was killed would leave its tasks running. So it is asked again and again, for a while."""
        is_patient = now < stopping.kill_at + _LAUNCHER_SECONDS
        launchers = [member for member in members if is_patient and member.name == self._launcher]
        trees.send([member for member in members if member not in launchers], signal.SIGKILL)
        if now - stopping.launchers_asked_at > 1:
            stopping.launchers_asked_at = now
            trees.send(launchers, signal.SIGTERM)

    def _received(self, process: Process, message: tuple[Any, ...]) -> None:
        match message:
            case spawner.ENDED, status, cpu_time, max_rss, result, sign:
                self._exited(process, status)
                if (run := process.run) and "call" not in run.grant.spec:  # An interpreter measures each call itself.
                    run.cpu_time, run.max_rss = cpu_time, max(run.max_rss, max_rss)
                    if sign:
                        process.note_refusal(sign)
                if run and result is not None:
                    _keep_result(run, result)
                self._release(process)
            case spawner.EXITED, status:
                self._exited(process, status)
                if process not in self._stopping:
                    self._leftovers[process] = time.monotonic() + (_SIGNALLED_SECONDS if status < 0 else 0)
                    self.tick(time.monotonic())
            case spawner.NOT_STARTED, error, path:
                if run := process.run:
                    where = f": {os.fsdecode(path)}" if path else ""
                    run.stop, run.ended = run.stop or failure(Why.NOT_STARTED(error=error + where)), time.monotonic()
                self._release(process)
            case spawner.READY, pid:
                process.spawner_pid = pid
            case spawner.SIGNALLED, number:
                self._on_signal(number)

    def _exited(self, process: Process, status: int) -> None:
        if process.run and not process.exited:
            process.run.status, process.run.ended = status, time.monotonic()
        process.exited = True

    def _release(self, process: Process) -> None:
        process.drain()
        self._stopping.pop(process, None)
        self._leftovers.pop(process, None)
        self._busy.remove(process)
        self._idle.append(process)
        self._on_gone(process)

    def _sample_memory(self, now: float) -> None:
        jobs = (one for one in self._busy if not (one.exited or (one.launch and one.launch.is_visit)))
        runs = {one: one.run for one in jobs if one.run and now - one.run.started > 0.05}
        limited = any(run.shape.resources.memory for run in runs.values())
        if not runs or (not limited and now - self._memory_sampled < _IDLE_SAMPLE_SECONDS):
            return
        began = time.thread_time()  # The wall clock would count other processes' load too.
        found = _trees(runs).items()
        for one, members in found:
            runs[one].mark_cpu(now, trees.cpu_seconds(members))
        self.memory.look({runs[one]: [m for m in members if m.name != _HELPER] for one, members in found}, now)
        # On a machine with very many processes, sampling must not take more than a twentieth of a core.
        self._memory_sampled = now + max(20 * (time.thread_time() - began) - _SAMPLE_SECONDS, 0)


def _keep_result(run: Run, written: bytes | str) -> None:
    try:
        run.result = checked_result(written)
    except ValueError as error:
        if (
            run.status == 0 and "call" not in run.grant.spec
        ):  # Otherwise the job's own failure is the better explanation.
            run.stop = run.stop or failure(Why.BAD_RESULT(error=str(error)))


def _trees(processes: Iterable[Process]) -> dict[Process, list[trees.Member]]:
    by_pid = {process.spawner_pid: process for process in processes if process.spawner_pid}
    return {by_pid[pid]: members for pid, members in trees.descendants(by_pid).items()} if by_pid else {}
