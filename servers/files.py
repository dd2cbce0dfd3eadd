"""Locates and writes the files in pilotq's home folder, so that neither a crash nor another host sees a partial one."""

import contextlib
import errno
import fcntl
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from ..config.contact import CONTACT_FILE
from ..config.errors import DiskFull

_LEAST_ROOM = 2 << 20
LOG_BYTES = 10 << 20
# Erlang follows the cause of a failure with pages of indented process details.
_NOISE = re.compile(r"^\s*$|<\d+\.\d+\.\d+>( {3,}(?!- )|\s*$)")


def contact_path(home: Path) -> Path:
    """Returns the path of the contact file for clients on the servers' own host, and for the scheduler."""
    return home / CONTACT_FILE


def nodes_contact_path(home: Path) -> Path:
    """Returns the path of the contact file for other hosts and compute nodes."""
    return home / "nodes.json"


def servers_folder(home: Path) -> Path:
    return home / "servers"


def log_path(home: Path, name: str) -> Path:
    return home / "logs" / f"{name}.log"


def make_home(home: Path) -> None:
    home.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for folder in (home, servers_folder(home), home / "logs"):
        folder.mkdir(mode=0o700, exist_ok=True)
        folder.chmod(0o700)


def read(path: Path) -> str:
    """Returns the file's text, or an empty string if there is no such file."""
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        if error.errno == errno.ESTALE:  # Another NFS client has just replaced the file.
            return path.read_text(encoding="utf-8", errors="replace")
        raise


def write(path: Path, text: str, *, exclusive: bool = False) -> None:
    """Writes a private file atomically. An unchanged one is left alone, so a restart needs no free disk space."""
    if not exclusive and read(path) == text:
        return
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        # If two hosts link the same name, exactly one succeeds, even where locks don't span hosts.
        (os.link if exclusive else os.replace)(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def stamp(path: Path, text: str | None = None) -> None:
    """Overwrites a small file in place, which works on a full disk and is visible at once over NFS."""
    with contextlib.suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        file.write((text or os.urandom(8).hex()).ljust(16))


def check_room(home: Path) -> None:
    """Raises `DiskFull` if there is too little room for the servers. Only writing shows that a quota is used up."""
    folder = next(folder for folder in (servers_folder(home), home, *home.parents) if folder.is_dir())
    probe = folder / f".room.{os.urandom(6).hex()}"
    try:
        with open(probe, "xb") as file:
            file.write(os.urandom(_LEAST_ROOM))  # A file system may compress zeros to nothing.
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFull(
                f"there is no room in {home}: {error.strerror}. Free at least 50M there, or set $PILOTQ_HOME to "
                "another disk and move that folder into it. All accepted jobs are kept"
            ) from None
    finally:
        with contextlib.suppress(OSError):
            probe.unlink()


def lock(path: Path) -> int | None:
    """Returns a descriptor that holds the lock while any process has it open, or None if the lock is taken."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    except OSError:
        pass  # Some cluster file systems have no locks. There, `fence` protects the data.
    return descriptor


def fence(folder: Path, progress: Callable[[], None]) -> None:
    """Replaces a folder with a copy, so that a process still using it on another host can't touch the data."""

    def copy(source: str, target: str) -> None:
        with open(source, "rb") as original, open(target, "wb") as duplicate:
            while chunk := original.read(8 << 20):
                duplicate.write(chunk)
                duplicate.flush()
                os.fsync(duplicate.fileno())
                progress()

    finish_fence(folder)
    if folder.exists():
        fresh, old = folder.with_suffix(".copy"), folder.with_suffix(f".old-{os.urandom(4).hex()}")
        shutil.rmtree(fresh, ignore_errors=True)
        shutil.copytree(folder, fresh, copy_function=copy)
        folder.rename(old)
        fresh.rename(folder)
        shutil.rmtree(old, ignore_errors=True)


def finish_fence(folder: Path) -> None:
    """Finishes a `fence` that was interrupted between its two renames."""
    if not folder.exists() and (fresh := folder.with_suffix(".copy")).exists():
        fresh.rename(folder)


def open_log(home: Path, name: str) -> int:
    return os.open(log_path(home, name), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)


def trim_log(path: Path) -> None:
    """Limits a log's size by moving its end to NAME.1 and emptying it. Its writer appends, and so is not affected."""
    with contextlib.suppress(FileNotFoundError):
        if path.stat().st_size > LOG_BYTES:
            with path.open("rb+") as log:
                log.seek(-LOG_BYTES, os.SEEK_END)
                kept = log.read()
                log.truncate(0)
            path.with_name(path.name + ".1").write_bytes(kept)


def last_lines(path: Path, count: int = 15) -> str:
    """Returns the end of a log, for an error message."""
    try:
        with path.open("rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - 16384, 0))
            text = log.read().decode(errors="replace")
    except OSError:
        text = ""
    lines = [line[:300] for line in text.splitlines() if not _NOISE.search(line)]
    return "\n".join([f"The end of {path}:", *(f"  {line}" for line in lines[-count:])])
