"""Keeps a copy of the user's own modules as this process imported them, so that calls run the same code."""

import ast
import contextlib
import hashlib
import marshal
import os
import sys
import sysconfig
import time
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import psutil

from ..calls.importer import SentModule, pack_text, plain_function, unpack_text
from . import variables

_MOST_SOURCE_BYTES = 4 << 20
_INSTALLED = tuple(
    {os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "platstdlib", "purelib", "platlib")}
)


class _Copy(NamedTuple):
    spec: Any
    module: SentModule
    functions: list[tuple[tuple[str, ...], CodeType]]  # These were imported from an earlier version of the file.
    literals: dict[str, Any]


# Each module is read only once after each import, as its file may be edited later. Reloading gives it a new spec.
_copies: dict[str, _Copy] = {}


def is_own_path(path: str) -> bool:
    return not (f"{path}/".startswith(_INSTALLED) or "/site-packages" in path or "/dist-packages" in path)


def attributes_of(module: object) -> dict[str, Any]:
    """Looking at a lazy module in the usual way would import it."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


def read_module(path: str, folders: list[str] | None) -> SentModule:
    with open(path, "rb") as file:
        source = file.read()
    return SentModule(path, folders, hashlib.sha256(source).hexdigest(), pack_text(source))


class Modules:
    """What one Executor's interpreters import. They are replaced when `generation` rises."""

    def __init__(self) -> None:
        self.sent: dict[str, SentModule] = {}
        self.generation, self._began = 0, time.time()
        self._seen: dict[str, tuple[Any, dict[str, Any]]] = {}  # Each has the module's spec and variables.
        self._others = {"__main__", "__mp_main__"}
        self._count, self._paths, self._is_stale = 0, list[str](), True

    def refresh(self) -> bool:
        """Returns whether anything has changed since the last time."""
        loaded, is_stale = sys.modules, self._is_stale or sys.path != self._paths
        if len(loaded) != self._count or not all(map(self._is_as_seen, self._seen)):
            self._count = len(loaded)
            self._seen = {name: seen for name, seen in self._seen.items() if self._is_as_seen(name)}
            for name, module in list(loaded.items()):
                if name not in self._others and name not in self._seen:
                    self._look_at(name, attributes_of(module))
        is_stale, self._is_stale, self._paths = is_stale or self._is_stale, False, list(sys.path)
        return is_stale

    def add(self, name: str, module: SentModule) -> None:
        if (old := self.sent.get(name)) != module:
            # An interpreter may have imported a module from its file before the submitter did.
            self.generation += bool(old or _has_changed(module.path, self._began))
            self.sent[name], self._is_stale = module, True

    def _is_as_seen(self, name: str) -> bool:
        module, (spec, values) = attributes_of(sys.modules.get(name)), self._seen[name]
        return module.get("__spec__") is spec and not variables.differing(module, values)

    def _look_at(self, name: str, module: dict[str, Any]) -> None:
        if not (copy := _copy_of(name, module)):
            self._others.add(name)
            return
        self._seen[name] = copy.spec, variables.snapshot(module, copy.literals)
        changes = (((variable,), data) for variable, data in variables.pickled_changes(module, copy.literals))
        parts = [*copy.functions, *changes]
        self.add(name, copy.module._replace(imported=pack_text(marshal.dumps(parts, 2)) if parts else None))

    def table(self) -> dict[str, Any]:
        paths, room, modules = [os.path.abspath(path) for path in self._paths], _MOST_SOURCE_BYTES, {}
        for name, module in sorted(self.sent.items(), key=lambda item: len(item[1].source or "")):
            room -= len(module.source or "")
            modules[name] = module if room >= 0 else module._replace(source=None)
        own_paths = [path for path in paths if is_own_path(path) and not path.startswith(sys.base_prefix + "/lib/")]
        argv = {"argv": list(map(str, sys.argv))}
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
            return _Copy(spec, SentModule(None, folders), [], {}) if is_own else None
        if not (path.endswith(".py") and is_own_path(path := os.path.abspath(path))):
            return None
        sent = read_module(path, folders)
    except (OSError, TypeError, KeyError):
        return None
    copy = _Copy(spec, sent, [], {})
    with contextlib.suppress(SyntaxError, RecursionError):
        tree = ast.parse(unpack_text(sent.source or ""), path)
        copy.literals.update(variables.literals_of(tree))
        if type(module.get("__loader__")) is SourceFileLoader and _has_changed(path, psutil.Process().create_time()):
            # Python keeps no source, but shows which functions differ from those in the file.
            in_file = set(_nested_code(compile(tree, path, "exec", dont_inherit=True)))
            copy.functions.extend((names, code) for names, code in _functions(module) if code not in in_file)
    _copies[name] = copy
    return copy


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
