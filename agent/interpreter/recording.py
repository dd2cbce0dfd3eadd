"""Records what a durable call uses beside what was sent: files, the command line, variables and modules.

What a call has used may stay in the process, as in a cache. Every later call then depends on it too.
"""

import contextlib
import gc
import glob
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

from ...calls.importer import Importer
from ...calls.pickling import CACHED_FUNCTION
from ...calls.slots import attributes_of
from ...model.reasons import Why
from ...provenance.record import Files, Role, encode
from ...provenance.versions import GONE, Version, file_status, matches, missing_read, present_version
from .watching import Uses, Watcher

_MOST_OBJECTS = 200_000
_MOST_ADDITIONS = 20  # Past this many, a new process is better than ever longer records.
_LONGEST_PATH = 4096
_CONTAINERS = (dict, list, tuple, set, frozenset)

Entry = tuple[str, str]


class Recorder:
    def __init__(self, importer: Importer, own_folders: Sequence[str]) -> None:
        self._importer, self._lasting = importer, Uses()
        self._watcher = Watcher(self._lasting, own_folders, lambda name: name in importer.modules)
        self._entries: dict[int, tuple[int, list[Entry]]] = {}
        self.reached: Sequence[str] = ()  # The call's code leads to these of the user's modules.
        self._declared: list[Entry] = []
        self._footprint: int | None = None
        self._last_tokens: set[str] = set()
        self._additions = self._module_count = 0

    @property
    def is_full(self) -> bool:
        return self._additions > _MOST_ADDITIONS

    def prepare(self) -> None:
        """Until `begin`, all that is used counts for every call."""
        self._watcher.current, self._declared = self._lasting, []

    def begin(self, *, has_new_state: bool) -> None:
        self._watcher.current = Uses()
        if has_new_state:
            self._footprint = None

    def note_arguments(self, call: Any, fields: Mapping[str, Any]) -> None:
        """A library that is written in C may open these unseen."""
        for text in _texts_in(call):
            self._watcher.named(text)
        with self._watcher.paused():
            reads, writes = (list(_patterns(fields.get(key, ()))) for key in ("reads", "writes"))
            for pattern in reads:
                found = map(self._watcher.version, matches(pattern, whole_folders=True))
                self._declared.append(encode(Role.READ, Files([one for one in found if one.size != GONE], [pattern])))
            if self._footprint is None or len(sys.modules) != self._module_count:
                self._footprint = self._take_footprint()
            if absent := missing_read(reads, writes):
                raise FileNotFoundError(str(Why.READ_MISSING(path=absent)))

    def end(self, fields: Mapping[str, Any], *, is_sent: bool = True) -> tuple[tuple[str, str | None], ...]:
        """Returns the call's record."""
        uses, lasting = self._watcher.current or Uses(), self._lasting
        self._watcher.note_imported_files()
        self._watcher.current = None
        uses.files = {path: version for path, version in uses.files.items() if _is_input(version, uses)}
        self._keep_what_may_be_cached(uses)
        if not is_sent:
            return ()
        own = [version for path, version in uses.files.items() if lasting.files.get(path) != version]
        is_foreseen = (uses.modules | lasting.modules).issubset(self.reached)
        imports = [one for name, one in self._watcher.of_modules.items() if name in self.reached or not is_foreseen]
        entries = [entry for shared in (lasting, *imports) for entry in self._files_of(shared)]
        entries += [*self._declared, *[encode(Role.READ, Files(own))] * bool(own)]
        for pattern in _patterns(fields.get("writes", ())):
            written = [Version(path) for path in matches(pattern, whole_folders=True)]
            entries.append(encode(Role.OUTPUT, Files(written, [pattern])))
        every = (uses, lasting, *imports)
        used = {
            "argv": any(one.argv for one in every),
            "variables": sorted({name for one in every for name in one.variables}),
            "modules": sorted({name for one in every for name in one.modules}.difference(self.reached)),
        }
        entries += [encode(Role.USED, used)] * any(used.values())
        known, self._last_tokens = self._last_tokens, {token for token, _ in entries} or self._last_tokens
        return tuple((token, None if token in known else text) for token, text in entries)

    def _keep_what_may_be_cached(self, uses: Uses) -> None:
        """A later call that has the same argument records that file itself."""
        lasting = self._lasting
        files = {path: one for path, one in uses.files.items() if path not in uses.named and path not in lasting.files}
        modules = uses.computed_modules - lasting.modules
        if not (files or modules or uses.variables - lasting.variables or uses.argv > lasting.argv):
            return
        before, self._footprint = self._footprint, self._take_footprint()
        if before != self._footprint:
            lasting.files |= files
            lasting.opened |= uses.opened & files.keys()
            lasting.modules |= modules
            lasting.variables |= uses.variables
            lasting.argv |= uses.argv
            self._additions += bool(files)

    def _files_of(self, shared: Uses) -> list[Entry]:
        if self._entries.get(id(shared), [-1])[0] != len(shared.files):
            versions = [version for version in shared.files.values() if _is_input(version, shared)]
            self._entries[id(shared)] = len(shared.files), [encode(Role.READ, Files(versions))] * bool(versions)
        return self._entries[id(shared)][1]

    def _take_footprint(self) -> int:
        """Returns a number that changes when the user's code keeps something new, in a variable or a cache."""
        self._module_count = len(sys.modules)
        roots = [attributes_of(sys.modules.get(name)) for name in ("__main__", *self._importer.modules)]
        roots = list(filter(None, roots))
        marks = (
            one.cache_info().currsize if type(one) is CACHED_FUNCTION else id(one)
            for one in _objects_below(roots, {"__main__", *self._importer.modules})
        )
        return hash(tuple(marks))


def _is_input(version: Version, uses: Uses) -> bool:
    """A file that was only named, and has changed during the call, is taken for its output."""
    path = version.path
    if path in uses.written or (path.endswith("/") and any(one.startswith(path) for one in uses.written)):
        return False
    if path in uses.opened:
        return True
    status = file_status(path)
    return bool(status and (version.is_untouched(status) or version.has_content_of(present_version(path))))


def _objects_below(roots: Iterable[Any], own_modules: set[str] | None) -> Iterator[Any]:
    """Goes through containers and objects, nearest first. It enters only functions and classes of `own_modules`."""
    level, seen = list(roots), set[int]()
    while level and len(seen) < _MOST_OBJECTS:
        level = [one for one in level[:_MOST_OBJECTS] if id(one) not in seen and not seen.add(id(one))]  # type: ignore[func-returns-value]
        yield from level
        level = [inner for one in level for inner in _inside(one, own_modules or set())]


def _inside(value: Any, own_modules: set[str]) -> Iterable[Any]:
    kind = type(value)
    if kind is FunctionType:
        is_own = value.__module__ in own_modules or not own_modules
        return (value.__closure__, value.__defaults__, value.__kwdefaults__, value.__dict__) if is_own else ()
    if issubclass(kind, type):
        return list(vars(value).values()) if value.__module__ in own_modules else ()
    if kind is dict:
        return [member for key, member in list(value.items()) if type(key) is not str or key[:2] != "__"]
    if issubclass(kind, ModuleType) or kind.__module__ == "logging" or kind.__name__ in ("frame", "code"):
        return ()
    # Asking for an object's dict makes it, so that its parts are the same at each look.
    with contextlib.suppress(AttributeError, TypeError):
        object.__getattribute__(value, "__dict__")
    return gc.get_referents(value)


def _texts_in(call: Any) -> Iterator[str]:
    for one in _objects_below([call], None):
        text = os.fspath(one) if issubclass(type(one), os.PathLike) else one
        if type(text) is str and 0 < len(text) < _LONGEST_PATH and "\0" not in text:
            yield text


def _patterns(declared: Iterable[str]) -> Iterator[str]:
    for path in (os.path.abspath(os.path.expanduser(one)) for one in declared):
        yield glob.escape(path) if os.path.lexists(path) else path
