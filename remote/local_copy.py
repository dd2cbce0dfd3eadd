"""Copies files on this machine, as rsync does for a remote site, so that a shared file system needs no program."""

import filecmp
import os
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path

from .errors import MissingFile, write_error
from .runner import replacing


def copy(names: Sequence[str], source: str, target: str, by_content: bool) -> None:
    """Copies the named files and folders, following links. A folder's contents are copied only if they are named.

    A file that is unchanged is left alone. Without `by_content`, only sizes and times are compared.
    """
    for name in (name for name in names if name != "."):
        original, duplicate = Path(source, name), Path(target, name)
        try:
            details = original.stat()
            for folder in reversed([*([Path(name)] if original.is_dir() else []), *Path(name).parents[:-1]]):
                _make_folder(Path(source, folder), Path(target, folder))
            if stat.S_ISREG(details.st_mode):
                _copy_file(original, duplicate, details, by_content)
        except OSError as error:
            if not os.access(original, os.R_OK):
                raise MissingFile(f"could not read {original}: {error.strerror}") from None
            raise write_error(str(duplicate), error) from None


def _make_folder(original: Path, duplicate: Path) -> None:
    if not duplicate.is_dir():
        duplicate.unlink(missing_ok=True)
        duplicate.mkdir()
        duplicate.chmod(stat.S_IMODE(original.stat().st_mode) | stat.S_IRWXU)


def _copy_file(original: Path, duplicate: Path, details: os.stat_result, by_content: bool) -> None:
    times = (details.st_atime_ns, details.st_mtime_ns)
    if duplicate.is_dir():
        shutil.rmtree(duplicate)
    if duplicate.exists() and _is_same(original, duplicate, details, by_content):
        found = duplicate.stat()
        # An agent would take a copy that has been touched for a new one.
        if (found.st_mode, found.st_mtime_ns) != (details.st_mode, details.st_mtime_ns):
            duplicate.chmod(stat.S_IMODE(details.st_mode))
            os.utime(duplicate, ns=times)
        return
    with original.open("rb") as reading, replacing(duplicate) as writing:
        shutil.copyfileobj(reading, writing, 1 << 20)
        writing.flush()
        os.fchmod(writing.fileno(), stat.S_IMODE(details.st_mode))
        os.utime(writing.fileno(), ns=times)


def _is_same(original: Path, duplicate: Path, details: os.stat_result, by_content: bool) -> bool:
    if by_content:
        filecmp.clear_cache()  # Its cache trusts sizes and times, so it could hide a change of content.
        return filecmp.cmp(original, duplicate, shallow=False)
    found = duplicate.stat()
    return (found.st_size, int(found.st_mtime)) == (details.st_size, int(details.st_mtime))
