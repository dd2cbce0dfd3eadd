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
from typing import Any

import psutil

from ....agent.interpreter.importer import SentModule, pack_text, plain_function

_MOST_SOURCE_BYTES = 4 << 20
_INSTALLED = tuple(
    {os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "platstdlib", "purelib", "platlib")}
)
_CONSTANTS = (type(None), bool, int, float, str, bytes)

# Each module is read only once after each import, as its file may be edited later. Reloading gives it a new spec.
_copies: dict[str, tuple[Any, SentModule]] = {}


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
        self._specs: dict[str, Any] = {}
        self._others = {"__main__", "__mp_main__"}
        self._count, self._paths, self._is_stale = 0, list[str](), True

    def refresh(self) -> bool:
        """Returns whether anything has changed since the last time."""
        loaded, is_stale = sys.modules, self._is_stale or sys.path != self._paths
        is_reloaded = any(attributes_of(loaded.get(name)).get("__spec__") is not s for name, s in self._specs.items())
        if is_reloaded or len(loaded) != self._count:
            self._count, self._specs = len(loaded), {}
            for name, module in list(loaded.items()):
                if name not in self._others and (copy := _copy_of(name, module)):
                    self._specs[name] = attributes_of(module).get("__spec__")
                    self.add(name, copy)
                else:
                    self._others.add(name)
        is_stale, self._is_stale, self._paths = is_stale or self._is_stale, False, list(sys.path)
        return is_stale

    def add(self, name: str, module: SentModule) -> None:
        if (old := self.sent.get(name)) != module:
            # An interpreter may have imported a module from its file before the submitter did.
            self.generation += bool(old or _has_changed(module.path, self._began))
            self.sent[name], self._is_stale = module, True

    def table(self) -> dict[str, Any]:
        paths, room, modules = [os.path.abspath(path) for path in self._paths], _MOST_SOURCE_BYTES, {}
        for name, module in sorted(self.sent.items(), key=lambda item: len(item[1].source or "")):
            room -= len(module.source or "")
            modules[name] = module if room >= 0 else module._replace(source=None)
        own_paths = [path for path in paths if is_own_path(path) and not path.startswith(sys.base_prefix + "/lib/")]
        return {"generation": self.generation, "paths": paths, "own_paths": own_paths, "modules": modules}


def _copy_of(name: str, module: ModuleType) -> SentModule | None:
    """Returns None for an installed module, and for any that has no Python source."""
    attributes = attributes_of(module)
    spec, path = attributes.get("__spec__"), attributes.get("__file__")
    if getattr(spec, "name", None) != name or name.partition(".")[0] == "pilotq":
        return None
    if name in _copies and _copies[name][0] is spec:
        return _copies[name][1]
    try:
        folders = [os.path.abspath(one) for one in attributes["__path__"]] if "__path__" in attributes else None
        if path is None:
            return SentModule(None, folders) if folders and all(map(is_own_path, folders)) else None
        if not (path.endswith(".py") and is_own_path(path := os.path.abspath(path))):
            return None
        copy = read_module(path, folders)
    except (OSError, TypeError, KeyError):
        return None
    if type(attributes.get("__loader__")) is SourceFileLoader and _has_changed(path, psutil.Process().create_time()):
        copy = copy._replace(imported=_imported_parts(attributes, path))
    _copies[name] = spec, copy
    return copy


def _has_changed(path: str | None, since: float) -> bool:
    try:
        return path is not None and os.stat(path).st_ctime > since - 1
    except OSError:
        return True


def _imported_parts(module: dict[str, Any], path: str) -> str | None:
    """Python keeps no source, but shows which functions and constants differ from those in the file."""
    with contextlib.suppress(SyntaxError, OSError), open(path, "rb") as file:
        tree = ast.parse(file.read(), path)
        in_file = set(_nested_code(compile(tree, path, "exec", dont_inherit=True)))
        parts: list[tuple[Any, Any]] = [(names, code) for names, code in _functions(module) if code not in in_file]
        for name, value in _constants(tree).items():
            if type(module.get(name, module)) in _CONSTANTS and repr(module[name]) != repr(value):
                parts.append(((name,), module[name]))
        return pack_text(marshal.dumps(parts, 2)) if parts else None
    return None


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


def _constants(tree: ast.Module) -> dict[str, Any]:
    """Returns the names that are set to a literal, and that no function sets."""
    variables = {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}
    constants = {}
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value) if value:
                with contextlib.suppress(ValueError, TypeError):
                    constants[name] = ast.literal_eval(value)
    return {name: value for name, value in constants.items() if name not in variables}
