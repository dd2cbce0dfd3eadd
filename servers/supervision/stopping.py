"""Ends recorded processes, and waits until they are gone."""

import contextlib
import signal
import time
from collections.abc import Callable, Collection, Mapping

import psutil

from .process import Process
from .state import SERVERS

_SCHEDULER_TIMEOUT = 60.0
_SERVER_TIMEOUT = 30.0


def stop(children: Mapping[str, Process], meanwhile: Callable[[], None] = lambda: None, *, force: bool = False) -> None:
    """Stops the scheduler first, as it needs the servers until it exits. The scheduler deals with its own blocks."""
    number = signal.SIGKILL if force else signal.SIGTERM
    if "scheduler" in children:
        end([children["scheduler"]], number, _SCHEDULER_TIMEOUT, meanwhile)
    servers = [children[name] for name in SERVERS if name in children]
    helpers = [helper for server in servers for helper in _descendants(server)]
    end(servers, number, _SERVER_TIMEOUT, meanwhile)
    end(helpers, signal.SIGKILL, _SERVER_TIMEOUT, meanwhile)


def end(
    processes: Collection[Process], number: int, patience: float, meanwhile: Callable[[], None] = lambda: None
) -> None:
    for sent in (number, signal.SIGKILL):
        for process in processes:
            process.send(sent)
            process.send(signal.SIGCONT)
        deadline = time.monotonic() + patience
        while any(process.exists for process in processes) and time.monotonic() < deadline:
            meanwhile()
            time.sleep(0.02)


def _descendants(process: Process) -> list[Process]:
    """Returns all descendants. Erlang's helpers start their own sessions, so a signal to the group misses them."""
    with contextlib.suppress(psutil.Error):
        if process.exists:
            return [Process.of(child.pid) for child in psutil.Process(process.pid).children(recursive=True)]
    return []
