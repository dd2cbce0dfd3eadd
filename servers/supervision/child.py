"""One supervised process, which can outlive the supervisor, and is restarted with back-off."""

import os
import resource
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .. import files
from .process import Process
from .state import SERVERS

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 5.0
_STEADY = 30.0  # A process that ran for this many seconds is restarted without delay.
_OPEN_FILES = 65536


class Child:
    def __init__(self, home: Path, name: str, adopted: Process | None) -> None:
        self.name = name
        self.process = adopted
        self.answers = self.has_hung = False
        self.failed_starts = 0
        self._home = home
        self._popen: subprocess.Popen[bytes] | None = None
        self._started = self._due = time.monotonic()
        self._delay = 0.0

    @property
    def due(self) -> bool:
        return self.process is None and time.monotonic() >= self._due

    @property
    def was_steady(self) -> bool:
        return time.monotonic() - self._started > _STEADY

    def start(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        folder: Path,
        record: Callable[[Process], None],
        umask: int = 0o077,
        keep_open: Sequence[int] = (),
    ) -> None:
        def before_exec() -> None:
            # The child records itself, so a supervisor that is killed just now leaves no unknown orphan.
            record(Process.of(os.getpid()))
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            if self.name in SERVERS:
                soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
                resource.setrlimit(resource.RLIMIT_NOFILE, (min(max(soft, _OPEN_FILES), hard), hard))

        log = files.open_log(self._home, self.name)
        try:
            self._popen = subprocess.Popen(
                argv,
                env=env,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=keep_open,
                umask=umask,
                start_new_session=True,
                preexec_fn=before_exec,
            )
        finally:
            os.close(log)
        self.process, self._started = Process.of(self._popen.pid), time.monotonic()

    def reap(self) -> int | None:
        """Returns the exit status once, after the process ends. An adopted one's is unknown, and counts as SIGKILL."""
        if self.process is None:
            return None
        status = self._popen.poll() if self._popen else None if self.process.exists else -signal.SIGKILL
        if status is not None:
            self.process = self._popen = None
        return status

    def back_off(self) -> None:
        now = time.monotonic()
        self._delay = 0.0 if self.was_steady else min(max(self._delay * 2, _FIRST_DELAY), _LONGEST_DELAY)
        self._started, self._due = now, now + self._delay
