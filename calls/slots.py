"""Lists the places in a module that hold its state: its variables, its classes' attributes and its functions' defaults.

A slot is the module's name and a path in it, such as `("settings", "Model", "RATE")`.
"""

import abc
import enum
import functools
import operator
import sys
from collections.abc import Callable, Container, Iterator, Mapping
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from .pickling import CACHED_FUNCTION

Slot = tuple[str, ...]

MISSING: Any = object()
DEFAULTS = ("__defaults__", "__kwdefaults__")
_INSIDE = {
    **dict.fromkeys((staticmethod, classmethod), "__func__"),
    CACHED_FUNCTION: "__wrapped__",
    property: "fget",
    functools.cached_property: "func",
}
_OF_PYTHON = ("_abc_impl", "_is_protocol", "_is_runtime_protocol")
# Python makes these for a class's slots and a named tuple's fields.
_DESCRIPTORS = (GetSetDescriptorType, MemberDescriptorType, type(vars(functools._CacheInfo)["hits"]))


_VARIADIC = 0x0C  # These flags of a function's code stand for *args and **kwargs.
_REGISTERED, _OF_MEMBERS, _SUBCLASSES = "<registered>", "<of members>", "<subclasses>"


class _Aspect(NamedTuple):
    """State that is not among an owner's own attributes."""

    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object]


def _attribute(name: str) -> _Aspect:
    return _Aspect(operator.attrgetter(name), lambda owner, value: setattr(owner, name, value))


def _registered(owner: type) -> list[type]:
    references = abc._get_dump(owner)[0] if isinstance(owner, abc.ABCMeta) else ()  # type: ignore[attr-defined]
    return sorted(filter(None, (reference() for reference in references)), key=repr)


def _of_members(owner: Any) -> dict[str, dict[str, Any]]:
    members: Any = owner.__members__.items() if isinstance(owner, enum.EnumMeta) else ()
    found = {name: {key: one for key, one in vars(member).items() if key[0] != "_"} for name, member in members}
    return {name: attributes for name, attributes in found.items() if attributes}


def _set_of_members(owner: Any, members: Mapping[str, dict[str, Any]]) -> None:
    for name, attributes in members.items():
        vars(owner[name]).update(attributes)


_ASPECTS = {
    **{name: _attribute(name) for name in (*DEFAULTS, "__code__")},
    _REGISTERED: _Aspect(_registered, lambda owner, kinds: list(map(owner.register, kinds))),
    _OF_MEMBERS: _Aspect(_of_members, _set_of_members),
    _SUBCLASSES: _Aspect(type.__subclasses__, lambda *_: None),  # Unpickling them imports their modules.
}


def attributes_of(module: object) -> dict[str, Any]:
    """Looking at a lazy module in the usual way would import it."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


class Layout:
    """A module's slots. A function or class that its source defines is no slot itself, but is one of the `owners`."""

    def __init__(self, name: str, conditional: Container[str] = (), *, lists_subclasses: bool = False) -> None:
        """Another import may define other functions under the names in `conditional`."""
        self._conditional, self._lists_subclasses = conditional, lists_subclasses
        self._name, self.variables = name, attributes_of(sys.modules.get(name))
        self.slots: dict[Slot, Any] = {}
        self.owners: list[Any] = []
        self._add_members((name,), self.variables)

    def _add_members(self, place: Slot, members: Mapping[str, Any]) -> None:
        for name, value in list(members.items()):
            if (owner := self._definition(value, ".".join([*place[1:], name]))) is not None:
                self._add_owner((*place, name), owner)
            elif self._is_state(name, value):
                self.slots[*place, name] = value

    def _add_owner(self, place: Slot, owner: Any) -> None:
        aspects: list[str] = []
        if type(owner) is FunctionType:
            aspects += (*DEFAULTS, *["__code__"] * any(name in self._conditional for name in place[1:]))
        else:
            aspects += (_REGISTERED, _OF_MEMBERS, *[_SUBCLASSES] * self._lists_subclasses)
        self.slots |= {(*place, name): value for name in aspects if (value := _ASPECTS[name].read(owner))}
        if not isinstance(owner, enum.EnumMeta):
            self.owners.append(owner)
            self._add_members(place, vars(owner))

    def _definition(self, value: Any, path: str) -> Any:
        if issubclass(type(value), type):
            return value if (value.__module__, value.__qualname__) == (self._name, path) else None
        if is_cached_singleton(value) and "." not in path:
            return None
        function = _inside(value)
        is_own = type(function) is FunctionType and function.__globals__ is self.variables
        return function if is_own and function.__code__.co_qualname == path else None

    def _is_state(self, name: str, value: Any) -> bool:
        if name.startswith("__") and name.endswith("__"):
            # A method that a decorator has generated, as those of a dataclass, has no file.
            return type(value) is FunctionType and value.__globals__.get("__name__") == "__main__"
        is_submodule = attributes_of(value).get("__name__") == f"{self._name}.{name}"
        return not (is_submodule or name in _OF_PYTHON or type(value) in _DESCRIPTORS)


def is_cached_singleton(value: Any) -> bool:
    """Code may change what such a function has returned, as it would a variable."""
    code = type(value) is CACHED_FUNCTION and getattr(value.__wrapped__, "__code__", None)
    return bool(code and not code.co_argcount and not code.co_kwonlyargcount and not code.co_flags & _VARIADIC)


def _inside(value: Any) -> Any:
    return getattr(value, _INSIDE[type(value)]) if type(value) in _INSIDE else value


def _owner(slot: Slot) -> Any:
    owner: Any = sys.modules.get(slot[0])
    for name in slot[1:-1]:
        owner = _inside(getattr(owner, "__dict__", {}).get(name))
    return owner


def value_in(slot: Slot) -> Any:
    owner = _owner(slot)
    if slot[-1] in _ASPECTS:
        return _ASPECTS[slot[-1]].read(owner) if _is_defined_at(slot, owner) else MISSING
    return getattr(owner, "__dict__", {}).get(slot[-1], MISSING)


def put(slot: Slot, value: Any) -> None:
    if (owner := _owner(slot)) is None or value_in(slot) is value:
        return
    if slot[-1] not in _ASPECTS:
        setattr(owner, slot[-1], value)
    elif _is_defined_at(slot, owner):
        _ASPECTS[slot[-1]].write(owner, value)


def _is_defined_at(slot: Slot, owner: Any) -> bool:
    """On the node, the name may stand for a function of another module, which must stay as it is."""
    is_for_functions = slot[-1] in (*DEFAULTS, "__code__")
    return getattr(owner, "__module__", None) == slot[0] and (type(owner) is FunctionType) == is_for_functions


def members_of(value: Any, own_modules: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
    """Yields the key and the value of each part of a container, or of an object of the user's own class."""
    kind = type(value)
    if issubclass(kind, dict):
        yield from ((f"[{key!r}]", member) for key, member in list(value.items()))
    elif issubclass(kind, (list, tuple)):
        yield from ((f"[{index}]", member) for index, member in enumerate(value))
    if kind.__module__ in own_modules or kind.__module__ in ("__main__", "types", "argparse"):
        yield from ((f".{name}", member) for name, member in list(getattr(value, "__dict__", {}).items()))
