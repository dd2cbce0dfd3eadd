"""Cuts pickles into pieces. A large piece is a file named after its content, so calls that share it store it once."""

import base64
import hashlib
import os
import shutil
import threading
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..calls.files import IN_USE
from ..calls.pickling import FILE_MARK
from ..calls.script import raw_bytes
from ..config.errors import PilotqError
from ..remote.runner import make_folders, replacing

_MOST_IN_LEDGER = 16 * 1024
_OWN_PIECE = 192 * 1024  # A pickler writes this much at once only for a single array, string or bytes object.
_MOST_FILES = 32
_KEPT_SECONDS = 10.0


class Pieces:
    """The file that a pickler writes to."""

    def __init__(self) -> None:
        self._pieces: list[list[Any]] = [[]]
        self._size = 0

    def write(self, data: Any) -> None:
        data = data if type(data) is bytes else raw_bytes(data)
        self._size += len(data)
        if len(data) < _OWN_PIECE:
            self._pieces[-1].append(data)
        else:
            self._pieces += [[data], []]

    def cut(self) -> None:
        """Marks the end of an argument, as other calls may have the same bytes from here on."""
        self._pieces.append([])

    def stored(self, files: "CallFiles") -> str:
        """Returns the text that stands for the pickle."""
        if self._size <= _MOST_IN_LEDGER:
            return base64.b64encode(b"".join(data for piece in self._pieces for data in piece)).decode()
        merged: list[list[Any]] = []
        was_large = True
        for piece in filter(None, self._pieces):
            is_large = sum(map(len, piece)) > _MOST_IN_LEDGER
            if (is_large or was_large) and len(merged) < _MOST_FILES:
                merged.append([])
            merged[-1] += piece
            was_large = is_large
        return " ".join(
            FILE_MARK + files.store(piece)
            if sum(map(len, piece)) > _MOST_IN_LEDGER
            else base64.b64encode(b"".join(piece)).decode()
            for piece in merged
        )


def file_names(text: str) -> list[str]:
    return [piece[1:] for piece in text.split() if piece[0] == FILE_MARK] if FILE_MARK in text else []


class CallFiles:
    """A batch's folder of pieces. The scheduler removes it when all the batch's calls are done."""

    def __init__(self, folder: Path, *, durable: bool) -> None:
        self.folder, self._durable = folder, durable
        self._lock = threading.Lock()
        self._users = Counter[str]()
        self._unused_since: dict[str, float] = {}

    def store(self, piece: list[Any]) -> str:
        digest = hashlib.sha256()
        for data in piece:
            digest.update(data)
        with self._lock:
            self._unused_since.pop(name := digest.hexdigest(), None)
        try:
            self.note_use()
            if not (self.folder / name).exists():
                with replacing(self.folder / name) as file:
                    file.writelines(piece)
                    file.flush()
                    if self._durable:
                        os.fdatasync(file.fileno())
        except OSError as error:
            raise PilotqError(f"a large argument could not be stored in {self.folder}: {error.strerror}") from None
        return name

    def note_use(self) -> None:
        make_folders(self.folder)
        (self.folder / IN_USE).touch()

    def are_present(self, names: Iterable[str]) -> bool:
        """Says whether files that were stored earlier can be used again, and keeps them if so."""
        with self._lock:
            for name in (names := list(names)):
                self._unused_since.pop(name, None)
        if names:
            self.note_use()
        return all((self.folder / name).exists() for name in names)

    def hold(self, names: Iterable[str]) -> None:
        with self._lock:
            self._users.update(names)

    def release(self, names: Iterable[str]) -> None:
        """A file is kept a little longer, as the next call may have the same argument."""
        with self._lock:
            for name in names:
                self._users[name] -= 1
                if not self._users[name]:
                    del self._users[name]
                    self._unused_since[name] = time.monotonic()

    def remove_unused(self) -> None:
        """A durable batch's files are left alone, as the calls of an earlier run may need them."""
        with self._lock:
            for name, since in list(self._unused_since.items()):
                if time.monotonic() - since > _KEPT_SECONDS:
                    del self._unused_since[name]
                    if not (self._durable or name in self._users):
                        (self.folder / name).unlink(missing_ok=True)

    def remove_all(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
