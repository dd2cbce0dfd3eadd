"""The processes that belong to a job, which leads a session of its own."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

_PAGE = os.sysconf("SC_PAGE_SIZE")


class Member(NamedTuple):
    pid: int
    parent: int
    session: int
    rss: int


def trees(leaders: Mapping[int, str | None]) -> dict[int, list[Member]]:
    """The living processes of each leader, which comes with its job's id."""
    children: dict[int, list[Member]] = defaultdict(list)
    found: dict[int, list[Member]] = {leader: [] for leader in leaders}
    by_job, adopter = {job: leader for leader, job in leaders.items() if job}, os.getpid()
    for member in _everyone():
        if member.session in found:
            found[member.session].append(member)
        elif member.parent == adopter and (leader := by_job.get(_job_of(member.pid))):
            found[leader].append(member)  # it left the session, and its parent has ended
        else:
            children[member.parent].append(member)
    for members in found.values():
        for member in members:
            members += children.pop(member.pid, ())
    return found


def sessions_begun(job_id: str, since: float) -> Iterable[int]:
    """The leaders of a job's sessions that began after a time on CLOCK_BOOTTIME."""
    first_tick = int(since * os.sysconf("SC_CLK_TCK")) - 1
    for member in _everyone():
        if member.pid == member.session and _job_of(member.pid) == job_id:
            fields = _read(member.pid, "stat").rpartition(b")")[2].split()
            if fields and int(fields[19]) >= first_tick:
                yield member.pid


def send(members: Iterable[Member], number: int) -> None:
    for member in members:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(member.pid, number)


def proportional_size(members: Iterable[Member]) -> int:
    """Memory in use, with pages that forked processes share counted once."""
    total = 0
    for member in members:
        lines = _read(member.pid, "smaps_rollup").splitlines()
        total += next((int(line.split()[1]) << 10 for line in lines if line.startswith(b"Pss:")), member.rss)
    return total


def _everyone() -> Iterable[Member]:
    for name in os.listdir("/proc"):
        if name.isdecimal() and (fields := _read(name, "stat").rpartition(b")")[2].split()) and fields[0] not in b"ZX":
            yield Member(int(name), int(fields[1]), int(fields[3]), int(fields[21]) * _PAGE)


def _job_of(pid: int) -> str:
    entries = _read(pid, "environ").split(b"\0")
    return next((os.fsdecode(entry[11:]) for entry in entries if entry.startswith(b"PILOTQ_JOB=")), "")


def _read(pid: int | str, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""
