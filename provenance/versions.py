"""Looks at files. A site runs this module by itself too, so it needs only the standard library of Python 3.9."""

from __future__ import annotations

import fnmatch
import glob
import hashlib
import os
import re
import stat
import time
from typing import Any, NamedTuple

SMALL_BYTES = 16 << 20  # A larger file is compared by its size and time.
GONE = -1
_SECOND = 1_000_000_000
_PASSED_OVER = (".git", "__pycache__", ".ipynb_checkpoints")
_OF_AN_EDITOR = re.compile(r"\..*\.sw[a-p]|.*~|\.?#.*|\.nfs[0-9a-f]+|\.DS_Store")


class Version(NamedTuple):
    """A file as it was at one moment. Times are in nanoseconds."""

    path: str
    size: int = GONE
    mtime: int = 0
    ctime: int = 0  # This is 0 if the file was so new that it could have changed again within the same tick.
    inode: int = 0
    sha256: str | None = None
    is_local: bool = False  # It was on its node's own disk.

    def is_untouched(self, status: os.stat_result) -> bool:
        return self[1:5] == (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)

    def has_content_of(self, other: Version) -> bool:
        if self.size != other.size:
            return False
        if self.sha256 and other.sha256:
            return self.sha256 == other.sha256
        # Some copies keep only whole seconds.
        is_rounded = not (self.mtime % _SECOND and other.mtime % _SECOND)
        return self.mtime == other.mtime or (is_rounded and self.mtime // _SECOND == other.mtime // _SECOND)


def file_status(path: str) -> os.stat_result | None:
    """Returns None unless the path leads to a regular file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def version_of(path: str, status: os.stat_result, *, with_digest: bool = True) -> Version:
    tick = _SECOND // 50 if status.st_ctime_ns % _SECOND else 2 * _SECOND
    ctime = 0 if 0 <= time.time_ns() - status.st_ctime_ns < tick else status.st_ctime_ns
    digest = _sha256(path) if with_digest and status.st_size <= SMALL_BYTES else None
    return Version(path, status.st_size, status.st_mtime_ns, ctime, status.st_ino, digest)


def present_version(path: str) -> Version:
    """A path that ends with a slash stands for the names in that folder."""
    if not path.endswith("/"):
        status = file_status(path)
        return version_of(path, status) if status else Version(path)
    try:
        names = sorted(
            name for name in os.listdir(path) if name not in _PASSED_OVER and not _OF_AN_EDITOR.fullmatch(name)
        )
    except OSError:
        return Version(path)
    return Version(path, len(names), sha256=hashlib.sha256(os.fsencode("/".join(names))).hexdigest())


def _sha256(path: str) -> str | None:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            digest = hashlib.sha256()
            while data := file.read(1 << 20):
                digest.update(data)
            return digest.hexdigest()
    except OSError:
        return None


def literal(pattern: str) -> str | None:
    """Returns the one path that a pattern stands for, unless it is a real glob."""
    path = pattern.replace("[*]", "*").replace("[?]", "?").replace("[[]", "[")
    return path if glob.escape(path) == pattern else None


def matches(pattern: str, *, whole_folders: bool) -> list[str]:
    """Returns the paths that a path or a glob stands for."""
    found = [pattern] if os.path.lexists(pattern) else glob.glob(pattern, recursive=True)
    paths: set[str] = set()
    for path in found:
        if not os.path.isdir(path):
            paths.add(path)
        elif whole_folders:
            paths.update(_files_below(path))
    return sorted(paths)


def _files_below(top: str) -> list[str]:
    paths: list[str] = []
    seen = set()
    for folder, folders, names in os.walk(top, followlinks=True):
        is_new = (real := os.path.realpath(folder)) not in seen  # Links may lead in a circle.
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and name not in _PASSED_OVER)
        paths += (os.path.join(folder, name) for name in names if is_new and not _OF_AN_EDITOR.fullmatch(name))
    return paths


def differences(recorded: list[list[Any]]) -> list[tuple[int, Version]]:
    """Takes versions. It returns the position of each whose file now has other content, and the present version."""
    found: list[tuple[int, Version]] = []
    present: dict[str, Version] = {}
    for position, old in enumerate(map(Version._make, recorded)):
        if old.path not in present:
            status = file_status(old.path)
            if status and old.is_untouched(status):
                continue
            present[old.path] = present_version(old.path)
        if not old.has_content_of(present[old.path]):
            found.append((position, present[old.path]))
    return found


def missing(paths: list[str]) -> list[str]:
    return [path for path in paths if not os.path.exists(path)]


def missing_read(reads: list[str], writes: list[str]) -> str | None:
    """Returns a declared path that is not there, which is likely a slip. A glob or an output may well be missing."""
    absent = missing(list(filter(None, map(literal, reads))))
    return next((path for path in absent if not any(_is_within(path, pattern) for pattern in writes)), None)


def _is_within(path: str, pattern: str) -> bool:
    is_its_folder = pattern.startswith(f"{glob.escape(path)}/")
    return is_its_folder or fnmatch.fnmatchcase(path, pattern) or fnmatch.fnmatchcase(path, f"{pattern}/*")


def all_matches(patterns: list[tuple[str, bool]]) -> list[list[str]]:
    return [list(filter(file_status, matches(one, whole_folders=whole))) for one, whole in patterns]


def without_match(patterns: list[str]) -> list[str]:
    return [one for one in patterns if not (os.path.lexists(one) or glob.glob(one, recursive=True))]
