"""Carries the globals of the user's script from one process to another.

They travel as definitions: `stamps` has a digest of each global, and `groups` has lists of names, each with a pickle of
their values. Globals that share an object are in one group, so that they still share it afterwards.
"""

import hashlib
import io
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

from .pickling import SCRIPT_GLOBALS, Reducer, ScriptPickler, ScriptUnpickler, script_globals

K = TypeVar("K", bound=Hashable)

# It makes no difference whether two globals share one of these. The insides of a function or a class show if they do.
_NEVER_GROUPED = (str, bytes, tuple, frozenset, type, FunctionType, BuiltinFunctionType, ModuleType, CodeType)


class Digest:
    """A file that keeps only a digest of what is written to it."""

    def __init__(self) -> None:
        self._hash, self.size = hashlib.sha256(), 0

    def write(self, data: Any) -> None:
        data = data if isinstance(data, bytes) else raw_bytes(data)
        self._hash.update(data)
        self.size += len(data)

    def __str__(self) -> str:
        return self._hash.hexdigest()[:32]


def raw_bytes(data: Any) -> memoryview:
    """A pickler writes a large array as it is, perhaps in Fortran's order."""
    return data.raw() if hasattr(data, "raw") else memoryview(data)


class Globals:
    """Pickles the script's globals. `stand_in` may give something else to pickle in the place of one."""

    def __init__(self, special: Reducer | None = None, stand_in: Callable[[Any], Any] = lambda value: value) -> None:
        self.special, self._stand_in = special, stand_in

    def value(self, name: str) -> Any:
        return self._stand_in(script_globals()[name])

    def stamps(self, names: Iterable[str], is_wanted: Callable[[Any], bool] = lambda _: True) -> dict[str, str]:
        """Returns a digest of each of these globals, and of all that they use. Each comes after those that it uses."""
        script, seen, stamps = script_globals(), set(), {}

        def visit(name: str) -> None:
            if name not in seen and name in script and is_wanted(script[name]):
                seen.add(name)
                try:
                    pickler = self._dump(self.value(name), digest := Digest())
                except Exception as error:
                    error.add_note(f"The call uses the global {name!r}, which can't be pickled.")
                    raise
                for used in pickler.used:
                    visit(used)
                stamps[name] = str(digest)

        for name in names:
            visit(name)
        return stamps

    def groups(self, names: Iterable[str]) -> list[list[str]]:
        return sharing({name: objects_in(self._dump(self.value(name), Digest())) for name in names})

    def dump_group(self, names: list[str], file: Any) -> None:
        self._dump(list(map(self.value, names)), file)

    def _dump(self, value: Any, file: Any) -> ScriptPickler:
        pickler = ScriptPickler(file, by_name=False, special=self.special)
        pickler.dump(value)
        return pickler


def objects_in(pickler: ScriptPickler) -> dict[int, Any]:
    """Returns, by id, those of the objects that it has pickled for which it matters who shares them."""
    found = ((key, value) for key, (_, value) in pickler.memo.copy().items() if value is not SCRIPT_GLOBALS)
    return {key: value for key, value in found if not issubclass(type(value), _NEVER_GROUPED)}


def sharing(objects: Mapping[K, Iterable[int]]) -> list[list[K]]:
    """Groups the keys that have an object in common. The keys keep their order within a group."""
    leaders, holders = {key: key for key in objects}, dict[int, K]()

    def leader(key: K) -> K:
        while leaders[key] != key:
            leaders[key] = key = leaders[leaders[key]]
        return key

    for key, ids in objects.items():
        for other in {holders.setdefault(one, key) for one in ids}:
            leaders[leader(other)] = key
    groups: dict[K, list[K]] = {key: [] for key in objects if leaders[key] == key}
    for key in objects:
        groups[leader(key)].append(key)
    return list(groups.values())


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


def is_interpreter() -> bool:
    return isinstance(sys.modules["__main__"], Script)
