"""The agent's children: reaping them, stopping whole trees, and holding jobs to their memory."""

import ctypes
import os
import resource
import signal
import time
from collections.abc import Callable

from ...model.reasons import Why
from ..run import Run, Stop, failure
from ..watchdog import Watchdog
from . import trees
from .process import Process

GRACE = 2.0
_PR_SET_CHILD_SUBREAPER = 36
_SAMPLE_SECONDS, _IDLE_SAMPLE_SECONDS = 0.2, 5.0


class Processes:
    def __init__(self, on_gone: Callable[[Process], None], watchdog: Watchdog) -> None:
        self._on_gone, self._watchdog = on_gone, watchdog
        self._living: dict[int, Process] = {}
        self._stopping: dict[int, Process] = {}
        self._unwatched: list[Process] = []
        self._memory_sampled = 0.0
        self._own_rss = _own_rss()
        # Orphans come to the agent, so that a job can't leave a process behind by detaching it.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    @property
    def need_attention(self) -> bool:
        return bool(self._unwatched or self._stopping)

    def add(self, process: Process) -> None:
        process.slot = self._watchdog.watch(process.pid)
        self._living[process.pid] = process
        self._unwatched.append(process)

    def reap(self) -> None:
        while True:
            try:
                # Looking first leaves the id taken while the rest of its group is killed.
                child = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                return
            if child is None:
                return
            process = self._living.pop(child.si_pid, None)
            if process and process.kill_at is None:
                process.signal_group(signal.SIGKILL)
            _, status, usage = os.wait4(child.si_pid, 0)
            if process:
                self._exited(process, os.waitstatus_to_exitcode(status), usage.ru_maxrss << 10)

    def stop(self, processes: list[Process], number: int = signal.SIGTERM, grace: float = GRACE) -> None:
        """Signals each one's whole tree now, and kills what is left of it after the grace."""
        kill_at = time.monotonic() + grace
        fresh = {process.pid: process for process in processes if process.kill_at is None}
        for process in processes:
            process.kill_at = min(kill_at, process.kill_at or kill_at)
            self._stopping[process.pid] = process
        for members in _trees(fresh).values():
            trees.send(members, number)
            trees.send(members, signal.SIGCONT)

    def tick(self, now: float) -> None:
        unwatched, self._unwatched = self._unwatched, []
        for process in unwatched:
            if process.run and now - process.run.started < 0.01 and not process.exited:
                self._unwatched.append(process)
            elif not process.exited and not process.watched:
                process.watch()
        due = {pid: one for pid, one in self._stopping.items() if one.exited or now >= (one.kill_at or 0)}
        for pid, members in _trees(due).items():
            if now >= (due[pid].kill_at or 0):
                trees.send(members, signal.SIGKILL)
            if due[pid].exited and not members:
                self._release(self._stopping.pop(pid))
        if now - self._memory_sampled > _SAMPLE_SECONDS:
            self._sample_memory(now)

    def close(self) -> None:
        self._watchdog.close()

    def _exited(self, process: Process, status: int, max_rss: int) -> None:
        process.exited = True
        if run := process.run:
            run.status, run.ended = status, time.monotonic()
            # The kernel starts a child's figure at its parent's, so one below the agent's own says nothing.
            if max_rss > self._own_rss:
                self._own_rss = _own_rss()
                run.max_rss = max(run.max_rss, max_rss if max_rss > self._own_rss else 0)
        if process.kill_at is not None:
            return
        if process.drain():
            self.stop([process], signal.SIGKILL, 0)
        else:
            self._release(process)

    def _release(self, process: Process) -> None:
        process.drain()
        process.close()
        self._watchdog.forget(process.slot)
        self._on_gone(process)

    def _sample_memory(self, now: float) -> None:
        runs = {pid: one.run for pid, one in self._living.items() if one.run and now - one.run.started > 0.05}
        limited = any(run.shape.resources.memory for run in runs.values())
        if not runs or (not limited and now - self._memory_sampled < _IDLE_SAMPLE_SECONDS):
            return
        began = time.thread_time()  # the clock on the wall would count others' load too
        for pid, members in _trees({pid: self._living[pid] for pid in runs}).items():
            if (stop := _over_memory(runs[pid], members)) and not runs[pid].stop:
                runs[pid].stop = stop
                self.stop([self._living[pid]], signal.SIGKILL, 0)
        # On a machine with very many processes, looking must not take more than a twentieth of a core.
        self._memory_sampled = now + max(20 * (time.thread_time() - began) - _SAMPLE_SECONDS, 0)


def _over_memory(run: Run, members: list[trees.Member]) -> Stop | None:
    used, limit = sum(member.rss for member in members), run.grant.spec.get("memory")
    if len(members) > 1 and used > max(run.max_rss, limit or 0):
        used = trees.proportional_size(members)
    run.max_rss = max(run.max_rss, used)
    if limit and used > limit:
        return failure(Why.OVER_MEMORY(limit=limit))
    return None


def _trees(processes: dict[int, Process]) -> dict[int, list[trees.Member]]:
    leaders = {pid: process.run.grant.id if process.run else None for pid, process in processes.items()}
    return trees.trees(leaders) if leaders else {}


def _own_rss() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
