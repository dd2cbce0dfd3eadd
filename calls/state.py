"""Pickles the state of the user's own modules, and describes any value by a digest that is the same in each run.

Stored pickles name the functions in this module, so those must stay here.
"""

import contextlib
import dis
import functools
import importlib
import io
import operator
import re
import sys
import threading
from collections.abc import Callable, Container, Mapping
from contextvars import Context, ContextVar
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

from .pickling import (
    CACHED_FUNCTION,
    DISPATCHER,
    LOCKS,
    Reducer,
    ScriptPickler,
    script_globals,
    with_cache,
    with_dispatch,
)
from .script import Digest
from .slots import DEFAULTS, Slot, attributes_of, is_cached_singleton, members_of

_TRACKING_ID = re.compile(r"[0-9a-f]{32}")  # cloudpickle gives each class a random one.
_OF_FUNCTION = ("__name__", "__qualname__", "__module__", "__doc__", "__dict__", *DEFAULTS)
_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_DEEPEST = 8


class Unsent(NamedTuple):
    """Stands for an object that can't be pickled. The node takes the one that its own import has made."""

    slot: Slot
    path: str  # This leads from the slot's value to the object, as in `['a'].connection`.
    kind: str
    is_replaced: bool = False  # It may not be the one that the import has made.

    def __str__(self) -> str:
        return ".".join(self.slot) + self.path


def made_by_import(*fields: Any) -> Any:
    """An interpreter puts the real look-up in the place of this function."""
    raise NotImplementedError(Unsent(*fields))


def kind_of(value: Any) -> str:
    kind = type(value)
    name = getattr(value, "name", "") if issubclass(kind, io.IOBase) else ""
    if (kind.__module__, kind.__name__) == ("sqlite3", "Connection"):
        with contextlib.suppress(Exception):  # It may be closed, or belong to another thread.
            name = value.execute("pragma database_list").fetchone()[2] or f"after {value.total_changes} changes"
    return f"{kind.__module__}.{kind.__qualname__}" + (f" {name}" if name and isinstance(name, str) else "")


def bound_function(home: str, code: CodeType, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(importlib.import_module(home)), closure=closure)


def with_cached_value(function: Callable[[], Any], parameters: dict[str, Any], values: list[Any]) -> Any:
    cached = with_cache(functools.wraps(function)(lambda: values.pop() if values else function()), parameters)
    cached()
    cached.__wrapped__ = function
    return cached


def event(is_set: bool) -> threading.Event:
    made = threading.Event()
    if is_set:
        made.set()
    return made


def context_variable(name: str, defaults: list[Any], values: list[Any]) -> ContextVar[Any]:
    variable: ContextVar[Any] = ContextVar(name, default=defaults[0]) if defaults else ContextVar(name)
    for value in values:
        variable.set(value)
    return variable


def _values_of(variable: ContextVar[Any]) -> list[Any]:
    with contextlib.suppress(LookupError):
        return [variable.get()]
    return []


def _reduce_holder(obj: Any, own_modules: Container[str]) -> Any:
    """These hold state that a plain pickle would refuse or leave out."""
    kind = type(obj)
    if kind is threading.Event:
        return event, (obj.is_set(),)
    if kind is threading.local:
        return threading.local, (), dict(vars(obj)), None, None, fill
    if kind is ContextVar:
        return context_variable, (obj.name, Context().run(_values_of, obj), _values_of(obj))
    if kind is FunctionType and obj.__code__ is DISPATCHER and obj.__module__ in own_modules:
        return with_dispatch, (dict(obj.registry),)
    if is_cached_singleton(obj) and obj.__module__ in own_modules and obj.cache_info().currsize:
        return with_cached_value, (obj.__wrapped__, obj.cache_parameters(), [obj()])
    return NotImplemented


def empty_cell() -> CellType:
    return CellType()


def fill(target: Any, attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


class StatePickler(ScriptPickler):
    """A function that a module holds keeps that module's variables, and the variables that it shares with others."""

    def __init__(
        self,
        file: Any,
        own_modules: Mapping[str, Any] | None,
        unsent: Mapping[int, Unsent] | None = None,
        *,
        by_name: bool = False,
        special: Reducer | None = None,
    ) -> None:
        """Without `own_modules`, it pickles as a `ScriptPickler` does."""
        super().__init__(file, by_name=by_name, special=special)
        self._own_modules, self._unsent = own_modules, unsent or {}
        self.renews_locks = self.renews_locks and own_modules is None

    def reducer_override(self, obj: Any) -> Any:
        if self._own_modules is None:
            return super().reducer_override(obj)
        kind = type(obj)
        if unsent := self._unsent.get(id(obj)):
            return made_by_import, tuple(unsent)
        if kind is CellType:
            with contextlib.suppress(ValueError):
                return empty_cell, (), {"cell_contents": obj.cell_contents}, None, None, fill
            return empty_cell, ()
        if issubclass(kind, io.IOBase) and not issubclass(kind, (io.StringIO, io.BytesIO)):
            raise TypeError("cloudpickle would send a copy of the file's text")
        if (reduced := _reduce_holder(obj, self._own_modules)) is not NotImplemented:
            return reduced
        return self._reduce_function(obj) if kind is FunctionType else super().reducer_override(obj)

    def _reduce_function(self, function: FunctionType) -> Any:
        # For a function that its name doesn't lead to, cloudpickle would first search all modules, which is slow.
        home = not _has_its_name(function) and self._home_of(function, is_found_by_name=False)
        if not home:
            reduced = super().reducer_override(function)
            if not (home := self._home_of(function, is_found_by_name=reduced is NotImplemented)):
                return reduced
        attributes = {name: getattr(function, name) for name in _OF_FUNCTION}
        return bound_function, (home, function.__code__, function.__closure__), attributes, None, None, fill

    def _home_of(self, function: FunctionType, *, is_found_by_name: bool) -> str | None:
        """A wrapper takes the name of what it wraps, and on the node that name may lead to the bare function."""
        home = function.__globals__.get("__name__")
        is_wrapper = (home, function.__code__.co_qualname) != (function.__module__, function.__qualname__)
        if is_found_by_name and not (is_wrapper and function.__module__ in (self._own_modules or ())):
            return None
        if function.__globals__ is script_globals():
            if not is_found_by_name:
                return None
            self.used |= dict.fromkeys(name for name in _names_in(function.__code__) if name in function.__globals__)
        return home if attributes_of(sys.modules.get(home or "")) is function.__globals__ else None


def _has_its_name(function: FunctionType) -> bool:
    """A lambda or an inner function has not, and a decorator may have put another object there."""
    with contextlib.suppress(AttributeError, KeyError):
        return operator.attrgetter(function.__qualname__)(sys.modules[function.__module__]) is function
    return False


def _names_in(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if type(constant) is CodeType for name in _names_in(constant))
    return [*code.co_names, *inner]


def unpicklable_parts(slot: Slot, value: Any, own_modules: Mapping[str, Any]) -> dict[int, tuple[Unsent, Any]]:
    """Returns each smallest part that can't be pickled, by its id. A foreign object counts as one part."""
    found: dict[int, tuple[Unsent, Any]] = {}
    seen: set[int] = set()

    def is_picklable(part: Any) -> bool:
        try:
            StatePickler(Digest(), own_modules, {key: unsent for key, (unsent, _) in found.items()}).dump(part)
        except Exception:
            return False
        return True

    def visit(part: Any, path: str, depth: int) -> None:
        if type(part) in _SCALARS or id(part) in seen or is_picklable(part):
            return
        seen.add(id(part))
        for key, member in members_of(part, own_modules) if depth else ():
            visit(member, path + key, depth - 1)
        # A pickler does not ask how to pickle a plain container, so its holder has to stand for it.
        if type(part) not in (dict, list, tuple, set, frozenset) and not is_picklable(part):
            found[id(part)] = Unsent(slot, path, kind_of(part)), part

    visit(value, "", _DEEPEST)
    return found


def is_lock(kind: str) -> bool:
    return any(kind == f"{one.__module__}.{one.__qualname__}" for one in LOCKS)


class Describer(StatePickler):
    """Sees just what a pickler sends. Unlike a pickle, its digest ignores comments, line numbers and sets' order."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.digest = Digest()
        super().__init__(self.digest, *arguments, **options)
        self._like = functools.partial(type(self), *arguments, **options)
        self.modules: set[str] = set()  # The value refers to these, or its code imports them.
        self.words: set[str] = set()  # These are the strings and the names in its code.
        self._open_sets: set[int] = set()

    def pack_code(self, code: CodeType) -> object:
        return code

    def persistent_id(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is str:  # A pickle shows which equal strings are one object, which varies.
            return obj.encode(errors="surrogatepass")
        if kind not in (set, frozenset) or id(obj) in self._open_sets:
            return None
        return kind, sorted(self._digest_of(member, obj) for member in obj)

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is TypeVar:
            return TypeVar, (obj.__name__,)
        if kind is CodeType:
            return self._reduce_code(obj)
        is_class = issubclass(kind, type)
        if issubclass(kind, ModuleType):
            self.modules.add(str(attributes_of(obj).get("__name__")))
        elif is_class or kind in (FunctionType, CACHED_FUNCTION, BuiltinFunctionType):
            self.modules.add(str(obj.__module__))
        reduced = super().reducer_override(obj)
        if not (is_class or kind is FunctionType) or type(reduced) is not tuple or len(reduced) < 3:
            return reduced
        make, arguments, state, *rest = reduced
        if make is bound_function:
            self.modules.add(arguments[0])
            return reduced
        attributes, slots = state
        if is_class:
            arguments = tuple(one for one in arguments if not (type(one) is str and _TRACKING_ID.fullmatch(one)))
            return make, arguments, (attributes | {"__firstlineno__": None}, slots), *rest
        self.modules.update(module.__name__ for module in slots.pop("_cloudpickle_submodules"))
        return make, (arguments[0],), (attributes, slots), *rest

    def _reduce_code(self, code: CodeType) -> Any:
        self.words.update(code.co_names, (constant for constant in code.co_consts if type(constant) is str))
        self.modules |= _imports_of(code)
        counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
        names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
        return tuple, ((code.co_code, code.co_exceptiontable, code.co_consts, counts, names),)

    def _digest_of(self, member: Any, owner: Any) -> str:
        if type(member) in _SCALARS:
            return ascii(member)
        describer = self._like()
        describer.modules, describer.words, describer.used = self.modules, self.words, self.used
        describer._open_sets = self._open_sets | {id(owner)}
        describer.dump(member)
        return str(describer.digest)


@functools.lru_cache(maxsize=1024)
def _imports_of(code: CodeType) -> set[str]:
    names, module = set(), ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            names.add(module := instruction.argval)
        elif instruction.opname == "IMPORT_FROM":
            names.add(f"{module}.{instruction.argval}")
    return names
