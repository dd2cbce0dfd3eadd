"""Carries the globals of the user's script from one process to another.

They travel as definitions: `stamps` has a digest of each global, and `groups` has lists of names, each with a pickle of
their values. Globals that share an object are in one group, so that they still share it afterwards.
"""

import hashlib
import io
from collections.abc import Callable, Iterable, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from .pickling import SCRIPT_GLOBALS, ScriptPickler, ScriptUnpickler, script_globals

# It makes no difference whether two globals share one of these. The insides of a function or a class show if they do.
_NEVER_GROUPED = (str, bytes, tuple, frozenset, type, FunctionType, BuiltinFunctionType, ModuleType, CodeType)


class Digest:
    """A file that keeps only a digest of what is written to it."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def write(self, data: Any) -> None:
        self._hash.update(data if isinstance(data, bytes) else raw_bytes(data))

    def __str__(self) -> str:
        return self._hash.hexdigest()[:32]


def raw_bytes(data: Any) -> memoryview:
    """A pickler writes a large array as it is, perhaps in Fortran's order."""
    return data.raw() if hasattr(data, "raw") else memoryview(data)


def stamps_of(names: Iterable[str], is_wanted: Callable[[Any], bool] = lambda _: True) -> dict[str, str]:
    """Returns a digest of each of these globals, and of all that they use. Each comes after those that it uses."""
    script, seen, stamps = script_globals(), set(), {}

    def visit(name: str) -> None:
        if name not in seen and name in script and is_wanted(script[name]):
            seen.add(name)
            pickler = ScriptPickler(digest := Digest(), by_name=False)
            try:
                pickler.dump(script[name])
            except Exception as error:
                error.add_note(f"The call uses the global {name!r}, which can't be pickled.")
                raise
            for used in pickler.used:
                visit(used)
            stamps[name] = str(digest)

    for name in names:
        visit(name)
    return stamps


def groups_of(names: list[str]) -> list[list[str]]:
    script, groups = script_globals(), list[tuple[list[str], dict[int, Any]]]()
    for name in names:
        pickler = ScriptPickler(Digest(), by_name=False)
        pickler.dump(script[name])
        members, objects = [name], pickler.memo.copy()
        for group in [group for group in groups if _share_an_object(group[1], objects)]:
            groups = [other for other in groups if other is not group]
            members, objects = group[0] + members, group[1] | objects
        groups.append((members, objects))
    return [members for members, _ in groups]


def _share_an_object(one: Mapping[int, Any], other: Mapping[int, Any]) -> bool:
    shared = (one[key][1] for key in one.keys() & other.keys())
    return any(not isinstance(value, _NEVER_GROUPED) and value is not SCRIPT_GLOBALS for value in shared)


def dump_group(names: list[str], file: Any) -> None:
    ScriptPickler(file, by_name=False).dump([script_globals()[name] for name in names])


def load_group(names: list[str], data: bytes, script: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(names, ScriptUnpickler(io.BytesIO(data), script).load(), strict=True))


class Script(ModuleType):
    """The `__main__` of an interpreter. A global keeps what calls do to it, until the submitter's own value changes."""

    __slots__ = ("_initialized", "_loaded_with", "_rebound", "_stamps")  # These are no globals of the script.

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._stamps: dict[str, str] = {}
        self._loaded_with: dict[str, str] = {}  # This is the pickle that each global came from.
        self._initialized: set[str] = set()  # The initializer may have filled these, so they keep their objects.
        self._rebound: set[str] = set()  # It has given these other values, which stay whatever the submitter's are.

    def initialize(self, initializer: dict[str, Any], read: Callable[[str], bytes]) -> None:
        script = vars(self)
        self.define(initializer, read)
        function, arguments = ScriptUnpickler(io.BytesIO(read(initializer["call"])), script).load()
        before = dict(script)
        function(*arguments)
        self._initialized = set(self._stamps)
        self._rebound = {name for name, value in script.items() if before.get(name, before) is not value}

    def define(self, definitions: dict[str, Any], read: Callable[[str], bytes]) -> None:
        stamps, script = definitions["stamps"], vars(self)
        for names, text in definitions["groups"]:
            changed = {name for name in names if self._stamps.get(name) != stamps[name]} - self._rebound
            others = set(names) - self._initialized - self._rebound
            if changed or len({self._loaded_with.get(name) for name in others}) > 1:
                for name, value in load_group(names, read(text), script).items():
                    if name in changed or name in others:
                        script[name], self._stamps[name], self._loaded_with[name] = value, stamps[name], text
