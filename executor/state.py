"""Follows the state of the user's own modules, which calls see as a forked worker would."""

import contextlib
import itertools
import linecache
import marshal
import operator
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ..calls.importer import pack_text
from ..calls.pickling import Reducer, module_variable, script_globals
from ..calls.script import Digest, Globals, objects_in, sharing
from ..calls.slots import DEFAULTS, Layout, Slot, attributes_of, members_of
from ..calls.state import Describer, StatePickler, Unsent, is_lock, kind_of, made_by_import, unpicklable_parts
from .modules import Modules
from .pieces import CallFiles, Pieces, file_names
from .sources import Facts, facts_of

# A value that is this large when it is first seen is pickled again only if its `_outline` changes.
_LARGE_BYTES = 256 << 10
_MOST_MEMBERS, _OUTLINE_DEPTH = 500, 3
_FIXED = (type(None), bool, int, float, complex, str, bytes, type, ModuleType, BuiltinFunctionType, CodeType)
_WHOLE = "whole"  # This stands for the digest of a value of which nothing is pickled.
_CELL = re.compile(r"<ipython-input-|.*/ipykernel_\d+/|<python-input-|<stdin")


class Entry(NamedTuple):
    """One slot, as it was pickled."""

    value: Any
    pickled: str  # This is a digest of its pickle.
    stamp: str  # This digest is the same in each process that has an equal value.
    is_watched: bool  # It may change in place, and is small enough to be pickled for each call.
    outline: list[Any]  # Only a value that may change, and is not watched, has one.
    objects: dict[int, Any]
    unsent: dict[int, Unsent]
    modules: set[str]
    used: Collection[str]  # It uses these globals of the script.


class Variable(NamedTuple):
    module: str
    name: str
    stamp: str

    def __reduce__(self) -> tuple[Any, ...]:
        return module_variable, tuple(self)


class ModuleState:
    def __init__(self, modules: Modules, files: CallFiles, special: Reducer) -> None:
        self._modules, self._files, self._special = modules, files, special
        self.entries: dict[str, dict[Slot, Entry]] = {}
        self.used: dict[str, None] = {}
        self.table: dict[str, str] = {}  # This has what an interpreter needs for each module.
        self.files: list[str] = []
        self._layouts: dict[str, Layout] = {}
        self._namespaces: list[Any] = []
        self._functions: list[FunctionType] = []
        self._seen: list[Any] = []
        self._watched: list[Entry] = []
        self._measured: list[Entry] = []
        self._variables: dict[int, Variable] = {}
        self._texts: dict[tuple[tuple[Slot, str], ...], str] = {}

    def refresh(self) -> bool:
        """Returns whether anything has changed since the last time."""
        is_same = self._layouts.keys() == self._modules.loaded.keys() and _are_same(self._contents(), self._seen)
        is_same = is_same and all(map(self._is_current, self._watched)) and all(map(self._is_current, self._measured))
        if is_same and (not self.files or self._files.are_present(self.files)):
            return False
        before = self.table
        self._look()
        self._store()
        return self.table != before

    def stand_in(self, value: Any) -> Any:
        """After `from settings import OPTIONS`, the script and the module share one object on the node too."""
        return self._variables.get(id(value), value)

    def _contents(self) -> list[Any]:
        values = itertools.chain.from_iterable(self._namespaces)
        return [*values, *(one for name in DEFAULTS for one in map(operator.attrgetter(name), self._functions))]

    def _is_current(self, entry: Entry) -> bool:
        if not entry.is_watched:
            return not entry.outline or _are_same(self._outline(entry.value), entry.outline)
        try:
            self._pickled(entry.value, entry.unsent, digest := Digest())
        except Exception:
            return False
        return str(digest) == entry.pickled

    def _look(self) -> None:
        facts = {name: self._modules.facts(name) for name in self._modules.loaded}
        lists_subclasses = any("__subclasses__" in one.words for one in (*facts.values(), *_facts_of_script()))
        self._layouts = {
            name: Layout(name, facts[name].conditional, lists_subclasses=lists_subclasses) for name in facts
        }
        owners = [owner for layout in self._layouts.values() for owner in layout.owners]
        namespaces = [*(layout.variables for layout in self._layouts.values()), *map(vars, owners)]
        self._namespaces = [namespace.values() for namespace in namespaces]
        self._functions = [owner for owner in owners if type(owner) is FunctionType]
        self.entries = {name: dict(self._entries_of(name)) for name in self._layouts}
        self._seen = self._contents()
        entries = [item for of_module in self.entries.values() for item in of_module.items()]
        self._watched = [entry for _, entry in entries if entry.is_watched]
        self._measured = [entry for _, entry in entries if entry.outline]
        self.used = dict.fromkeys(name for _, entry in entries for name in entry.used)
        shared = ((slot, entry) for slot, entry in reversed(entries) if len(slot) == 2)
        self._variables = {
            id(entry.value): Variable(slot[0], slot[1], entry.stamp)
            for slot, entry in shared
            if id(entry.value) in entry.objects
        }

    def _entries_of(self, module: str) -> Iterator[tuple[Slot, Entry]]:
        known, taken = self.entries.get(module, {}), self._modules.facts(module).taken
        for slot, value in self._layouts[module].slots.items():
            if len(slot) == 2 and slot[1] in taken and self._is_of_a_package(value, *taken[slot[1]]):
                continue
            old = known.get(slot)
            is_same_object = old is not None and old.value is value
            if old and is_same_object and self._is_current(old):
                yield slot, old
            else:
                yield slot, self._entry(slot, value, stays_watched=bool(old and is_same_object and old.is_watched))

    def _is_of_a_package(self, value: Any, module: str, name: str) -> bool:
        """An installed package's own object must not be replaced by a copy."""
        return module not in self._layouts and attributes_of(sys.modules.get(module)).get(name, self) is value

    def _entry(self, slot: Slot, value: Any, *, stays_watched: bool) -> Entry:
        with contextlib.suppress(Exception):
            return self._described(value, {}, stays_watched)
        parts = unpicklable_parts(slot, value, self._layouts)
        with contextlib.suppress(Exception):
            return self._described(value, {key: self._judged(unsent) for key, (unsent, _) in parts.items()}, True)
        return self._whole(slot, value)

    def _described(self, value: Any, unsent: dict[int, Unsent], stays_watched: bool) -> Entry:
        pickler = self._pickled(value, unsent, digest := Digest())
        describer = Describer(self._layouts, unsent, special=self._special)
        describer.dump(value)
        Globals(self._special).stamps(pickler.used)  # A function of the script can't travel without its globals.
        objects = objects_in(pickler)
        may_change = bool(objects) and not issubclass(type(value), _FIXED) and id(value) not in unsent
        is_watched = may_change and (digest.size < _LARGE_BYTES or stays_watched)
        return Entry(
            value=value,
            pickled=str(digest),
            stamp=str(describer.digest),
            is_watched=is_watched,
            outline=self._outline(value) if may_change and not is_watched else [],
            objects=objects,
            unsent=unsent,
            modules=describer.modules,
            used=pickler.used,
        )

    def _outline(self, value: Any, depth: int = _OUTLINE_DEPTH) -> list[Any]:
        """Lists the value's parts. Of a long container it has only the length, as an interned string."""
        length = len(value) if issubclass(type(value), (dict, list, tuple, set, bytearray)) else 0
        members = members_of(value, self._layouts) if depth and length <= _MOST_MEMBERS else ()
        return [value, sys.intern(str(length)), *(one for _, part in members for one in self._outline(part, depth - 1))]

    def _whole(self, slot: Slot, value: Any) -> Entry:
        """No part of the value can be told from the rest."""
        unsent = self._judged(Unsent(slot, "", kind_of(value)))
        return Entry(value, _WHOLE, repr(unsent), False, [], {}, {id(value): unsent}, set(), ())

    def _judged(self, unsent: Unsent) -> Unsent:
        """The node can see that an object is of another kind than its import makes, but not that it is another one."""
        every = (*_facts_of_script(), *map(self._modules.facts, self._layouts))
        assigned = {name for facts in every for name in facts.assigned}
        steps = re.sub(r"\[.*?\]", "[]", unsent.slot[-1] + unsent.path).split(".")
        is_assigned = re.sub(r"(\[\])+", "[]", steps[-1]) in assigned or steps[0].partition("[")[0] in assigned
        # A new one of these would not be shared with the submitter or with other calls.
        is_shared = unsent.kind.startswith(("multiprocessing.", "numpy."))
        return unsent._replace(is_replaced=is_shared or (is_assigned and not is_lock(unsent.kind)))

    def _pickled(self, value: Any, unsent: dict[int, Unsent], file: Any) -> StatePickler:
        pickler = StatePickler(file, self._layouts, unsent, special=self._special)
        pickler.dump(value)
        return pickler

    def _store(self) -> None:
        """The table has each module's names, and its groups of slots. Slots that share an object are in one group."""
        entries = {slot: entry for of_module in self.entries.values() for slot, entry in of_module.items()}
        known, self._texts = self._texts, {}
        groups: dict[str, list[Any]] = defaultdict(list)
        for slots in sharing({slot: entry.objects for slot, entry in entries.items()}):
            members = [entries[slot] for slot in slots]
            key = tuple((slot, entries[slot].pickled + entries[slot].stamp) for slot in slots)
            text = known.get(key)
            if text is None or not self._files.are_present(file_names(text)):
                text = self._store_group(members)
            self._texts[key] = text
            needs = sorted({name for entry in members for name in entry.modules if name in self._layouts})
            group = (
                tuple(slots),
                tuple(entry.stamp for entry in members),
                text,
                needs,
                any(one.unsent for one in members),
            )
            for module in dict.fromkeys(slot[0] for slot in slots):
                groups[module].append(group)
        rows = {name: (list(layout.variables), groups[name]) for name, layout in self._layouts.items()}
        self.table = {name: pack_text(marshal.dumps(row, 2)) for name, row in rows.items()}
        self.files = [name for text in self._texts.values() for name in file_names(text)]

    def _store_group(self, members: list[Entry]) -> str:
        unsent = {key: one for entry in reversed(members) for key, one in entry.unsent.items()}
        values = [_Whole(unsent[id(one.value)]) if one.pickled == _WHOLE else one.value for one in members]
        self._pickled(values, unsent, pieces := Pieces())
        return pieces.stored(self._files)


class _Whole:
    def __init__(self, unsent: Unsent) -> None:
        self._unsent = unsent

    def __reduce__(self) -> tuple[Any, ...]:
        return made_by_import, tuple(self._unsent)


def _are_same(one: list[Any], other: list[Any]) -> bool:
    return len(one) == len(other) and all(map(operator.is_, one, other))


def _facts_of_script() -> list[Facts]:
    """A notebook's cells are kept for tracebacks."""
    cells = (name for name in list(linecache.cache) if _CELL.match(name))
    sources = ["".join(linecache.getlines(name)).encode() for name in cells]
    with contextlib.suppress(OSError, KeyError, TypeError):
        sources.append(Path(script_globals()["__file__"]).read_bytes())
    if "-c" in sys.orig_argv[:-1]:
        sources.append(sys.orig_argv[sys.orig_argv.index("-c") + 1].encode(errors="replace"))
    return [facts_of(source, "", is_script=True) for source in sources]
