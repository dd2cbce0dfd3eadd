"""Turns a function and its arguments into the fields of a job."""

import hashlib
import json
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..calls.pickling import ScriptPickler, parent_value
from ..calls.script import dump_group, groups_of, stamps_of
from ..config.errors import BadInput
from .future import CallFuture
from .identity import Identities
from .modules import Modules
from .pieces import CallFiles, Pieces, file_names

_DEFINITIONS_KEPT = 64
_LONGEST_PARAMETER = 200


class Shared(NamedTuple):
    """Something that the ledger stores once for all the calls that refer to it."""

    digest: str
    text: str
    files: Sequence[str] = ()


class PackedFunction(NamedTuple):
    """`map` packs its function once, and the script's globals with it."""

    text: str
    used: dict[str, None]
    parents: dict[str, CallFuture[Any]]
    definitions: dict[tuple[str, ...], Shared]  # The keys are the globals that the arguments use.
    identity: str
    name: str
    parameters: Sequence[str]


class PackedCall(NamedTuple):
    name: str | None  # Only a durable call has one here.
    fields: dict[str, Any]
    shared: Sequence[Shared]
    files: list[str]
    parents: dict[str, CallFuture[Any]]


class _CallPickler(ScriptPickler):
    def __init__(self, file: Pieces, owner: object) -> None:
        super().__init__(file, by_name=True)
        self._owner = owner
        self.parents: dict[str, CallFuture[Any]] = {}

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, CallFuture):
            return super().reducer_override(obj)
        if obj.owner is not self._owner:
            raise BadInput(
                "a call can depend only on futures of its own Executor; pass this one's result(), "
                "or use one Executor with options() for other resources"
            )
        self.parents[obj.name] = obj
        return parent_value, (obj.name,)


class Packer:
    """`owner` is that of the futures that calls may depend on. With an `environment`, calls are named by identity."""

    def __init__(self, files: CallFiles, owner: object, environment: dict[str, str] | None) -> None:
        self._files, self._owner = files, owner
        self._lock = threading.RLock()
        self._modules = Modules()
        self._identities = None if environment is None else Identities(self._modules, environment)
        self._definitions: dict[tuple[tuple[str, str], ...], Shared] = {}
        self._occurrences = Counter[str]()
        self._initializer_files: list[str] = []
        self._initializer_identity = ""
        self._modules.refresh()
        self._modules_table = _shared(self._modules.table())

    def initializer(self, function: Callable[..., object], arguments: Sequence[Any]) -> dict[str, Any]:
        pickler = _CallPickler(pieces := Pieces(), None)
        pickler.dump((function, arguments))
        text, definitions = pieces.stored(self._files), self._define(pickler.used)
        self._initializer_files = [*file_names(text), *definitions.files]
        self._files.hold(self._initializer_files)
        self._initializer_identity = self._identity((function, arguments))
        return {"call": text, **json.loads(definitions.text)}

    def function(self, function: Callable[..., Any], like: Callable[..., Any] | None = None) -> PackedFunction:
        """If `function` only passes the arguments on, `like` is the user's own."""
        pickler = _CallPickler(pieces := Pieces(), self._owner)
        pickler.dump(function)
        code = None if like else getattr(getattr(function, "__wrapped__", function), "__code__", None)
        parameters = code.co_varnames[hasattr(function, "__self__") : code.co_argcount] if code else ()
        name = str(getattr(like or function, "__name__", "call"))
        text, identity = pieces.stored(self._files), self._identity(function)
        return PackedFunction(text, pickler.used, pickler.parents, {}, identity, name, parameters)

    def call(self, function: PackedFunction, args: Sequence[Any], kwargs: Mapping[str, Any], place: Any) -> PackedCall:
        """`place` is what else a durable call's result may depend on."""
        pickler = _CallPickler(pieces := Pieces(), self._owner)
        pickler.dump((len(args), tuple(kwargs)))
        for argument in (*args, *kwargs.values()):
            pieces.cut()
            pickler.dump(argument)
        text, used = pieces.stored(self._files), tuple(pickler.used)
        if not (definitions := function.definitions.get(used)):
            definitions = function.definitions[used] = self._define(function.used | pickler.used)
        fields: dict[str, Any] = {"call": [function.text, text]}
        name = None
        with self._lock:
            if self._identities:
                identity = self._identity((function.identity, self._initializer_identity, place, args, kwargs))[:16]
                self._occurrences[identity] += 1
                stem, count = re.sub(r"[^A-Za-z0-9_]", "", function.name)[:40] or "call", self._occurrences[identity]
                name = f"{stem}-{identity}" + (f"-{count}" if count > 1 else "")
                fields["params"] = _parameters(function, args, kwargs)
            modules = self._current_modules()
        fields["shared"] = [definitions.digest, modules.digest]
        files = [*file_names(function.text), *file_names(text), *definitions.files, *self._initializer_files]
        return PackedCall(name, fields, (definitions, modules), files, function.parents | pickler.parents)

    def _identity(self, value: Any) -> str:
        if not self._identities:
            return ""
        with self._lock:
            self._current_modules()
            return self._identities.of(value)

    def _current_modules(self) -> Shared:
        if self._modules.refresh():
            self._modules_table = _shared(self._modules.table())
        return self._modules_table

    def _define(self, names: Iterable[str]) -> Shared:
        stamps = stamps_of(names)
        key = tuple(stamps.items())
        if (known := self._definitions.get(key)) and (not known.files or self._files.are_present(known.files)):
            return known
        groups = []
        for group in groups_of(list(stamps)):
            dump_group(group, pieces := Pieces())
            groups.append((group, pieces.stored(self._files)))
        if len(self._definitions) >= _DEFINITIONS_KEPT:
            self._definitions.clear()
        files = [name for _, text in groups for name in file_names(text)]
        known = self._definitions[key] = _shared({"stamps": stamps, "groups": groups}, files)
        return known


def _shared(value: dict[str, Any], files: Sequence[str] = ()) -> Shared:
    text = json.dumps(value)
    return Shared(hashlib.sha256(text.encode()).hexdigest()[:16], text, files)


def _parameters(function: PackedFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[tuple[str, str]]:
    """A durable call's plain arguments are listed as a sweep's are, so that its results can be told apart."""
    named = {"function": function.name, **dict(zip(function.parameters, args, strict=False)), **kwargs}
    plain = ((name, value) for name, value in named.items() if isinstance(value, str | int | float))
    short = ((name, str(value)) for name, value in plain if value.__sizeof__() < _LONGEST_PARAMETER)
    return list(short)
