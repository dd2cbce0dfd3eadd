"""Gives the user's own modules the state that they had in the submitter, as each is imported.

A slot keeps what the import has made if that equals the submitter's value. So whatever else holds it still does.
"""

import contextlib
import io
import marshal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...calls.importer import unpack_text
from ...calls.pickling import LOCKS, ScriptUnpickler, script_globals
from ...calls.slots import MISSING, Layout, Slot, attributes_of, put, value_in
from ...calls.state import Describer, Unsent, is_lock, kind_of, made_by_import, unpicklable_parts
from .refusing import Refusals
from .written_files import WrittenFiles

_SMALL_TEXT = 20_000


class _Group(NamedTuple):
    slots: tuple[Slot, ...]
    stamps: tuple[str, ...]
    text: str
    needs: Sequence[str]  # Loading it imports these modules.
    has_unsent: bool


class Overlay:
    def __init__(self) -> None:
        self.refusals, self._files = Refusals(), WrittenFiles()
        self._table: Mapping[str, tuple[list[str], list[Any]]] = {}
        self._read: Callable[[str], bytes] = lambda _: b""
        self._imported: dict[str, None] = {}
        self._thread = threading.local()  # It has the modules that still need a look, while an import is under way.
        self._made: dict[tuple[Slot, str], Any] = {}  # The imports have made these, which can't be pickled.
        self._given: dict[Slot, tuple[str, Any]] = {}  # Each slot has had this stamp and value from the submitter.
        self._rebound: set[Slot] = set()

    def use(self, table: Mapping[str, str]) -> None:
        """A slot keeps what calls do to it, until the submitter's own value changes."""
        self._table = {name: marshal.loads(unpack_text(text)) for name, text in table.items()}
        with self._outermost():
            for group in self._groups(list(self._imported)):
                pairs = zip(group.slots, group.stamps, strict=True)
                if any(self._given.get(slot, "?")[0] != stamp for slot, stamp in pairs if slot[0] in self._imported):
                    self._give(group)

    def read_with(self, read: Callable[[str], bytes]) -> None:
        self._read = read

    def keep_rebound(self) -> None:
        """What the initializer has put into a slot stays, whatever becomes of the submitter's value."""
        self._rebound = {slot for slot, (_, value) in self._given.items() if value_in(slot) is not value}

    @contextlib.contextmanager
    def importing(self, name: str) -> Iterator[None]:
        """A module gets its state at once, for the modules that import it and may read that."""
        with self._outermost() as pending:
            with self._files.kept() if name in self._table else contextlib.nullcontext():
                yield
            with self.refusals.unnoticed():
                self._note_made(name)
            self._imported[name] = None
            pending.append(name)
            for group in self._groups([name]):
                if self._imported.keys() >= set(group.needs):
                    self._settle(group, [name])

    @contextlib.contextmanager
    def _outermost(self) -> Iterator[list[str]]:
        """An import may change other modules, as by joining a registry. The submitter's state already has that."""
        if (pending := getattr(self._thread, "pending", None)) is not None:
            yield pending
            return
        small = (group for group in self._groups(list(self._imported)) if len(group.text) < _SMALL_TEXT)
        intact = [group for group in small if "@" not in group.text and not self._differs(group, self._imported)]
        pending = self._thread.pending = list[str]()
        try:
            yield pending
            while pending:
                names, pending[:] = list(pending), []
                for group in self._groups(names):
                    self._settle(group, names)
                for group in intact:
                    self._settle(group, self._imported)
        finally:
            self._thread.pending = None

    def _groups(self, modules: Iterable[str]) -> list[_Group]:
        rows = (row for name in modules if name in self._table for row in self._table[name][1])
        return list({row[0]: _Group(*row) for row in rows}.values())

    def _note_made(self, name: str) -> None:
        if name not in self._table:
            return
        layout, names = Layout(name), set(self._table[name][0])
        incomplete = {slot for group in self._groups([name]) if group.has_unsent for slot in group.slots}
        for slot, value in layout.slots.items():
            if len(slot) == 2 and slot[1] not in names:
                del layout.variables[slot[1]]
            elif slot in incomplete:
                self._made[slot, ""] = value
                parts = unpicklable_parts(slot, value, self._table).values()
                self._made |= {(slot, unsent.path): part for unsent, part in parts}

    def _settle(self, group: _Group, modules: Iterable[str]) -> None:
        if self._differs(group, modules):
            self._give(group)
            return
        for slot, stamp in zip(group.slots, group.stamps, strict=True):
            if slot[0] in modules:
                self._given[slot] = stamp, value_in(slot)

    def _differs(self, group: _Group, modules: Iterable[str]) -> bool:
        """A slot that another module has taken from one that already has the submitter's value does not."""
        others = {id(self._given[slot][1]) for slot in group.slots if slot in self._given and slot[0] not in modules}
        own = (pair for pair in zip(group.slots, group.stamps, strict=True) if pair[0][0] in modules)
        with self.refusals.unnoticed():
            return any(id(value_in(slot)) not in others and self._stamp(slot) != stamp for slot, stamp in own)

    def _stamp(self, slot: Slot) -> str | None:
        if (value := value_in(slot)) is MISSING:
            return None
        with contextlib.suppress(Exception):
            return self._digest(value, {})
        with contextlib.suppress(Exception):
            parts = unpicklable_parts(slot, value, self._table)
            return self._digest(value, {key: unsent for key, (unsent, _) in parts.items()})
        return None

    def _digest(self, value: Any, unsent: Mapping[int, Unsent]) -> str:
        describer = Describer(self._table, unsent)
        describer.dump(value)
        return str(describer.digest)

    def _give(self, group: _Group) -> None:
        values = _Unpickler(io.BytesIO(self._read(group.text)), self._counterpart).load()
        for slot, stamp, value in zip(group.slots, group.stamps, values, strict=True):
            if slot[0] in self._imported and attributes_of(sys.modules.get(slot[0])):
                self._given[slot] = stamp, value
                if slot not in self._rebound:
                    put(slot, value)

    def _counterpart(self, *fields: Any) -> Any:
        unsent = Unsent(*fields)
        __import__(unsent.slot[0])
        made = self._made.get((unsent.slot, unsent.path))
        if kind_of(made) == unsent.kind and not unsent.is_replaced:
            return made
        if is_lock(unsent.kind):
            return next(lock for lock in (make() for make in LOCKS.values()) if kind_of(lock) == unsent.kind)
        return self.refusals.stand_in(unsent)


class _Unpickler(ScriptUnpickler):
    def __init__(self, file: Any, counterpart: Callable[..., Any]) -> None:
        super().__init__(file, script_globals())
        self._counterpart = counterpart

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._counterpart if found is made_by_import else found
