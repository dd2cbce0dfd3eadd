"""Keeps a module's second import from emptying the files that the first has made, and the script has filled since."""

import builtins
import contextlib
import fcntl
import functools
import io
import os
import tempfile
import threading
from collections.abc import Iterator
from typing import IO, Any


class WrittenFiles:
    def __init__(self) -> None:
        self._thread = threading.local()

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """What the import writes to such a file goes nowhere. If it keeps the file open, later writes are appended."""
        if getattr(self._thread, "opened", None) is not None:
            yield
            return
        opened = self._thread.opened = list[tuple[IO[Any], str]]()
        real = builtins.open
        builtins.open = io.open = functools.wraps(real)(functools.partial(self._open, real))
        try:
            yield
        finally:
            builtins.open = io.open = real
            self._thread.opened = None
            for file, path in (one for one in opened if not one[0].closed):
                file.flush()
                access = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE
                os.dup2(descriptor := os.open(path, access | os.O_APPEND), file.fileno(), inheritable=False)
                os.close(descriptor)

    def _open(self, real: Any, file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        opened = getattr(self._thread, "opened", None)
        if (
            opened is None
            or "w" not in mode
            or isinstance(file, int)
            or options.get("opener")
            or not os.path.isfile(file)
        ):
            return real(file, mode, *arguments, **options)
        stand_in = real(file, mode, *arguments, **options | {"opener": _nameless})
        opened.append((stand_in, os.path.abspath(file)))
        return stand_in


def _nameless(_path: str, _flags: int) -> int:
    descriptor, path = tempfile.mkstemp()
    os.unlink(path)
    return descriptor
