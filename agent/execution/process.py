"""One child of the agent, with its output. It is a job's command, or an interpreter that runs many calls."""

import contextlib
import functools
import os
import signal
from collections.abc import Mapping

from ...model.output import Stream
from ...queues.consumer import Loop
from ..reporting.output_log import OutputLog
from ..run import Run

_READ_BYTES = 1 << 16
_MOST_READS = 32  # a pipe holds at most 1M, and one that is written without end must not keep the loop
# Python ignores the first two, and a batch script may have ignored the others.
_DEFAULT_SIGNALS = (
    *(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT),
    *(signal.SIGHUP, signal.SIGUSR1),
)


class Process:
    __slots__ = ("_log", "_loop", "_pipes", "exited", "kill_at", "pid", "run", "slot", "watched")

    def __init__(self, loop: Loop, log: OutputLog, run: Run) -> None:
        self._loop, self._log = loop, log
        self._pipes: dict[int, Stream] = {}
        self.run: Run | None = run
        self.pid = self.slot = 0
        self.watched = self.exited = False
        self.kill_at: float | None = None

    def spawn(self, program: str, argv: list[str], env: Mapping[bytes, bytes], files: Mapping[int, int]) -> None:
        """Starts it as the leader of a new session. What `files` doesn't redirect goes to the log."""
        actions = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in files.items()]
        theirs = []
        try:
            for stream in (Stream.STDOUT, Stream.STDERR):
                if stream not in files:
                    ours, other = os.pipe()
                    os.set_blocking(ours, False)
                    self._pipes[ours] = stream
                    theirs.append(other)
                    actions.append((os.POSIX_SPAWN_DUP2, other, stream))
            self.pid = os.posix_spawn(program, argv, env, file_actions=actions, setsid=True, setsigdef=_DEFAULT_SIGNALS)
        except BaseException:
            self.close()
            raise
        finally:
            for descriptor in theirs:
                os.close(descriptor)

    def watch(self) -> None:
        """Reads output as it comes. A very short job is over before this is worth its cost."""
        self.watched = True
        for descriptor in self._pipes:
            self._loop.add_handler(descriptor, functools.partial(self._read, 1), Loop.READ)

    def drain(self) -> bool:
        """Takes all output that is there. Returns whether any process could still write more."""
        for descriptor in list(self._pipes):
            self._read(_MOST_READS, descriptor)
        return bool(self._pipes)

    def signal_group(self, number: int) -> None:
        """Only before the leader is reaped: after that its id may be another's."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def close(self) -> None:
        for descriptor in list(self._pipes):
            self._close(descriptor)

    def _read(self, times: int, descriptor: int, _events: int = 0) -> None:
        for _ in range(times if descriptor in self._pipes else 0):
            try:
                data = os.read(descriptor, _READ_BYTES)
            except BlockingIOError:
                return
            if not data:
                self._close(descriptor)
                return
            if self.run:
                self._log.output(self.run, self._pipes[descriptor], data)

    def _close(self, descriptor: int) -> None:
        if self.watched:
            self._loop.remove_handler(descriptor)
        del self._pipes[descriptor]
        os.close(descriptor)
