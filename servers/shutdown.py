"""Stops the processes that run from a home, on this host or another."""

import contextlib
import signal
import time
from pathlib import Path

from . import files, other_host
from .supervision import stopping
from .supervision.state import SILENCE, State, Watch, current_state, numbers, read_state, request_path


def shut_down(home: Path) -> bool:
    state = current_state(home)
    if state is None:
        return False
    was_running = _stop_there(home, state) if state.host.is_other else _stop_here(home, state)
    # This stops whatever a killed, frozen or replaced supervisor of this host has left behind.
    for left in filter(None, (read_state(home, number) for number in numbers(home))):
        if left.number <= state.number and left.host.is_this_boot:
            was_running |= bool(left.living())
            stopping.end([left.supervisor], signal.SIGKILL, SILENCE)
            stopping.stop(left.children, force=left.number < state.number)
            left.phase, left.children = "stopped", {}
            with contextlib.suppress(OSError):
                left.write(home)
    if not state.host.is_other and numbers(home)[-1:] == [state.number] and state.phase != "stopped":
        request_path(home).unlink(missing_ok=True)
    return was_running


def _stop_here(home: Path, state: State) -> bool:
    if "supervisor" not in state.living():
        return False
    heartbeat = Watch(home, "heartbeat")
    state.supervisor.send(signal.SIGTERM)
    state.supervisor.send(signal.SIGCONT)
    while state.supervisor.exists and heartbeat.still_for() < SILENCE:
        time.sleep(0.02)
    return True


def _stop_there(home: Path, state: State) -> bool:
    if state.phase == "stopped":
        return False
    heartbeat = Watch(home, "heartbeat")
    files.stamp(files.servers_folder(home) / "stop", str(state.number))
    while heartbeat.still_for() < SILENCE:
        now = read_state(home, state.number)
        if now is None or now.phase == "stopped":
            return True
        time.sleep(0.1)
    other_host.check_gone(home, state)
    return False
