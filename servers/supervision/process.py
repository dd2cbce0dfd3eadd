"""Identifies this host, and checks whether a recorded process is still running."""

import contextlib
import functools
import os
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

_EXITING = 0x4 | 0x400  # These are the kernel's task flags PF_EXITING and PF_SIGNALED.


class Host(NamedTuple):
    name: str
    boot: str
    namespaces: str  # Pids and loopback addresses are valid only within these Linux namespaces.

    @property
    def is_this_boot(self) -> bool:
        """Checks whether its pids are valid here. It ignores the name, which a laptop changes between networks."""
        return self[1:] == this_host()[1:]

    @property
    def is_other(self) -> bool:
        """Checks whether it is another host, rather than this one now or before a reboot."""
        here = this_host()
        return not self.is_this_boot and (self.name != here.name or self.boot == here.boot)


@functools.cache
def this_host() -> Host:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return Host(os.uname().nodename, boot, " ".join(os.readlink(f"/proc/self/ns/{kind}") for kind in ("pid", "net")))


class Process(NamedTuple):
    """A process's pid and start time. A pid may be reused, but the pair is unique within one boot."""

    pid: int
    started: int

    @classmethod
    def of(cls, pid: int) -> "Process":
        fields = _stat(pid)
        return cls(pid, int(fields[19]) if fields else -1)

    @property
    def exists(self) -> bool:
        """Checks whether it may still hold files and ports. A zombie does until its last thread has ended."""
        fields = _stat(self.pid)
        return bool(fields) and int(fields[19]) == self.started and (fields[0] not in "ZX" or int(fields[17]) > 1)

    @property
    def alive(self) -> bool:
        """Checks whether it exists and has not been killed. A large process takes a while to exit after a kill."""
        fields = _stat(self.pid)
        if not fields or int(fields[19]) != self.started or fields[0] in "ZX":
            return False
        return not (int(fields[6]) & _EXITING or int(fields[28]) >> (signal.SIGKILL - 1) & 1)

    @property
    def cpu_seconds(self) -> float:
        return sum(map(int, _stat(self.pid)[11:15])) / os.sysconf("SC_CLK_TCK")

    def send(self, number: int) -> None:
        if self.exists:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


def _stat(pid: int) -> list[str]:
    """Returns the fields of proc_pid_stat(5), from the third on."""
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return []


def own_process_id() -> str:
    pid, started = Process.of(os.getpid())
    return f"{_process_namespace()} {pid} {started}"


def has_died(scheduler: Mapping[str, str]) -> bool:
    """Checks whether the scheduler's process has died. Returns False if that can't be seen from here."""
    namespace, *process = scheduler.get("process", "").rsplit(" ", 2)
    return namespace == _process_namespace() and not Process(*map(int, process)).alive


def _process_namespace() -> str:
    """Identifies which processes are visible here. It includes the user, as /proc may hide other users' processes."""
    host = this_host()
    return f"{host.boot} {host.namespaces} {os.getuid()}"
