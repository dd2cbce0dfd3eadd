"""Runs the calls of one Executor, one at a time."""

import base64
import functools
import io
import marshal
import os
import pickle
import sys
import traceback
from types import FunctionType
from typing import Any

from ...calls.importer import Importer
from ...calls.pickling import FILE_MARK, ScriptUnpickler
from ...calls.protocol import DESCRIPTOR, REPLY, SIZE, Request, Status
from ...calls.script import Script
from ...calls.values import dump_failure, dump_value
from ...model.output import Stream
from ...remote.output_log import LogReader, read_local
from .meter import Meter
from .state import ProcessState


class _Interpreter:
    def __init__(self, setup: dict[str, Any]) -> None:
        self._setup, self._importer, self._state = setup, Importer(), ProcessState()
        self._own_paths, self._paths = list(sys.path), list[str]()
        self._script = sys.modules["__main__"] = Script("__main__")
        self._definitions: dict[str, Any] | None = None
        self._last_function: tuple[str, Any] = ("", None)
        self._is_initialized = not setup.get("initializer")

    def call(self, request: Request) -> tuple[Status, bytes, str]:
        """Returns the status, the pickled result or exception, and the exception in one line."""
        self._state.set_variables(request.variables)
        self._definitions = request.definitions or self._definitions
        if request.modules:
            self._use_modules(request.modules)
        read, status = functools.partial(_read, request.files), Status.RAISED
        try:
            if self._setup["version"] != (here := "{}.{}".format(*sys.version_info)):
                made = self._setup["version"]
                raise RuntimeError(f"the call was made with Python {made}, and this site's `python` is {here}")
            if not self._is_initialized:
                status = Status.INITIALIZER_RAISED
                self._script.initialize(self._setup["initializer"], read)
                self._state.keep()
                self._is_initialized, status = True, Status.RAISED
            if self._definitions:
                self._script.define(self._definitions, read)
                self._definitions, self._last_function = None, ("", None)
            function, args, kwargs = self._unpickle(request)
            return Status.RETURNED, dump_value(function(*args, **kwargs)), ""
        except BaseException as error:
            frames = error.__traceback__ and error.__traceback__.tb_next
            described = traceback.TracebackException(type(error), error, frames)
            os.write(2, (text := "".join(described.format())).encode(errors="backslashreplace"))
            summary = next(line for line in described.format_exception_only() if not line.startswith(" "))
            return status, dump_failure(error, text), " ".join(summary.split())

    def reset(self) -> bool:
        """Returns whether the process is fit for another call."""
        return self._state.restore() and self._is_initialized

    def _use_modules(self, modules: dict[str, Any]) -> None:
        self._importer.modules = modules["modules"]
        # Installed packages are of no use to another Python, so that gets only the user's own folders.
        paths = modules["paths" if self._setup["same_python"] else "own_paths"]
        if paths != self._paths:
            sys.argv = modules.get("argv", sys.argv)
            added = [path for path in sys.path if path not in (*self._paths, *self._own_paths)]
            sys.path[:], self._paths = dict.fromkeys([*added, *paths, *self._own_paths]), paths
            self._state.keep()

    def _unpickle(self, request: Request) -> tuple[Any, Any, Any]:
        values = {name: pickle.loads(_value(request.files, place)) for name, place in request.parents.items()}
        text, function = self._last_function
        if text != request.function or not _is_stateless(function):
            function = self._unpickler(request, request.function, values).load()
            self._last_function = (request.function, function) if _is_stateless(function) else ("", None)
        arguments = self._unpickler(request, request.arguments, values)
        positional, keywords = arguments.load()
        if not isinstance(positional, int):  # Release 0.1.0 pickled all the arguments together.
            return function, positional, keywords
        args = [arguments.load() for _ in range(positional)]
        return function, args, {keyword: arguments.load() for keyword in keywords}

    def _unpickler(self, request: Request, text: str, values: dict[str, Any]) -> ScriptUnpickler:
        return ScriptUnpickler(io.BytesIO(_read(request.files, text)), vars(self._script), values)


def _is_stateless(function: Any) -> bool:
    """Such a function need not be unpickled again, as no call can have left anything in it."""
    return type(function) is FunctionType and not (
        function.__closure__ or function.__defaults__ or function.__kwdefaults__ or function.__dict__
    )


def _read(files: dict[str, str], text: str) -> bytes:
    pieces = []
    for piece in text.split():
        if path := files.get(piece.removeprefix(FILE_MARK)):
            with open(path, "rb") as file:
                pieces.append(file.read())
        else:
            pieces.append(base64.b64decode(piece, validate=True))
    return b"".join(pieces)


def _value(files: dict[str, str], place: Any) -> bytes:
    if place is None:
        raise RuntimeError("the value of a call that this one depends on has been forgotten; run that call again")
    if isinstance(place, str):
        return _read(files, place)
    path, last = place
    return b"".join(data for stream, data in LogReader(read_local, path).run(last) if stream == Stream.VALUE)


def serve() -> None:
    os.set_inheritable(DESCRIPTOR, False)
    os.environ.pop("PILOTQ_RESULT", None)  # A call's result is its value.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    meter, interpreter, pid = Meter(), None, os.getpid()
    with open(DESCRIPTOR, "rb") as requests, open(DESCRIPTOR, "wb", closefd=False) as replies:
        while header := requests.read(SIZE.size):
            request = Request(*marshal.loads(requests.read(*SIZE.unpack(header))))
            interpreter = interpreter or _Interpreter(request.setup or {})
            status, data, summary = interpreter.call(request)
            if os.getpid() != pid:  # The call has forked, and only the parent may answer.
                os._exit(status)
            is_fit, line = interpreter.reset(), summary.encode(errors="replace")
            replies.write(REPLY.pack(status, len(data), *meter.read(), is_fit, line))
            replies.write(data)
            replies.flush()
