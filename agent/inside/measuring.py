"""Measures what the jobs use at this moment, when a client asks. It has a thread, because /proc may be slow."""

import contextlib
import os
import stat
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from ...config.errors import Unreachable
from ...ledger import usage_now
from ...ledger.store.connection import Store
from ...model.usage_now import Doing, UsageNow
from ..execution.processes import trees
from ..execution.processes.process import Process
from ..run import Run
from . import nvidia

_BUSY = 0.05  # This is a share of one core, or of one GPU.
_SHORTEST_SECONDS = 0.2
_REST_SECONDS = 0.2
_LAUNCHERS = (b"srun", b"pbsdsh", b"blaunch", b"qrsh", b"jsrun", b"aprun", b"flux", b"flux-job", b"ssh")


_Mark = tuple[float, float]  # It has a time, and the CPU seconds until then.


class Meter:
    def __init__(self, store: Store, agent: str, runs: Mapping[Run, Process | None]) -> None:
        self._store, self._agent, self._runs, self._is_asked = store, agent, runs, threading.Event()
        threading.Thread(target=self._work, name="meter", daemon=True).start()

    def ask(self) -> None:
        self._is_asked.set()

    def _work(self) -> None:
        while self._is_asked.wait():
            self._is_asked.clear()
            began = time.thread_time()
            roots = {one.spawner_pid: run for run, one in list(self._runs.items()) if one and one.spawner_pid}
            found = trees.descendants(roots).items() if roots else ()
            usages = {roots[pid].claim: _measure(roots[pid], members) for pid, members in found if members}
            with contextlib.suppress(Unreachable):
                usage_now.answer(self._store, self._agent, usages)
            # However many people watch, the jobs keep their cores.
            time.sleep(min(4 * (time.thread_time() - began), _REST_SECONDS))


def _measure(run: Run, members: list[trees.Member]) -> UsageNow:
    now = time.monotonic()
    silent_for = round(max(min(now - max(run.last_output, run.started), *_ages_of_files(members), now), 0), 1)
    # The batch system starts such a job's tasks, so they are not among its processes.
    if run.grant.hosts or any(member.name in _LAUNCHERS for member in members):
        return UsageNow(silent_for=silent_for)
    start = [] if "call" in run.grant.spec else [(run.started, 0.0)]  # A call's process has also run earlier calls.
    cpu = cores_busy([*start, *run.cpu_marks], (now, seconds := trees.cpu_seconds(members)))
    run.mark_cpu(now, seconds)
    gpu, gpu_memory = nvidia.usage(run.devices.gpus, run.shape.resources.gpus < 1, {one.pid for one in members})
    rss = trees.proportional_size(members) if len(members) > 1 else members[0].rss
    return UsageNow(cpu, rss, gpu, gpu_memory, silent_for, doing(cpu, gpu, _states(members)))


def cores_busy(marks: list[_Mark], now: _Mark) -> float | None:
    """It prefers the latest mark that is a second old, because the kernel counts in steps of 10 ms."""
    earlier = [mark for mark in marks if now[0] - mark[0] > _SHORTEST_SECONDS]
    if not earlier:
        return None
    since, used = next((mark for mark in reversed(earlier) if now[0] - mark[0] > 1), earlier[0])
    return round(max(now[1] - used, 0) / (now[0] - since), 2)


def doing(cpu: float | None, gpu: float | None, states: Iterable[str]) -> Doing | None:
    """`states` are the kernel's letters for its threads."""
    letters = set(states)
    if (gpu or 0) > _BUSY or (cpu or 0) > 0.5:
        return Doing.COMPUTING
    if "D" in letters:
        return Doing.WAITING_FOR_DISK
    return None if cpu is None else Doing.COMPUTING if cpu > _BUSY else Doing.IDLE


def _states(members: list[trees.Member]) -> Iterable[str]:
    for member in members:
        with contextlib.suppress(OSError):
            for task in Path(f"/proc/{member.pid}/task").iterdir():
                yield chr((task / "stat").read_bytes().rpartition(b")")[2][1])


def _ages_of_files(members: list[trees.Member]) -> Iterable[float]:
    """Output that goes to a file does not pass the agent."""
    for path in (f"/proc/{member.pid}/fd/{number}" for member in members for number in (1, 2)):
        with contextlib.suppress(OSError):
            if stat.S_ISREG((found := os.stat(path)).st_mode):
                yield time.time() - found.st_mtime
