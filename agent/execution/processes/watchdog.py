"""The agent's handle on its watchdog. `spawner.py` says what that process does."""

import contextlib
import os
import socket
import sys

from ....config.errors import PilotqError
from ....queues.consumer import Loop
from . import spawner


class SpawnerDied(PilotqError):
    """The agent ends as if it had been killed itself, because it can no longer tell how its jobs end."""

    def __init__(self) -> None:
        super().__init__("a process that starts the agent's jobs was killed")


class Watchdog:
    def __init__(self, loop: Loop, scratch: str, *, new_session: bool) -> None:
        self.scratch = scratch
        with contextlib.suppress(OSError):  # The jobs that need the folder will say what is wrong with it.
            os.makedirs(scratch, 0o700)
        spawner.adopt_orphans()  # If the watchdog is killed, the agent can still find the jobs.
        self._channel, theirs = socket.socketpair()
        with theirs:
            os.posix_spawn(
                sys.executable,
                [sys.executable, "-I", "-S", spawner.__file__, "pilotq-watchdog", scratch],
                os.environ,
                file_actions=[
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), spawner.CHANNEL),
                ],
                setsigmask=spawner.STOP_SIGNALS,
                # It must outlive a signal that kills the agent's process group.
                **({"setsid": True} if new_session else {"setpgroup": 0}),
            )
        loop.add_handler(self._channel.fileno(), self._died, Loop.READ)

    def fork_spawner(self, channel: int, stdout: int, stderr: int) -> None:
        try:
            socket.send_fds(self._channel, [b"."], [channel, stdout, stderr])
        except ConnectionError:
            raise SpawnerDied from None

    def close(self) -> None:
        """Returns once no job is left alive."""
        spawner.kill_descendants()

    def _died(self, *_: object) -> None:
        raise SpawnerDied
