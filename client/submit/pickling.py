"""Pickles Python calls for the ledger, and unpickles the exceptions that they raise."""

import base64
import hashlib
import pickle
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from ...config.errors import PilotqError

_MOST_IN_LEDGER = 16 * 1024


class Part(NamedTuple):
    """A pickled function or argument list, as base64 text or as the name of a file that is staged as an input."""

    text: str
    path: str | None = None


class Packed:
    """A function that was pickled once for many calls."""

    def __init__(self, part: Part) -> None:
        self.part = part

    def __call__(self, *_: Any) -> Any:
        raise TypeError("a packed function is called by an agent")


class Packer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def pack(self, value: Any) -> Part:
        data = cloudpickle.dumps(value)
        if len(data) <= _MOST_IN_LEDGER:
            return Part(base64.b64encode(data).decode())
        path = self._folder / hashlib.sha256(data).hexdigest()
        if not path.exists():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (partial := path.with_suffix(f".{id(data)}")).write_bytes(data)
            partial.replace(path)
        return Part(path.name, str(path))

    def function(self, function: Callable[..., Any]) -> Part:
        return function.part if isinstance(function, Packed) else self.pack(function)

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


class RemoteTraceback(Exception):
    """The remote traceback of an exception that a call raised. It is set as that exception's `__cause__`."""


def unpack_exception(data: bytes) -> BaseException:
    pickled, text = pickle.loads(data)
    try:
        error: BaseException = pickle.loads(pickled)
    except Exception:
        error = PilotqError(f"the call raised an exception that can't be unpickled: {text.splitlines()[-1]}")
    error.__cause__ = RemoteTraceback(f"\n{text}")
    return error
