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
from ...calls.protocol import DESCRIPTOR, REPLY, SIZE, Extras, Request, Status
from ...calls.script import Script
from ...calls.values import dump_failure, dump_value
from ...model.output import Stream
from ...remote.output_log import LogReader, read_local
from .meter import Meter
from .overlay import Overlay
from .state import ProcessState

_SUMMARY_LENGTH = 200


class _Interpreter:
    def __init__(self, setup: dict[str, Any]) -> None:
        self._setup, self._overlay = setup, Overlay()
        self._importer, self._state = Importer(self._overlay.importing), ProcessState()
        self._recorder = None
        if setup.get("is_durable"):
            from .recording import Recorder

            self._recorder = Recorder(self._importer, setup["own_folders"])
        ScriptUnpickler.manager_key = bytes.fromhex(setup.get("manager_key", ""))
        self._plugins: list[str] = []
        self._states: list[dict[str, str]] = [{}, {}]
        self._own_paths, self._paths = list(sys.path), list[str]()
        self._script = sys.modules["__main__"] = Script("__main__")
        self._definitions: dict[str, Any] | None = None
        self._last_function: tuple[str, Any] = ("", None)
        self._is_initialized, self._is_state_new = not setup.get("initializer"), False
        self._status_of_error = Status.RAISED

    def call(self, request: Request) -> tuple[Status, bytes, Extras | None]:
        """Returns the status, and the pickled result or exception."""
        self._state.set_variables(request.variables)
        self._definitions = request.definitions or self._definitions
        if request.modules:
            self._use_modules(request.modules)
        if self._recorder and request.reached:
            self._recorder.reached = request.reached["modules"]
        try:
            value = dump_value(self._run(request))
            self._overlay.refusals.check()
            record = self._recorder and self._recorder.end(request.fields)
            return Status.RETURNED, value, Extras(record=record) if record else None
        except BaseException as error:
            if self._recorder:
                self._recorder.end({}, is_sent=False)
            if refusal := self._overlay.refusals.take():
                return Status.RAISED, *_failure(refusal, request)
            return self._status_of_error, *_failure(error, request)

    def reset(self) -> bool:
        """Returns whether the process is fit for another call."""
        return self._state.restore() and self._is_initialized and not (self._recorder and self._recorder.is_full)

    def _run(self, request: Request) -> Any:
        read, self._status_of_error = functools.partial(_read, request.files), Status.RAISED
        self._overlay.read_with(read)
        if self._setup["version"] != (here := "{}.{}".format(*sys.version_info)):
            raise RuntimeError(f"the call was made with Python {self._setup['version']}, and the node's is {here}")
        self._status_of_error = Status.NOT_LOADED
        has_new_state = bool(self._definitions or request.first_state or request.state or not self._is_initialized)
        if self._recorder:
            self._recorder.prepare()
        if request.first_state or request.state:
            news = (request.first_state, request.state)
            self._states = [new["state"] if new else old for new, old in zip(news, self._states, strict=True)]
            self._is_state_new = True
        if self._is_state_new:
            self._overlay.use(self._states[0] | self._states[1])
            self._is_state_new = False
        while self._plugins:
            __import__(self._plugins[0])
            del self._plugins[0]
        if not self._is_initialized:
            self._status_of_error = Status.INITIALIZER_RAISED
            self._script.initialize(self._setup["initializer"], read)
            self._overlay.keep_rebound()
            self._state.keep()
            self._is_initialized, self._status_of_error = True, Status.NOT_LOADED
        if self._definitions:
            self._script.define(self._definitions, read)
            self._definitions, self._last_function = None, ("", None)
        if self._recorder:
            self._recorder.begin(has_new_state=has_new_state)
        function, args, kwargs = self._unpickle(request)
        self._status_of_error = Status.RAISED
        if self._recorder:
            self._recorder.note_arguments((function, args, kwargs), request.fields)
        return function(*args, **kwargs)

    def _use_modules(self, modules: dict[str, Any]) -> None:
        self._importer.modules, self._plugins = modules["modules"], list(modules.get("plugins", ()))
        # Installed packages are of no use to another Python, so that gets only the user's own folders.
        paths = modules["paths" if self._setup["same_python"] else "own_paths"]
        if paths != self._paths:
            vars(sys)["argv"] = modules.get("argv", vars(sys)["argv"])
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


def _failure(error: BaseException, request: Request) -> tuple[bytes, Extras]:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    described = traceback.TracebackException(type(error), error, frames)
    text = "".join(described.format())
    summary = " ".join(next(line for line in described.format_exception_only() if not line.startswith(" ")).split())
    names = {name for kind in type(error).__mro__ for name in (kind.__name__, f"{kind.__module__}.{kind.__qualname__}")}
    is_retried = not names.isdisjoint(request.fields.get("retry_on", ()))
    if has_file := "stderr" in request.fields:
        os.write(2, text.encode(errors="backslashreplace"))
    line = summary[:_SUMMARY_LENGTH].encode(errors="replace").decode()
    return dump_failure(error, text), Extras(line, "" if has_file else text, is_retried)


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
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    meter, interpreter, pid = Meter(), None, os.getpid()
    with open(DESCRIPTOR, "rb") as requests, open(DESCRIPTOR, "wb", closefd=False) as replies:
        while header := requests.read(SIZE.size):
            request = Request(*marshal.loads(requests.read(*SIZE.unpack(header))))
            interpreter = interpreter or _Interpreter(request.setup or {})
            status, data, extras = interpreter.call(request)
            if os.getpid() != pid:  # The call has forked, and only the parent may answer.
                os._exit(status)
            is_fit, more = interpreter.reset(), marshal.dumps(tuple(extras)) if extras else b""
            replies.write(REPLY.pack(status, len(data), len(more), *meter.read(), is_fit) + more)
            replies.write(data)
            replies.flush()
