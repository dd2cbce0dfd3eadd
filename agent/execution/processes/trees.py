"""Finds and signals a job's processes, which are the descendants of its spawner."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

_PAGE, _TICKS = os.sysconf("SC_PAGE_SIZE"), os.sysconf("SC_CLK_TCK")


class Member(NamedTuple):
    pid: int
    parent: int
    rss: int
    name: bytes
    started: int
    ticks: int = 0  # This is its CPU time, with that of the children that it has waited for.


def descendants(roots: Iterable[int]) -> dict[int, list[Member]]:
    """Returns the living descendants of each root. Parents come before their children."""
    children: dict[int, list[Member]] = defaultdict(list)
    for member in _everyone():
        children[member.parent].append(member)
    found = {root: children.pop(root, []) for root in roots}
    for members in found.values():
        for member in members:
            members += children.pop(member.pid, ())
    return found


def oldest_first(members: Iterable[Member], root: int | None) -> list[Member]:
    """The root's own children come before all others, so the first is the job's first process."""
    return sorted(members, key=lambda member: (member.parent != root, member.started, member.pid))


def send(members: Iterable[Member], number: int) -> None:
    for member in members:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(member.pid, number)


def outside(members: Iterable[Member], name: bytes) -> list[Member]:
    """Leaves out the processes of this name, with all their descendants."""
    kept, left_out = [], set()
    for member in members:
        if member.name == name or member.parent in left_out:
            left_out.add(member.pid)
        else:
            kept.append(member)
    return kept


def oom_score(pid: int | str) -> int:
    return int(_read(pid, "oom_score_adj") or 0)


def set_oom_score(members: Iterable[Member], score: int) -> None:
    for member in members:
        with contextlib.suppress(OSError), open(f"/proc/{member.pid}/oom_score_adj", "wb", buffering=0) as file:
            file.write(b"%d" % score)


def cpu_seconds(members: Iterable[Member]) -> float:
    return sum(member.ticks for member in members) / _TICKS


def proportional_size(members: Iterable[Member]) -> int:
    """Returns the memory in use. Pages that forked processes share are counted once."""
    total = 0
    for member in members:
        lines = _read(member.pid, "smaps_rollup").splitlines()
        total += next((int(line.split()[1]) << 10 for line in lines if line.startswith(b"Pss:")), member.rss)
    return total


def _everyone() -> Iterable[Member]:
    # Zombies are listed too, because a process looks like one if only its first thread has ended.
    for name in os.listdir("/proc"):
        head, _, rest = _read(name, "stat").rpartition(b")") if name.isdecimal() else (b"", b"", b"")
        if fields := rest.split():
            rss, ticks = int(fields[21]) * _PAGE, sum(map(int, fields[11:15]))
            yield Member(int(name), int(fields[1]), rss, head.partition(b"(")[2], int(fields[19]), ticks)


def _read(pid: int | str, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""
