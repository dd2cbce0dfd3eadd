"""Keeps a copy of the user's own modules as this process imported them, so that calls run the same code."""

import contextlib
import hashlib
import marshal
import os
import sys
import time
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import psutil

from ..calls.importer import SentModule, is_own_path, pack_text, plain_function, unpack_text
from ..calls.slots import attributes_of
from .sources import Facts, facts_of

_MOST_SOURCE_BYTES = 4 << 20


class _Copy(NamedTuple):
    spec: Any
    module: SentModule


# Each module is read only once after each import, as its file may be edited later. Reloading gives it a new spec.
_copies: dict[str, _Copy] = {}


def read_module(path: str, folders: list[str] | None) -> SentModule:
    with open(path, "rb") as file:
        source = file.read()
    return SentModule(path, folders, hashlib.sha256(source).hexdigest(), pack_text(source))


class Modules:
    """What one Executor's interpreters import. They are replaced when `generation` rises."""

    def __init__(self) -> None:
        self.sent: dict[str, SentModule] = {}
        self.generation, self._began = 0, time.time()
        self.loaded: dict[str, Any] = {}  # These are the ones that this process has imported, each with its spec.
        self._facts: dict[str, Facts] = {}
        self.plugins: list[str] = []  # No code need lead to these, as they work by being imported.
        self._others = {"__main__", "__mp_main__"}
        self.count, self._paths, self._is_stale = 0, list[str](), True

    def refresh(self) -> bool:
        """Returns whether anything has changed since the last time."""
        loaded, is_stale = sys.modules, self._is_stale or sys.path != self._paths
        if len(loaded) != self.count or not all(map(self._is_as_seen, self.loaded)):
            self.count = len(loaded)
            self.loaded = {name: spec for name, spec in self.loaded.items() if self._is_as_seen(name)}
            for name, module in list(loaded.items()):
                if name not in self._others and name not in self.loaded:
                    self._look_at(name, attributes_of(module))
            plugins = [name for name in self.loaded if self.facts(name).registers - {"atexit.register"}]
            self.plugins, self._is_stale = plugins, self._is_stale or plugins != self.plugins
        is_stale, self._is_stale, self._paths = is_stale or self._is_stale, False, list(sys.path)
        return is_stale

    def add(self, name: str, module: SentModule) -> None:
        if (old := self.sent.get(name)) != module:
            # An interpreter may have imported a module from its file before the submitter did.
            self.generation += bool(old or _has_changed(module.path, self._began))
            self.sent[name], self._is_stale = module, True
            self._facts.pop(name, None)

    def facts(self, name: str) -> Facts:
        if name not in self._facts:
            module = self.sent[name]
            package = name if module.folders is not None else name.rpartition(".")[0]
            self._facts[name] = facts_of(unpack_text(module.source) if module.source else b"", package)
        return self._facts[name]

    def _is_as_seen(self, name: str) -> bool:
        return attributes_of(sys.modules.get(name)).get("__spec__") is self.loaded[name]

    def _look_at(self, name: str, module: dict[str, Any]) -> None:
        if copy := _copy_of(name, module):
            self.loaded[name] = copy.spec
            self.add(name, copy.module)
        else:
            self._others.add(name)

    def table(self) -> dict[str, Any]:
        paths, room, modules = [os.path.abspath(path) for path in self._paths], _MOST_SOURCE_BYTES, {}
        for name, module in sorted(self.sent.items(), key=lambda item: len(item[1].source or "")):
            room -= len(module.source or "")
            modules[name] = module if room >= 0 else module._replace(source=None)
        own_paths = [path for path in paths if is_own_path(path) and not path.startswith(sys.base_prefix + "/lib/")]
        argv = {"argv": list(map(str, sys.argv)), "plugins": self.plugins}
        return {"generation": self.generation, "paths": paths, "own_paths": own_paths, "modules": modules} | argv


def _copy_of(name: str, module: dict[str, Any]) -> _Copy | None:
    """Returns None for an installed module, and for any that has no Python source."""
    spec, path = module.get("__spec__"), module.get("__file__")
    if getattr(spec, "name", None) != name or name.partition(".")[0] == "pilotq":
        return None
    if name in _copies and _copies[name].spec is spec:
        return _copies[name]
    try:
        folders = [os.path.abspath(one) for one in module["__path__"]] if "__path__" in module else None
        if path is None:
            is_own = folders and all(map(is_own_path, folders))
            return _Copy(spec, SentModule(None, folders)) if is_own else None
        if not (path.endswith(".py") and is_own_path(path := os.path.abspath(path))):
            return None
        sent = read_module(path, folders)
    except (OSError, TypeError, KeyError):
        return None
    with contextlib.suppress(SyntaxError, RecursionError):
        if type(module.get("__loader__")) is SourceFileLoader and _has_changed(path, psutil.Process().create_time()):
            # Python keeps no source, but shows which functions differ from those in the file.
            in_file = set(_nested_code(compile(unpack_text(sent.source or ""), path, "exec", dont_inherit=True)))
            if older := [(names, code) for names, code in _functions(module) if code not in in_file]:
                sent = sent._replace(imported=pack_text(marshal.dumps(older, 2)))
    _copies[name] = _Copy(spec, sent)
    return _copies[name]


def _has_changed(path: str | None, since: float) -> bool:
    try:
        return path is not None and os.stat(path).st_ctime > since - 1
    except OSError:
        return True


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def _functions(module: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], CodeType]]:
    found: dict[tuple[str, ...], Any] = {(name,): value for name, value in module.items()}
    for (name,), owner in list(found.items()):
        if isinstance(owner, type) and owner.__module__ == module["__name__"]:
            found |= {(name, attribute): value for attribute, value in vars(owner).items()}
    for names, value in found.items():
        function = plain_function(value)
        # Code that a decorator generates, as that of a dataclass, has another file name.
        if isinstance(function, FunctionType) and function.__code__.co_filename == module["__file__"]:
            yield names, function.__code__
