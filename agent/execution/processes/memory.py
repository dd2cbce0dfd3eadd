"""Holds jobs to their memory, and sees to it that the kernel's choice of a victim harms no innocent job."""

import contextlib
import re
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path

from ....model.reasons import Why
from ....model.resources import Resources
from ....model.states import RunOutcome
from ...run import Run, Stop, failure
from . import trees

_FIRST_TO_GO = 1000  # With this `oom_score_adj`, the kernel takes a process before any that has the usual one.
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)
_EXPLAINS_SECONDS = 10.0
_MOST_ATTEMPTS = 10  # A job that is the victim again and again may be the cause after all.


def share_of(run: Run, node: Resources) -> int:
    """A job that states no memory may count on its cores' part of the node's."""
    stated: int = run.grant.spec.get("memory", 0)
    return stated or node.memory * run.shape.takes(node).cores // max(node.cores, 1)


def verdict(run: Run, node: Resources) -> Stop:
    """Returns what becomes of a run of which the kernel has killed a process."""
    if run.max_rss <= share_of(run, node) and run.grant.attempt < _MOST_ATTEMPTS:
        return Stop(RunOutcome.PREEMPTED, Why.NEIGHBOURS_MEMORY())
    limit = run.grant.spec.get("memory")
    return failure(Why.OVER_MEMORY(limit=limit) if limit else Why.KILLED_FOR_MEMORY(used=run.max_rss))


class MemoryWatch:
    def __init__(self, node: Resources) -> None:
        self._node, self._counter = node, _kill_counter()
        self._kills, self._unexplained, self._killed_at = self._read_kills(), 0, 0.0
        self._usual_score = trees.oom_score("self")
        self._marked: set[Run] = set()
        self._likeliest: tuple[Run, int] | None = None  # The kernel would take this process first.

    def look(self, processes: Mapping[Run, Sequence[trees.Member]], now: float) -> None:
        """Gives a `doom` to each run that is over its memory, or that the kernel has hit."""
        self._count_kills(now)
        if self._unexplained and self._likeliest and (run := self._likeliest[0]) in processes:
            is_gone = not any(member.pid == self._likeliest[1] and member.rss for member in processes[run])
            if is_gone:
                self._blame(run, now)
        marked = {run for run, members in processes.items() if self._measure(run, members, now)}
        for run in (marked ^ self._marked) & processes.keys():
            trees.set_oom_score(processes[run], _FIRST_TO_GO if run in marked else self._usual_score)
        self._marked = marked
        ranked = ((run in marked, one.rss, one.pid, run) for run, members in processes.items() for one in members)
        first = max(ranked, default=None)
        self._likeliest = first and (first[3], first[2])

    def ended(self, run: Run, now: float) -> None:
        """A process may have been killed since the last look."""
        is_likeliest = self._likeliest is not None and self._likeliest[0] is run
        if not (run.status or (run.cpu_time and run.ended - run.started > 0.05)) or run.stop or run.doom:
            return
        self._count_kills(now)
        is_suspect = run.status in _KILLED or run.max_rss > share_of(run, self._node)
        if self._unexplained and self._killed_at > run.started and (is_suspect or is_likeliest):
            self._blame(run, now)

    def _measure(self, run: Run, members: Sequence[trees.Member], now: float) -> bool:
        """Returns whether the run is over its share. As the kernel would, it kills only the largest process."""
        used, limit = sum(member.rss for member in members), run.grant.spec.get("memory")
        if len(members) > 1 and used > min(max(run.max_rss, limit or 0), share_of(run, self._node)):
            used = trees.proportional_size(members)
        run.max_rss = max(run.max_rss, used)
        if limit and used > limit:
            trees.send([max(members, key=lambda member: member.rss)], signal.SIGKILL)
            run.condemn(failure(Why.OVER_MEMORY(limit=limit)), now)
        return used > share_of(run, self._node)

    def _blame(self, run: Run, now: float) -> None:
        self._unexplained -= 1
        run.condemn(verdict(run, self._node), now)

    def _count_kills(self, now: float) -> None:
        if (kills := self._read_kills()) > self._kills:
            self._unexplained, self._killed_at = self._unexplained + kills - self._kills, now
        elif now - self._killed_at > _EXPLAINS_SECONDS:
            self._unexplained = 0
        self._kills = kills

    def _read_kills(self) -> int:
        return _kills_in(self._counter) or 0


def _kill_counter() -> Path:
    """Returns the file that counts the kernel's victims in this control group, or else on the whole node."""
    files: list[Path] = []
    with contextlib.suppress(OSError):
        for _, controllers, group in (
            line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()
        ):
            if "memory" in controllers.split(","):
                files.insert(0, Path(f"/sys/fs/cgroup/memory{group}/memory.oom_control"))
            elif not controllers:
                files.append(Path(f"/sys/fs/cgroup{group}/memory.events"))
    return next((path for path in files if _kills_in(path) is not None), Path("/proc/vmstat"))


def _kills_in(path: Path) -> int | None:
    try:
        found = re.search(rb"(?m)^oom_kill (\d+)", path.read_bytes())
    except OSError:
        return None
    return int(found[1]) if found else None
