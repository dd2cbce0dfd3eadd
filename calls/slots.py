"""Lists the places in a module that hold its state: its variables, its classes' attributes and its functions' defaults.

A slot is the module's name and a path in it, such as `("settings", "Model", "RATE")`.
"""

import enum
import functools
import sys
from collections.abc import Iterator, Mapping
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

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


def attributes_of(module: object) -> dict[str, Any]:
    """Looking at a lazy module in the usual way would import it."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


class Layout:
    """A module's slots. A function or class that its source defines is no slot itself, but is one of the `owners`."""

    def __init__(self, name: str) -> None:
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
        if isinstance(owner, enum.EnumMeta):
            return
        self.owners.append(owner)
        self._add_members(place, vars(owner))
        if type(owner) is FunctionType:
            self.slots |= {(*place, name): value for name in DEFAULTS if (value := getattr(owner, name))}

    def _definition(self, value: Any, path: str) -> Any:
        if issubclass(type(value), type):
            return value if (value.__module__, value.__qualname__) == (self._name, path) else None
        function = _inside(value)
        is_own = type(function) is FunctionType and function.__globals__ is self.variables
        return function if is_own and function.__code__.co_qualname == path else None

    def _is_state(self, name: str, value: Any) -> bool:
        if name.startswith("__") and name.endswith("__"):
            # A method that a decorator has generated, as those of a dataclass, has no file.
            return type(value) is FunctionType and value.__globals__.get("__name__") == "__main__"
        is_submodule = attributes_of(value).get("__name__") == f"{self._name}.{name}"
        return not (is_submodule or name in _OF_PYTHON or type(value) in _DESCRIPTORS)


def _inside(value: Any) -> Any:
    return getattr(value, _INSIDE[type(value)]) if type(value) in _INSIDE else value


def _owner(slot: Slot) -> Any:
    owner: Any = sys.modules.get(slot[0])
    for name in slot[1:-1]:
        owner = _inside(getattr(owner, "__dict__", {}).get(name))
    return owner


def value_in(slot: Slot) -> Any:
    owner = _owner(slot)
    if slot[-1] in DEFAULTS:
        return getattr(owner, slot[-1], MISSING)
    return getattr(owner, "__dict__", {}).get(slot[-1], MISSING)


def put(slot: Slot, value: Any) -> None:
    if (owner := _owner(slot)) is not None and value_in(slot) is not value:
        setattr(owner, slot[-1], value)


def members_of(value: Any, own_modules: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
    """Yields the key and the value of each part of a container, or of an object of the user's own class."""
    kind = type(value)
    if issubclass(kind, dict):
        yield from ((f"[{key!r}]", member) for key, member in list(value.items()))
    elif issubclass(kind, (list, tuple)):
        yield from ((f"[{index}]", member) for index, member in enumerate(value))
    if kind.__module__ in own_modules or kind.__module__ in ("__main__", "types", "argparse"):
        yield from ((f".{name}", member) for name, member in list(getattr(value, "__dict__", {}).items()))
