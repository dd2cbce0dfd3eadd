"""Kills the jobs of an agent that dies, and removes their folders.

The agent lists its jobs in shared memory, at no cost per job. A shell waits for the agent's end of a pipe to close,
and only then becomes this module.
"""

import mmap
import os
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time

from .execution import trees

_WAIT = 'trap "" TERM INT HUP USR1 USR2; read -r word; [ "$word" = done ] || exec "$@"'
_PID_BYTES = 4
_MOST_PROCESSES = 65536
_TABLE_BYTES = _MOST_PROCESSES * _PID_BYTES
# After the table: the job that is being started, and since when. It runs a moment before its pid is known.
_STARTING = struct.Struct("d1024s")


class Watchdog:
    def __init__(self, scratch: str) -> None:
        with tempfile.TemporaryFile() as file:
            # Not sparse: on a disk that fills later, writing to a hole would kill the agent with SIGBUS.
            file.write(bytes(_TABLE_BYTES + _STARTING.size))
            file.flush()
            self._shared = mmap.mmap(file.fileno(), 0)
            self._table = memoryview(self._shared)[:_TABLE_BYTES].cast("i")
            argv = ["/bin/sh", "-c", _WAIT, "pilotq-watchdog", sys.executable, "-P", "-m", __name__, str(file.fileno())]
            self._process = subprocess.Popen(
                [*argv, scratch], stdin=subprocess.PIPE, pass_fds=[file.fileno()], start_new_session=True
            )
        self._free: list[int] = []
        self._used = 0

    def expect(self, job_id: str) -> None:
        """Call this before starting a job's process, and with "" afterwards."""
        _STARTING.pack_into(self._shared, _TABLE_BYTES, time.clock_gettime(time.CLOCK_BOOTTIME), job_id.encode())

    def watch(self, leader: int) -> int:
        """Returns the slot to pass to `forget`."""
        if not self._free:
            self._free.append(self._used)
            self._used += 1
        self._table[slot := self._free.pop()] = leader
        return slot

    def forget(self, slot: int) -> None:
        self._table[slot] = 0
        self._free.append(slot)

    def close(self) -> None:
        """Returns once no job is left alive."""
        self._process.communicate(b"" if len(self._free) < self._used else b"done\n")


def _kill_all(table: int) -> None:
    leaders = dict.fromkeys(filter(None, memoryview(os.pread(table, _TABLE_BYTES, 0)).cast("i")))
    since, padded_id = _STARTING.unpack(os.pread(table, _STARTING.size, _TABLE_BYTES))
    if job_id := padded_id.rstrip(b"\0").decode():
        leaders |= dict.fromkeys(trees.sessions_begun(job_id, since))
    for _ in range(100):  # until nothing has forked meanwhile
        if not (members := [member for tree in trees.trees(leaders).values() for member in tree]):
            return
        trees.send(members, signal.SIGKILL)


if __name__ == "__main__":
    _kill_all(int(sys.argv[1]))
    shutil.rmtree(sys.argv[2], ignore_errors=True)
