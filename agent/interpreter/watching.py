"""Notices the files that Python opens, and what code reads of the command line, the variables and the modules."""

import builtins
import contextlib
import functools
import importlib
import importlib.util
import os
import re
import shlex
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from ...calls.importer import is_own_path
from ...calls.slots import attributes_of
from ...provenance.versions import Version, file_status, present_version

_OF_THE_SYSTEM = ("/proc/", "/sys/", "/etc/", "/lib/", "/lib64/", "/usr/lib", "/usr/share/", "/usr/bin/")
_PILOTQ = tuple(f"{Path(__file__).parents[2] / name}/" for name in ("agent", "calls", "provenance"))
_STANDARD = (os.path.dirname(os.__file__) + "/", "<frozen")
_IMPORTING = "<frozen importlib._bootstrap"
_CHANGES = {"os.remove": 0, "os.truncate": 0, "os.mkdir": 0, "os.rmdir": 0, "os.link": 1, "os.symlink": 1}
_EVENTS = frozenset(
    ("open", "os.listdir", "os.scandir", "os.rename", "os.system", "subprocess.Popen", "sqlite3.connect", *_CHANGES)
)


@dataclass
class Uses:
    files: dict[str, Version] = field(default_factory=dict)  # Each is as it was when it was first used.
    opened: set[str] = field(default_factory=set)
    named: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)  # These are the user's own.
    computed_modules: set[str] = field(default_factory=set)  # No import statement has named these among them.
    argv: bool = False


class Watcher:
    """There is one of these in a process. What imports use is noted apart from what the `current` call does."""

    def __init__(self, lasting: Uses, own_folders: Sequence[str], is_sent: Callable[[str], bool]) -> None:
        self.current: Uses | None = None
        self.of_modules = defaultdict[str, Uses](Uses)  # These are the user's own.
        self._lasting, self._is_sent = lasting, is_sent
        self._passed_over = (*_OF_THE_SYSTEM, *(os.path.join(folder, "") for folder in own_folders))
        self._thread, self._versions = threading.local(), dict[str, Version]()
        self._known_modules = set(sys.modules)
        sys.addaudithook(self._audited)
        self._watch_surroundings()
        self._watch_imports()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        before, self._thread.is_paused = getattr(self._thread, "is_paused", False), True
        try:
            yield
        finally:
            self._thread.is_paused = before

    def version(self, path: str) -> Version:
        known, status = self._versions.get(path), file_status(path)
        if not (known and status and known.is_untouched(status)):
            known = self._versions[path] = present_version(path)
        return known

    def named(self, text: str, *, is_argument: bool = True) -> None:
        if (uses := self._uses()) and file_status(text) and (path := self._path(text)):
            self._read(uses, path)
            if is_argument:
                uses.named.add(path)

    def note_imported_files(self) -> None:
        """A module that the submitter has not sent comes from its file."""
        for name in sys.modules.keys() - self._known_modules if len(sys.modules) != len(self._known_modules) else ():
            self._known_modules.add(name)
            path = attributes_of(sys.modules.get(name)).get("__file__")
            if type(path) is str and is_own_path(path) and not (self._is_sent(name) or name.startswith("pilotq")):
                self._read(self._lasting, os.path.abspath(path))

    def _uses(self) -> Uses | None:
        """Returns where to note a use, or None if it does not count."""
        if self.current is None or getattr(self._thread, "is_paused", False):
            return None
        frames = list(_callers())
        if not any(_file_of(frame).startswith(_IMPORTING) for frame in frames):
            return self.current
        name = next((frame.f_globals.get("__name__", "") for frame in frames if frame.f_code.co_name == "<module>"), "")
        return self.of_modules[name] if self._is_sent(name) else self._lasting

    def _path(self, name: Any) -> str | None:
        if not isinstance(name, str | bytes | os.PathLike):
            return None
        path = os.path.abspath(os.fsdecode(name))
        is_device = path.startswith("/dev/") and not path.startswith("/dev/shm/")
        is_own = is_own_path(path) and not (is_device or path.startswith(self._passed_over) or "/__pycache__" in path)
        return path if is_own else None

    def _read(self, uses: Uses, path: str) -> None:
        if path not in uses.files and path not in uses.written:
            with self.paused():
                uses.files[path] = self.version(path)

    def _audited(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or not (uses := self._uses()):
            return
        # The import system looks at folders and reads sources, and modules are followed in other ways.
        if _file_of(sys._getframe(1)).startswith((_IMPORTING, "<frozen zipimport")):
            return
        with contextlib.suppress(OSError, ValueError):
            self._note(uses, event, arguments)

    def _note(self, uses: Uses, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.system", "subprocess.Popen", "sqlite3.connect"):
            words = arguments[1] if event == "subprocess.Popen" else arguments[:1]
            for word in map(os.fsdecode, [words] if isinstance(words, str | bytes | os.PathLike) else words):
                uses.variables.update(re.findall(r"\$\{?(\w+)", word))
                for part in (word, *_split(word)):
                    self.named(part, is_argument=False)
        elif event in _CHANGES or event == "os.rename":
            names = arguments[:2] if event == "os.rename" else [arguments[_CHANGES[event]]]
            uses.written.update(filter(None, map(self._path, names)))
        elif path := self._path("." if arguments[0] is None else arguments[0]):
            flags = arguments[2] if event == "open" else os.O_RDONLY
            if flags & (os.O_WRONLY | os.O_TRUNC | os.O_CREAT):
                uses.written.add(path)
            elif event != "open" or not os.path.isdir(path):
                self._read(uses, path := path if event == "open" else f"{path}/")
                # A file that is open for writing too counts only if the call leaves it as it was.
                uses.opened.update([] if flags & os.O_RDWR else [path])

    def _watch_surroundings(self) -> None:
        watcher, environ_class = self, type(os.environ)

        class Environ(environ_class):  # type: ignore[misc, valid-type]
            def __getitem__(self, name: str) -> Any:
                if _is_own_code() and (uses := watcher._uses()):
                    uses.variables.add(str(name))
                return super().__getitem__(name)

        class System(ModuleType):
            argv = property(lambda self: watcher._read_argv(), lambda self, value: vars(self).update(argv=value))

        os.environ.__class__, sys.__class__ = Environ, System

    def _read_argv(self) -> Any:
        if uses := self._uses():
            uses.argv = True
        return vars(sys)["argv"]

    def _watch_imports(self) -> None:
        statement, by_name = builtins.__import__, importlib.import_module

        @functools.wraps(statement)
        def import_statement(name: str, *arguments: Any, **keywords: Any) -> Any:
            module = statement(name, *arguments, **keywords)
            if self._is_sent(name) and self.current and self._uses() is self.current:
                self.current.modules.add(name)
            return module

        @functools.wraps(by_name)
        def import_module(name: str, package: str | None = None) -> ModuleType:
            module, name = by_name(name, package), importlib.util.resolve_name(name, package)
            is_own = self._is_sent(name) or is_own_path(attributes_of(module).get("__file__") or os.__file__)
            if is_own and not _file_of(sys._getframe(1)).startswith(_PILOTQ) and (uses := self._uses()):
                uses.modules.add(name)
                uses.computed_modules.add(name)
            return module

        builtins.__import__, importlib.import_module = import_statement, import_module


def _split(text: str) -> list[str]:
    with contextlib.suppress(ValueError):
        return [word.rpartition("=")[2] for word in shlex.shlex(text, posix=True, punctuation_chars=True)]
    return []


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame:
        yield frame
        frame = frame.f_back


def _file_of(frame: FrameType) -> str:
    return frame.f_code.co_filename


def _is_own_code() -> bool:
    """Libraries read many variables that have no bearing on a result."""
    files = (path for path in map(_file_of, _callers()) if path != __file__)
    path = next((one for one in files if not one.startswith(_STANDARD) or "-packages/" in one), "")
    return bool(path) and is_own_path(path) and not path.startswith(_PILOTQ)
