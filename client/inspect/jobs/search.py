"""Searches, sorts and pages a batch's jobs for the dashboards. A long search is spread over several calls."""

import math
import random
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ....config.errors import BadInput
from ....ledger.history import History
from ....ledger.reader import Reader
from ....model.records import BatchRecord, JobRecord
from ....model.states import JobState
from ..read_only import recently_used, rest_after
from . import columns
from .index import LiveIndex
from .selection import Selection, among_stale, in_states

_SECONDS = 1.0
_CHUNK = 2000
_FEW_FAILED = 50_000
_INDEXES_KEPT, _SEARCHES_KEPT = 3, 8
PAGE_SIZE = 50
_NO_JOBS = frozenset[str]()


@dataclass(frozen=True)
class JobPage:
    jobs: list[JobRecord]
    matches: int
    number: int  # Pages are counted from 1.
    read: float = 1.0  # More jobs may match until all of the batch is read. A sorted list is empty until then.
    age: float = 0.0  # The jobs were chosen and ordered this many seconds ago. Their records are always current.
    is_under_way: bool = False  # Asking again at once carries the search on.
    # These are the names of all that match, in order. It is None if that is the whole batch in the order submitted.
    names: Sequence[str] | None = field(default=None, repr=False)

    @property
    def pages(self) -> int:
        return _pages(self.matches)

    @property
    def summary(self) -> str:
        first = (self.number - 1) * PAGE_SIZE + 1
        shown = f"{first:,} to {min(first + PAGE_SIZE - 1, self.matches):,} of {self.matches:,}"
        if self.read < 1:
            return f"{shown + ' so far; ' if self.matches else ''}searched {int(self.read * 100)}% of the batch"
        return shown if self.matches else "no job matches"


class _Search:
    """One pass over a batch, which can be interrupted after any chunk."""

    def __init__(
        self, index: LiveIndex, history: History, batch: BatchRecord, query: Selection, stale: frozenset[str]
    ) -> None:
        self.stale = stale
        self.batch, self.began, self.worked, self.read = batch, time.monotonic(), 0.0, 0.0
        self.names: list[str] = []
        self.expires = math.inf
        self._steps = self._run(index, history, query)

    def advance(self, deadline: float) -> bool:
        """Returns whether the search is complete."""
        began = time.monotonic()
        complete = all(time.monotonic() < deadline for _ in self._steps)
        self.worked += time.monotonic() - began
        if complete:
            self.read, self.expires = 1.0, time.monotonic() + rest_after(self.worked)
        return complete

    def _run(self, index: LiveIndex, history: History, query: Selection) -> Iterator[None]:
        yield from index.refresh()
        states, is_named = query.job_states or set(JobState), query.name_test(self.batch.name)
        candidates, conditions = self._candidates(index, history, states), list(query.conditions())
        if query.stale:
            conditions += among_stale(self.stale)
        # The counters often show that every job is in one of the states, so that none need be read.
        if query.states and (self.batch.unfinished or self._count(states) < self.batch.total):
            conditions.insert(0, in_states(states))
        names = [] if query.sort else self.names
        keys: list[list[Any]] = [[] for _ in query.sort]
        for start in range(0, len(candidates), _CHUNK):
            named = [at for at in candidates[start : start + _CHUNK] if index.names[at] and is_named(index.names[at])]
            chunk = index.matching(named, conditions)
            for name, values in zip(query.sort_columns, keys, strict=True):
                values += index.values(columns.column(name), chunk)
            names += map(index.names.__getitem__, chunk)
            self.read = start / len(candidates)
            yield
        for name, values in zip(query.sort_columns, keys, strict=True):
            if values and all(value is columns.ABSENT for value in values):
                raise BadInput(f"No job has the column {name[:60]!r}. Sort by a field, a parameter or a result.")
        if query.sort:
            self.names = [names[position] for position in columns.sorted_order(len(names), query.sort, keys)]

    def _candidates(self, index: LiveIndex, history: History, states: set[JobState]) -> Sequence[int]:
        """Returns the positions that may match. The ledger has its own lists of the failed and the running jobs."""
        if not (count := self._count(states)):
            return []
        if states == {JobState.RUNNING}:
            return index.positions(history.held_ids(self.batch.name))
        if states == {JobState.FAILED} and count <= _FEW_FAILED:
            return index.positions(history.failed_ids(self.batch.name))
        return range(len(index.names))

    def _count(self, states: set[JobState]) -> int:
        return sum(self.batch.counts[state] for state in states)


@dataclass
class _Searches:
    """The latest complete search for one query, which is shown while the next one is under way."""

    complete: _Search | None = None
    under_way: _Search | None = None


class JobSearch:
    """Answers queries, and keeps the latest answers and indexes. It is thread-safe."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._history = reader, History(reader.store)
        self._indexes: dict[tuple[object, ...], LiveIndex] = {}
        self._searches: dict[tuple[object, ...], _Searches] = {}
        self._lock = threading.Lock()

    def page(
        self,
        batch: BatchRecord,
        query: Selection,
        number: int,
        seconds: float = _SECONDS,
        stale: frozenset[str] = _NO_JOBS,
    ) -> JobPage:
        """Returns a page of the matching jobs, or the last if there are fewer. It searches for about `seconds`.

        If the query asks for stale jobs, `stale` must have their ids.
        """
        if query == Selection() and self._history.member_count(batch.name) <= batch.total:
            number = min(number, _pages(batch.total))
            names = self._history.member_names(batch.name, (number - 1) * PAGE_SIZE, PAGE_SIZE)
            return JobPage(self._records(batch, names), batch.total, number)
        with self._lock:
            # A batch can be forgotten, and its name used again.
            key = batch.name, batch.number("created"), query, query.stale and stale
            searches = recently_used(self._searches, key, _Searches, _SEARCHES_KEPT)
            search = self._advance(searches, batch, query, stale, time.monotonic() + seconds)
            matches, read = len(search.names), search.read
            number = min(number, _pages(matches))
            names = search.names[(number - 1) * PAGE_SIZE : number * PAGE_SIZE]
        age = 0.0 if read < 1 or _is_final(search, batch) else time.monotonic() - search.began
        is_under_way = searches.under_way is not None
        return JobPage(self._records(batch, names), matches, number, read, age, is_under_way, search.names)

    def sample(self, batch: BatchRecord, names: Sequence[str] | None, most: int) -> list[str]:
        """Takes a page's `names`, and returns the ids of all those jobs, or else of a random `most` of them.

        The first page and the last job are always among them, since a sorted list has its extremes there.
        """
        count = self._history.member_count(batch.name) if names is None else len(names)
        positions: Sequence[int] = range(count)
        if count > most:
            others = random.Random(0).sample(range(PAGE_SIZE, count - 1), most - PAGE_SIZE - 1)
            positions = [*range(PAGE_SIZE), *sorted(others), count - 1]
        if names is not None:
            chosen = [names[at] for at in positions]
        elif count > most:
            chosen = self._history.names_at(batch.name, positions)
        else:
            chosen = self._history.member_names(batch.name, 0, most)
        return [f"{batch.name}/{name}" for name in chosen if name]

    def _advance(
        self, searches: _Searches, batch: BatchRecord, query: Selection, stale: frozenset[str], deadline: float
    ) -> _Search:
        if (last := searches.complete) and (_is_final(last, batch) or time.monotonic() < last.expires):
            return last
        # A search that an error has interrupted can't go on, so it is put back only after it has advanced.
        search, searches.under_way = searches.under_way, None
        search = search or _Search(self._index(batch), self._history, batch, query, stale)
        if search.advance(deadline):
            searches.complete = search
        else:
            searches.under_way = search
        return searches.complete or search

    def _index(self, batch: BatchRecord) -> LiveIndex:
        key = batch.name, batch.number("created"), batch.number("edits")
        self._indexes = {one: index for one, index in self._indexes.items() if one == key or one[0] != batch.name}
        return recently_used(self._indexes, key, lambda: LiveIndex(self._reader, batch.name), _INDEXES_KEPT)

    def _records(self, batch: BatchRecord, names: Sequence[str]) -> list[JobRecord]:
        return self._reader.jobs([f"{batch.name}/{name}" for name in names if name])


def count_named(reader: Reader, batch: str, query: Selection) -> int:
    """Returns how many of the batch's jobs have a name that the query asks for. It reads only their names."""
    is_named = query.name_test(batch)
    pages = reader.name_pages(batch, size=10 * _CHUNK)
    return sum(1 for names in pages for name in names if name and is_named(name))


def _is_final(search: _Search, batch: BatchRecord) -> bool:
    return search.batch == batch and not batch.unfinished


def _pages(matches: int) -> int:
    return max(math.ceil(matches / PAGE_SIZE), 1)
