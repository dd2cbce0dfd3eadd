"""Detects that a scheduler on this host has died, so that nobody has to wait for its lease to end."""

import os
from collections.abc import Mapping

from .supervision.process import Process, this_host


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
