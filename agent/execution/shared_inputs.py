"""Keeps one read-only copy of each large input that several jobs share, and links it into their folders."""

import contextlib
import filecmp
import itertools
import os
import shutil
import stat
import threading
import time
from pathlib import Path
from typing import NamedTuple

LEAST_BYTES = 4 << 20
_UNUSED_SECONDS = 60.0
# gzip and its kin refuse a file that has a second link.
_COMPLAINTS = (b"ermission denied", b"other link", b"hard link", b"readonly database")


class _Version(NamedTuple):
    size: int
    mtime: int
    mode: int
    inode: int
    ctime: int

    @classmethod
    def of(cls, path: Path) -> "_Version":
        found = path.stat()
        return cls(found.st_size, found.st_mtime_ns, found.st_mode, found.st_ino, found.st_ctime_ns)


class Copy:
    """Its owner can make it writable, and root need not. So it is checked whenever a job takes it or leaves it."""

    def __init__(self, source: Path, path: Path) -> None:
        self.path, self.users, self.unused_since, self.is_spoiled = path, 0, 0.0, False
        self._source, self._lock = source, threading.Lock()
        self._version: _Version | None = None  # This is None until the copy is whole.

    @property
    def mode(self) -> int | None:
        return self._version and self._version.mode

    def link(self, target: Path) -> None:
        with self._lock:
            if not self._version:
                self.path.parent.mkdir(exist_ok=True)
                shutil.copy2(self._source, self.path)
                self.path.chmod(stat.S_IMODE(self.path.stat().st_mode) & ~0o222)
            elif not self._check():
                raise OSError("the shared copy has been changed")
            os.link(self.path, target)
            self._version = _Version.of(self.path)

    def unlink(self, target: Path) -> bool:
        """Returns whether the copy is still as it was made."""
        with self._lock, contextlib.suppress(OSError):
            if self._check() and not target.is_symlink() and target.samefile(self.path):
                target.unlink()
                self._version = _Version.of(self.path)
        return not self.is_spoiled

    def _check(self) -> bool:
        """No program can set the ctime back. But that also changes when a job renames or removes its link."""
        assert self._version
        try:
            if not self.is_spoiled and (now := _Version.of(self.path)) != self._version:
                filecmp.clear_cache()
                is_same = now[:-1] == self._version[:-1] and filecmp.cmp(self._source, self.path, shallow=False)
                self._version, self.is_spoiled = now, not is_same
        except OSError:
            self.is_spoiled = True
        return not self.is_spoiled


class SharedInputs:
    """Several threads may use it at once."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._numbers, self._lock = folder, itertools.count(), threading.Lock()
        self._current: dict[tuple[Path, _Version], Copy] = {}
        self._copies: set[Copy] = set()

    def take(self, source: Path) -> Copy:
        """Call `release` with the result when the job is over."""
        key = source, _Version.of(source)
        with self._lock:
            copy = self._current.get(key)
            if not copy or copy.is_spoiled:
                copy = self._current[key] = Copy(source, self._folder / str(next(self._numbers)))
                self._copies.add(copy)
            copy.users += 1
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
