"""Runs commands, and reads and writes files, on a site."""

import contextlib
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from ..config.login import user_name
from ..config.site import Site
from .errors import SiteError, write_error
from .outcome import Outcome
from .process import execute


class Runner(ABC):
    """Every method raises SiteError if the site can't be reached, or doesn't answer in `command_timeout`."""

    def __init__(self, site: Site) -> None:
        self.site = site

    @abstractmethod
    def run(
        self,
        argv: Sequence[str],
        stdin: bytes | None = None,
        timeout: float | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Outcome:
        """Runs a command. A command that fails returns its outcome, and raises no error.

        `env` applies on this machine. Over ssh, a command gets the environment of a login there.
        """

    @abstractmethod
    def user(self) -> str:
        """Returns the user's name on the site."""

    @abstractmethod
    def path(self, path: str) -> str:
        """Returns the absolute form of a path on the site."""

    @abstractmethod
    def write(self, path: str, data: bytes, mode: int = 0o600) -> None:
        """Replaces a file atomically. It creates any missing folders, which only the owner may use."""

    @abstractmethod
    def read(self, path: str, offset: int = 0, size: int = -1) -> bytes:
        """Returns part of a file, or raises FileNotFoundError. A negative offset counts from the end."""

    @abstractmethod
    def remove(self, *paths: str) -> None:
        """Deletes the files, and ignores any that don't exist."""

    @abstractmethod
    def call(self, purpose: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a function on the site. Its module may need only the standard library, and its values must be JSON.

        `purpose` completes "could not ...".
        """


class LocalRunner(Runner):
    def run(
        self,
        argv: Sequence[str],
        stdin: bytes | None = None,
        timeout: float | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Outcome:
        status, stdout, stderr = execute(
            argv, stdin, timeout or self.site.command_timeout, cwd=cwd and self.path(cwd), env=env
        )
        return Outcome(status, stdout.decode(errors="replace"), stderr.decode(errors="replace"))

    def user(self) -> str:
        return user_name()

    def path(self, path: str) -> str:
        return os.path.abspath(os.path.expanduser(path))

    def write(self, path: str, data: bytes, mode: int = 0o600) -> None:
        target = Path(self.path(path))
        try:
            make_folders(target.parent)
            with replacing(target) as file:
                os.fchmod(file.fileno(), mode)
                file.write(data)
        except OSError as error:
            raise write_error(path, error) from None

    def read(self, path: str, offset: int = 0, size: int = -1) -> bytes:
        try:
            with open(self.path(path), "rb") as file:
                file.seek(offset if offset >= 0 else max(os.fstat(file.fileno()).st_size + offset, 0))
                return file.read(size)
        except FileNotFoundError:
            raise
        except OSError as error:
            raise SiteError(f"could not read {path}: {error.strerror}") from None

    def remove(self, *paths: str) -> None:
        for path in paths:
            try:
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    os.unlink(self.path(path))
            except OSError as error:
                raise SiteError(f"could not remove {path}: {error.strerror}") from None

    def call(self, purpose: str, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except OSError as error:
            raise SiteError(f"could not {purpose}: {error.strerror}") from None


def make_folders(folder: Path) -> None:
    """Unlike `Path.mkdir`, this makes the missing parents private too."""
    for one in reversed([folder, *folder.parents]):
        if not one.is_dir():
            one.mkdir(0o700, exist_ok=True)


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """Yields a temporary file, which atomically replaces the target once it has been written."""
    descriptor, partial = tempfile.mkstemp(prefix=".part-", dir=target.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
        os.replace(partial, target)
    except BaseException:
        os.unlink(partial)
        raise
