"""Tells a server that hangs from one that waits for a slow disk."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from .process import Process

_PROBE_SECONDS = 5.0
_SILENT_PROBES = 6
_WORKING_SECONDS = 0.1  # A start that uses so much CPU time between two probes is getting on.
# This runs in a process of its own, as the supervisor must go on while the disk stalls.
_TIME_THE_DISK = """
import os, sys, time
began = time.monotonic()
with open(sys.argv[1], "wb", buffering=0) as file:
    file.write(b".")
    os.fdatasync(file.fileno())
sys.exit(time.monotonic() - began > 1)
"""


class HangDetector:
    """A server hangs if it is silent for several probes in a row, while its disk answers promptly."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._process: Process | None = None
        self._probed, self._silent, self._cpu_seconds = 0.0, 0, 0.0
        self._disk: subprocess.Popen[bytes] | None = None

    def hangs(self, process: Process, answers: Callable[[], bool], *, is_starting: bool) -> bool:
        """A server that is starting may be silent for any time, as long as it works."""
        if process != self._process:
            self._process, self._probed, self._silent, self._cpu_seconds = process, time.monotonic(), 0, 0.0
        if time.monotonic() - self._probed < _PROBE_SECONDS:
            return False
        self._probed, disk_was_slow = time.monotonic(), bool(self._disk and self._disk.poll() != 0)
        if self._disk and self._disk.returncode is not None:
            self._disk = None
        before, self._cpu_seconds = self._cpu_seconds, process.cpu_seconds
        if (is_starting and self._cpu_seconds - before >= _WORKING_SECONDS) or answers():
            self._silent = 0
            return False
        self._silent = 0 if disk_was_slow or _waits_for_a_disk(process) else self._silent + 1
        if not self._disk:
            command = [sys.executable, "-I", "-S", "-c", _TIME_THE_DISK, str(self._folder / "disk-probe")]
            self._disk = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        return self._silent >= _SILENT_PROBES


def _waits_for_a_disk(process: Process) -> bool:
    for path in Path(f"/proc/{process.pid}/task").glob("*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if path.read_text(errors="replace").rpartition(")")[2].split()[0] == "D":
                return True
    return False
