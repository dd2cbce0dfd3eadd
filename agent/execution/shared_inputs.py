"""Keeps one read-only copy of each large input that several jobs share, and links it into their folders."""

import contextlib
import itertools
import os
import shutil
import stat
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

LEAST_BYTES = 4 << 20
_UNUSED_SECONDS = 60.0
# gzip and its kin refuse a file that has a second link.
_COMPLAINTS = (b"ermission denied", b"other link", b"hard link", b"readonly database")

_Version = tuple[int, int, int]


@dataclass(eq=False)
class Copy:
    path: Path
    version: _Version | None = None  # This is None until the copy is whole.
    users: int = 0
    unused_since: float = 0.0
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def is_intact(self) -> bool:
        """Its owner can make it writable, and root need not."""
        with contextlib.suppress(OSError):
            return _version(self.path) == self.version
        return False


class SharedInputs:
    """Several threads may use it at once."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._numbers, self._lock = folder, itertools.count(), threading.Lock()
        self._current: dict[tuple[Path, _Version], Copy] = {}
        self._copies: set[Copy] = set()

    def link(self, source: Path, target: Path) -> Copy:
        """Call `release` with the result when the job is over."""
        key = source, _version(source)
        with self._lock:
            copy = self._current.get(key)
            if not copy or (copy.version and not copy.is_intact):
                copy = self._current[key] = Copy(self._folder / str(next(self._numbers)))
                self._copies.add(copy)
            copy.users += 1
        try:
            with copy.lock:
                if not copy.version:
                    self._folder.mkdir(exist_ok=True)
                    shutil.copy2(source, copy.path)
                    copy.path.chmod(stat.S_IMODE(copy.path.stat().st_mode) & ~0o222)
                    copy.version = _version(copy.path)
            os.link(copy.path, target)
        except OSError:
            self.release(copy)
            raise
        return copy

    def release(self, copy: Copy) -> None:
        with self._lock:
            copy.users, copy.unused_since = copy.users - 1, time.monotonic()

    def remove_unused(self, *, at_once: bool = False) -> None:
        with self._lock:
            since = time.monotonic() - (0 if at_once else _UNUSED_SECONDS)
            unused = {copy for copy in self._copies if not copy.users and copy.unused_since <= since}
            self._copies -= unused
            self._current = {key: copy for key, copy in self._current.items() if copy not in unused}
        for copy in unused:
            copy.path.unlink(missing_ok=True)


def has_complained(stderr: bytes) -> bool:
    """Says whether a job may have tried to change a shared input."""
    return any(complaint in stderr for complaint in _COMPLAINTS)


def _version(path: Path) -> _Version:
    found = path.stat()
    return found.st_size, found.st_mtime_ns, found.st_mode
