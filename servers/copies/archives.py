"""Writes and reads compressed tar files, so that neither leaves anything half done."""

import contextlib
import gzip
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ...config.errors import BadInput
from ...remote.runner import make_folders, replacing

if TYPE_CHECKING or sys.version_info >= (3, 11, 4):
    import tarfile
else:  # Debian 12's Python is older, and can't keep what it extracts inside a folder.
    from backports import tarfile


@contextlib.contextmanager
def writing(path: Path, mark: str) -> Iterator[tarfile.TarFile]:
    """The file appears when it is whole, and only its owner can read it. It replaces only one of its own kind."""
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise BadInput(f"{path} can't be written; name a file in a folder that exists and that you may write to")
    if path.exists() and _first_name(path) != mark:
        raise BadInput(f"{path} is another kind of file, and would be overwritten; name a new file")
    with replacing(path) as file:
        with tarfile.open(fileobj=file, mode="w:gz", compresslevel=3) as archive:
            yield archive
        file.flush()
        os.fsync(file.fileno())


def _first_name(path: Path) -> str | None:
    if path.is_file():
        with contextlib.suppress(tarfile.TarError, EOFError, zlib.error), tarfile.open(path, "r:gz") as archive:
            return first.name if (first := archive.next()) else None
    return None


@contextlib.contextmanager
def extracted(path: Path, beside: Path, mark: str, made_by: str) -> Iterator[Path]:
    """Yields a new folder with the contents, which the caller may move. The first entry must be named `mark`."""
    if not path.is_file():
        raise BadInput(f"{path} does not exist; name a file that `{made_by}` wrote")
    make_folders(beside.parent)
    folder = Path(tempfile.mkdtemp(prefix=f".{beside.name}.", dir=beside.parent))
    try:
        try:
            with gzip.open(path) as file, tarfile.open(fileobj=file, mode="r|") as archive:
                if not (first := archive.next()) or first.name != mark:
                    raise BadInput(f"{path} is not a file that `{made_by}` wrote")
                archive.extractall(folder, filter="data")
                while file.read(1 << 20):  # The checksum is at the very end.
                    pass
        except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise BadInput(f"{path} is damaged, or is not a file that `{made_by}` wrote: {error}") from None
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
