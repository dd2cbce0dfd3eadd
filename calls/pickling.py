"""Pickles the functions and classes of the user's script so that they share its globals, as they do in the script.

cloudpickle alone gives each function a copy of the globals, and so an initializer could set nothing for the calls.
Stored pickles name the functions in this module, so those must stay here.
"""

import builtins
import copyreg
import functools
import importlib
import marshal
import os
import pickle
import re
import sys
import threading
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

import cloudpickle

# A pickle travels as pieces with spaces between them. Each is base64 text, or this mark and the name of a file.
FILE_MARK = "@"
CACHED_FUNCTION = type(functools.cache(abs))

DISPATCHER = functools.singledispatch(abs).__code__  # type: ignore[attr-defined]
LOCKS: dict[type, Callable[[], Any]] = {type(make()): make for make in (threading.Lock, threading.RLock)}

Reducer = Callable[[Any], Any]  # It works as a pickler's `reducer_override` does.

SCRIPT_GLOBALS = object()
_STATE = ("__closure__", "__defaults__", "__kwdefaults__", "__annotations__", "_cloudpickle_submodules")
_NAMES = ("__name__", "__qualname__", "__module__", "__doc__")


def script_globals() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def parent_value(name: str) -> Any:
    """Stands in a pickle for the value of another call. `ScriptUnpickler` puts the real look-up in its place."""
    raise pickle.UnpicklingError(f"the value of the call {name} is known only to the calls that depend on it")


def bare_function(script: dict[str, Any], code: bytes, *names: Any) -> FunctionType:
    """Makes a function of the script that has no state. cloudpickle's general form takes longer than a short call."""
    script.setdefault("__builtins__", builtins)  # An import from C code looks for this.
    function = FunctionType(marshal.loads(code), script)
    function.__name__, function.__qualname__, function.__module__, function.__doc__ = names
    return function


@functools.lru_cache(maxsize=1024)
def _marshalled(code: CodeType, _file: str) -> bytes:
    """Code from two files may compare equal. Later versions of this format vary with reference counts."""
    return marshal.dumps(code, 2)


def with_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def with_dispatch(registry: dict[type, Callable[..., Any]]) -> Any:
    function = functools.singledispatch(registry[object])
    for kind, implementation in registry.items():
        function.register(kind, implementation)
    return function


def globals_in_strings(function: FunctionType) -> dict[str, Any]:
    """Returns the globals that it may use as `eval("LIMIT")` and pandas' `query("a < @LIMIT")` do."""
    known = function.__globals__
    return {name: known[name] for name in _names_in_strings(function.__code__) if name in known}


@functools.lru_cache(maxsize=1024)
def _names_in_strings(code: CodeType) -> list[str]:
    pattern = r"(?<!\w)@(\w+)" if {"eval", "exec", "globals"}.isdisjoint(code.co_names) else r"\w+"
    names = [name for text in code.co_consts if type(text) is str for name in re.findall(pattern, text)]
    return names + [name for inner in code.co_consts if type(inner) is CodeType for name in _names_in_strings(inner)]


def module_variable(module: str, name: str, *_stamp: str) -> Any:
    return getattr(importlib.import_module(module), name)


def bare_exception(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    """Its class's own `__init__` often takes other arguments than those that the exception keeps."""
    base = _built_in_base(kind)
    error = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    return error


def _built_in_base(kind: type[BaseException]) -> type[BaseException]:
    return next(one for one in kind.__mro__ if one.__module__ == "builtins")


def _reduce_exception(error: BaseException) -> Any:
    kind, base = type(error), _built_in_base(type(error))
    is_usual = kind.__reduce__ is base.__reduce__ and kind.__reduce_ex__ is base.__reduce_ex__
    if kind.__init__ is base.__init__ or not is_usual or hasattr(kind, "__slots__"):
        return NotImplemented
    reduced: Any = base.__reduce__(error)
    return bare_exception, (kind, reduced[1]), *reduced[2:]


def _reduce_method(method: Any) -> Any:
    """`random.random` belongs to a hidden generator. A copy of that would give every process the same numbers."""
    home, name = type(method.__self__).__module__, getattr(method, "__name__", "")
    is_exported = home != "__main__" and getattr(sys.modules.get(home), name, None) is method
    return (module_variable, (home, name)) if is_exported and home != "builtins" else NotImplemented


def run_chunk(function: Callable[..., Any], width: int, *arguments: Any) -> list[Any]:
    return [function(*arguments[start : start + width]) for start in range(0, len(arguments), width)]


class CachePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also pickles the caching decorators of functools, without what they have cached."""

    renews_locks = True  # Each process gets a lock of its own for a global one, as after a fork.

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is CACHED_FUNCTION and (obj.__module__ == "__main__" or "<" in obj.__qualname__):
            return with_cache, (obj.__wrapped__, obj.cache_parameters())
        if kind is FunctionType and obj.__code__ is DISPATCHER and obj.__module__ == "__main__":
            return with_dispatch, (dict(obj.registry),)
        if kind in LOCKS and self.renews_locks:
            return LOCKS[kind], ()
        if obj is os.environ:
            return module_variable, ("os", "environ")
        if kind in (MethodType, BuiltinFunctionType):
            return _reduce_method(obj)
        if issubclass(kind, BaseException):
            return _reduce_exception(obj)
        if kind is functools.cached_property:
            return kind, (obj.func,), {"attrname": obj.attrname}
        if isinstance(obj, type) and getattr(obj, "__module__", None) == "__main__":
            # Pickling the first instance would add this to the class, which would then seem to have changed.
            copyreg._slotnames(obj)  # type: ignore[attr-defined]
        return super().reducer_override(obj)


class ScriptPickler(CachePickler):
    """Leaves the script's globals out, and lists them. With `by_name`, its functions and classes are left out too."""

    def __init__(self, file: Any, *, by_name: bool, special: Reducer | None = None) -> None:
        super().__init__(file)
        self._special = special
        self.kept: list[Any] = []  # These stand for something outside the pickle, which lasts only as long as they do.
        self._by_name, self._script, self.renews_locks = by_name, script_globals(), not by_name
        self.named: dict[str, None] = {}  # Unpickling needs these globals.
        self.used: dict[str, None] = {}  # These are needed then, or when the pickled functions run.

    def reducer_override(self, obj: Any) -> Any:
        if obj is SCRIPT_GLOBALS:
            return script_globals, ()
        if type(obj) is FunctionType and obj.__module__ == __name__:  # Most pickles name some, so this saves time.
            return NotImplemented
        if self._special and (reduced := self._special(obj)) is not NotImplemented:
            self.kept.append(obj)
            return reduced
        is_definition = self._by_name and isinstance(obj, (FunctionType, CACHED_FUNCTION, type))
        if is_definition and obj.__module__ == "__main__" and self._script.get(name := obj.__qualname__) is obj:
            self.named[name] = self.used[name] = None
            return name
        reduced = super().reducer_override(obj)
        if type(obj) is not FunctionType or obj.__globals__ is not self._script or reduced is NotImplemented:
            return reduced
        make, (code, _, *arguments), (attributes, slots), *rest = reduced
        self.used |= dict.fromkeys(slots["__globals__"] | globals_in_strings(obj))
        if not (attributes or any(map(slots.get, _STATE))):
            return bare_function, (SCRIPT_GLOBALS, self.pack_code(code), *map(slots.get, _NAMES))
        return make, (code, SCRIPT_GLOBALS, *arguments), (attributes, slots | {"__globals__": {}}), *rest

    def pack_code(self, code: CodeType) -> object:
        return _marshalled(code, code.co_filename)


class ScriptUnpickler(pickle.Unpickler):
    manager_key: bytes | None = None  # In an interpreter, this opens the submitter's `multiprocessing.Manager`.

    def __init__(self, file: Any, script: dict[str, Any], parents: Mapping[str, Any] | None = None) -> None:
        super().__init__(file)
        self._script, self._parents = script, parents or {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "__main__" and name in self._script:
            return self._script[name]
        if module == "multiprocessing.managers" and self.manager_key:
            importlib.import_module("multiprocessing").current_process().authkey = self.manager_key
        found = globals()[name] if module == __name__ else super().find_class(module, name)
        if found is script_globals:
            return functools.partial(_same, self._script)
        return self._parents.__getitem__ if found is parent_value else found


def _same(value: Any) -> Any:
    return value
