"""Looks at files for all of an agent's runs, so that one that many share is read only once."""

import contextlib
import os
import threading
from collections import defaultdict

from ....provenance.versions import SMALL_BYTES, Version, file_status, version_of

_QUICK_BYTES = 64 << 10
_KEPT = 100_000


class Slow(Exception):
    """The work must be done again outside the agent's main loop."""


class Looks:
    def __init__(self) -> None:
        self._seen: dict[str, Version] = {}
        self._answering: set[str] = set()  # The file systems of these folders have answered.
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._own_devices = set()
        for folder in ("/", "/usr", "/tmp", "/var", "/opt", "/dev/shm"):
            with contextlib.suppress(OSError):
                self._own_devices.add(os.stat(folder).st_dev)
        self.logs: set[str] = set()  # These keep growing, so reading them for each run would take ever longer.

    def look(self, path: str, *, is_quick: bool) -> Version | None:
        """Returns None if there is no such file. With `is_quick`, it raises `Slow` rather than take long."""
        folder = path.rpartition("/")[0]
        if folder not in self._answering:
            self._reach(folder, is_quick)
        if not (status := file_status(path)):
            return None
        seen = self._seen.get(path)
        if seen and seen.is_untouched(status):
            return seen
        if path in self.logs or not _QUICK_BYTES < status.st_size <= SMALL_BYTES:
            return self._read(path, status)
        if is_quick:
            raise Slow
        with self._locks[path]:
            seen = self._seen.get(path)
            return seen if seen and seen.is_untouched(status) else self._read(path, status)

    def _reach(self, folder: str, is_quick: bool) -> None:
        """A mount that hangs must hold up only the runs that name it. A new folder beside a known one is trusted."""
        parent = folder.rpartition("/")[0]
        if is_quick and not (parent in self._answering and parent.count("/") > 1):
            raise Slow
        if not is_quick:
            os.path.isdir(folder + "/")
        if len(self._answering) > _KEPT:
            self._answering.clear()
        self._answering.update((folder, parent))

    def _read(self, path: str, status: os.stat_result) -> Version:
        version = version_of(path, status, with_digest=path not in self.logs)
        version = version._replace(is_local=status.st_dev in self._own_devices)
        if len(self._seen) > _KEPT:
            self._seen.clear()
            self._locks.clear()
        self._seen[path] = version
        return version
