"""Turns a function and its arguments into the fields of a job."""

import functools
import hashlib
import json
import re
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..calls.pickling import Reducer, ScriptPickler, parent_value
from ..calls.script import Globals
from ..config.errors import BadInput
from .future import CallFuture
from .identity import Description, Identities, Identity
from .modules import Modules
from .pieces import CallFiles, Pieces, file_names
from .state import ModuleState

_DEFINITIONS_KEPT = 64
_LONGEST_PARAMETER = 200
_ONLY_INHERITED = re.compile(r"through inheritance|_thread\.R?[lL]ock")


class Shared(NamedTuple):
    """Something that the ledger stores once for all the calls that refer to it."""

    digest: str
    text: str
    files: Sequence[str] = ()


class PackedFunction(NamedTuple):
    """`map` packs its function once, and the script's globals and the modules' state with it."""

    text: str
    used: dict[str, None]
    parents: dict[str, CallFuture[Any]]
    definitions: dict[tuple[str, ...], Shared]  # The keys are the globals that the arguments use.
    description: Description | None
    name: str
    parameters: Sequence[str]
    kept: Sequence[Any]


class PackedCall(NamedTuple):
    identity: Identity | None  # Only a durable call has one.
    texts: list[str]
    shared: Sequence[Shared]
    files: list[str]
    parents: dict[str, CallFuture[Any]]
    kept: Sequence[Any]  # These objects must last until the call has ended.


class _CallPickler(ScriptPickler):
    def __init__(self, file: Pieces, owner: object, special: Reducer, last: Reducer | None = None) -> None:
        super().__init__(file, by_name=True, special=special)
        self._owner, self._last = owner, last
        self.parents: dict[str, CallFuture[Any]] = {}

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is not CallFuture:
            reduced = super().reducer_override(obj)
            if self._last and reduced is NotImplemented and (reduced := self._last(obj)) is not NotImplemented:
                self.kept.append(obj)
            return reduced
        if obj.owner is not self._owner:
            raise BadInput(
                "a call can depend only on futures of its own Executor; pass this one's result(), "
                "or use one Executor with options() for other resources"
            )
        self.parents[obj.name] = obj
        return parent_value, (obj.name,)


class Packer:
    """`owner` is that of the futures that calls may depend on. With an `environment`, calls get an identity.

    `special` pickles an argument that refers to something outside the pickle, and `inherited` does so for a global.
    """

    def __init__(
        self, files: CallFiles, owner: object, environment: dict[str, str] | None, special: Reducer, inherited: Reducer
    ) -> None:
        self._files, self._owner, self._special = files, owner, special
        self._lock = threading.RLock()
        self._modules = Modules()
        self._state = ModuleState(self._modules, files, inherited)
        self._globals = Globals(inherited, self._state.stand_in)
        self._identities = None
        if environment is not None:
            self._identities = Identities(self._modules, self._state, self._globals, self._described, environment)
        self._definitions: dict[tuple[tuple[str, str], ...], Shared] = {}
        self._initializer_files: list[str] = []
        self._initializer: list[Description] = []
        self._kept: Sequence[Any] = ()
        self._modules.refresh()
        self._modules_table = _shared(self._modules.table())
        self._first_state: dict[str, str] | None = None
        self._state_tables = (_shared({"state": {}}),) * 2

    def initializer(self, function: Callable[..., object], arguments: Sequence[Any]) -> dict[str, Any]:
        self._refresh()
        pickler = _CallPickler(pieces := Pieces(), None, self._special)
        try:
            pickler.dump((function, arguments))
        except (RuntimeError, TypeError) as error:
            if not _ONLY_INHERITED.search(str(error)):
                raise
            raise BadInput(
                "initargs holds a queue or a lock that only this process's children could share; "
                "use that of a Manager, as in multiprocessing.Manager().Queue()"
            ) from error
        text, definitions = pieces.stored(self._files), self._define(pickler.used)
        self._initializer_files, self._kept = [*file_names(text), *definitions.files], pickler.kept
        self._files.hold(self._initializer_files)
        self._initializer = [self._identities.describe((function, arguments))] if self._identities else []
        return {"call": text, **json.loads(definitions.text)}

    def function(self, function: Callable[..., Any], like: Callable[..., Any] | None = None) -> PackedFunction:
        """If `function` only passes the arguments on, `like` is the user's own."""
        self._refresh()
        pickler = _CallPickler(pieces := Pieces(), self._owner, self._special)
        pickler.dump(function)
        code = None if like else getattr(getattr(function, "__wrapped__", function), "__code__", None)
        parameters = code.co_varnames[hasattr(function, "__self__") : code.co_argcount] if code else ()
        name, text = str(getattr(like or function, "__name__", "call")), pieces.stored(self._files)
        with self._lock:
            description = self._identities.describe(function) if self._identities else None
        return PackedFunction(text, pickler.used, pickler.parents, {}, description, name, parameters, pickler.kept)

    def call(
        self,
        function: PackedFunction,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        place: Any,
        reducer: Reducer | None = None,
    ) -> PackedCall:
        """`place` is what else a durable call's result may depend on. `reducer` is tried after `special`."""
        pickler = _CallPickler(pieces := Pieces(), self._owner, self._special, reducer)
        pickler.dump((len(args), tuple(kwargs)))
        for argument in (*args, *kwargs.values()):
            pieces.cut()
            pickler.dump(argument)
        text, used, identity = pieces.stored(self._files), tuple(pickler.used), None
        with self._lock:
            if len(sys.modules) != self._modules.count:  # A lazy iterable may have imported one.
                self._refresh()
                function.definitions.clear()
            if not (definitions := function.definitions.get(used)):
                definitions = function.definitions[used] = self._define(function.used | pickler.used)
            if self._identities and function.description:
                arguments = self._identities.describe((place, args, kwargs))
                identity = self._identities.of([function.description, arguments, *self._initializer])
                self._refresh_modules()
            shared = (
                definitions,
                self._modules_table,
                *self._state_tables,
                *([_reached(identity.modules)] if identity else ()),
            )
            files = [*definitions.files, *self._state.files, *self._initializer_files]
        files += (*file_names(function.text), *file_names(text))
        parents, kept = function.parents | pickler.parents, [*function.kept, *pickler.kept]
        return PackedCall(identity, [function.text, text], shared, files, parents, kept)

    def _described(self, obj: Any) -> Any:
        return (CallFuture, (obj.identity,)) if type(obj) is CallFuture else self._special(obj)

    def _refresh(self) -> None:
        with self._lock:
            self._refresh_modules()
            if not self._state.refresh():
                return
            # The state may change before each call, so the ledger stores only the modules that differ from the first.
            if self._first_state is None:
                self._first_state = self._state.table
                self._state_tables = _shared({"state": self._first_state}), self._state_tables[1]
            changed = dict(sorted(self._state.table.items() - self._first_state.items()))
            self._state_tables = self._state_tables[0], _shared({"state": changed})
            if self._identities:
                self._identities.modules_have_changed()

    def _refresh_modules(self) -> None:
        if self._modules.refresh():
            self._modules_table = _shared(self._modules.table())
            if self._identities:
                self._identities.modules_have_changed()

    def _define(self, names: Iterable[str]) -> Shared:
        stamps = self._globals.stamps([*names, *self._state.used])
        key = tuple(stamps.items())
        if (known := self._definitions.get(key)) and (not known.files or self._files.are_present(known.files)):
            return known
        groups = []
        for group in self._globals.groups(stamps):
            self._globals.dump_group(group, pieces := Pieces())
            groups.append((group, pieces.stored(self._files)))
        if len(self._definitions) >= _DEFINITIONS_KEPT:
            self._definitions.clear()
        files = [name for _, text in groups for name in file_names(text)]
        known = self._definitions[key] = _shared({"stamps": stamps, "groups": groups}, files)
        return known


def _shared(value: dict[str, Any], files: Sequence[str] = ()) -> Shared:
    text = json.dumps(value)
    return Shared(hashlib.sha256(text.encode()).hexdigest()[:16], text, files)


@functools.lru_cache(maxsize=64)
def _reached(modules: frozenset[str]) -> Shared:
    return _shared({"modules": sorted(modules)})


def plain_arguments(function: PackedFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, str]:
    """A durable call's plain arguments are listed as a sweep's are, so that its results can be told apart."""
    named = {"function": function.name, **dict(zip(function.parameters, args, strict=False)), **kwargs}
    plain = ((name, value) for name, value in named.items() if isinstance(value, str | int | float))
    return {name: str(value) for name, value in plain if value.__sizeof__() < _LONGEST_PARAMETER}
