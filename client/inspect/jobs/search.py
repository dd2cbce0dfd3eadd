"""Searches, sorts and pages a batch's jobs for the dashboards. A long search is spread over several calls."""

import itertools
import math
import re
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ....ledger.history import History
from ....ledger.reader import Reader
from ....model.records import BatchRecord, JobRecord
from ....model.states import PENDING, SHOWN_STATES, JobState, shown_state
from ..read_only import recently_used, rest_after
from .index import BLANK, JobIndex
from .job_query import PAGE_SIZE, STATES, JobQuery

_SECONDS = 1.0
_CHUNK = 2000
_FEW_FAILED = 50_000
_INDEXES_KEPT, _SEARCHES_KEPT = 3, 8
_DIGITS = re.compile("[0-9]+")
_STATE_ORDER: dict[str, Any] = {BLANK: BLANK} | {
    state.value: SHOWN_STATES.index(shown_state(state)) for state in JobState
}


@dataclass(frozen=True)
class JobPage:
    jobs: list[JobRecord]
    matches: int
    number: int  # Pages are counted from 1.
    read: float = 1.0  # More jobs may match until all of the batch is read. A sorted list is empty until then.
    age: float = 0.0  # The jobs were chosen and ordered this many seconds ago. Their records are always current.
    is_under_way: bool = False  # Asking again at once carries the search on.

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

    def __init__(self, index: JobIndex, history: History, batch: BatchRecord, query: JobQuery) -> None:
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

    def _run(self, index: JobIndex, history: History, query: JobQuery) -> Iterator[None]:
        yield from index.refresh()
        states, causes, name_matches = query.states, query.causes, query.name_test()
        cause_column = "shape" if states <= set(STATES[PENDING]) else "failure"
        candidates = self._candidates(index, history, states)
        # The counters often show that every job is in one of the states, so that none need be read.
        all_in_states = not self.batch.unfinished and self._count(states) == self.batch.total
        names, keys = [] if query.sort else self.names, list[Any]()
        for start in range(0, len(candidates), _CHUNK):
            chunk = [at for at in candidates[start : start + _CHUNK] if index.names[at]]
            if query.search:
                chunk = [at for at in chunk if name_matches(index.names[at])]
            if query.state and not all_in_states:
                chunk = list(itertools.compress(chunk, map(states.__contains__, index.values("state", chunk))))
            if causes:
                chunk = list(itertools.compress(chunk, map(causes.__contains__, index.values(cause_column, chunk))))
            if query.sort:
                keys += _sort_keys(index, query.sort_column, chunk)
            names += map(index.names.__getitem__, chunk)
            self.read = start / len(candidates)
            yield
        if query.sort:
            self.names = _ordered(names, keys, query.descending)

    def _candidates(self, index: JobIndex, history: History, states: frozenset[JobState]) -> Sequence[int]:
        """Returns the positions that may match. The ledger has its own lists of the failed and the running jobs."""
        if not (count := self._count(states)):
            return []
        if states == {JobState.RUNNING}:
            return index.positions(history.held_ids(self.batch.name))
        if states == {JobState.FAILED} and count <= _FEW_FAILED:
            return index.positions(history.failed_ids(self.batch.name))
        return range(len(index.names))

    def _count(self, states: frozenset[JobState]) -> int:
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
        self._indexes: dict[tuple[object, ...], JobIndex] = {}
        self._searches: dict[tuple[object, ...], _Searches] = {}
        self._lock = threading.Lock()

    def page(self, batch: BatchRecord, query: JobQuery, number: int, seconds: float = _SECONDS) -> JobPage:
        """Returns a page of the matching jobs, or the last if there are fewer. It searches for about `seconds`."""
        if query == JobQuery() and self._history.member_count(batch.name) <= batch.total:
            number = min(number, _pages(batch.total))
            names = self._history.member_names(batch.name, (number - 1) * PAGE_SIZE, PAGE_SIZE)
            return JobPage(self._records(batch, names), batch.total, number)
        with self._lock:
            key = batch.name, batch.number("created"), query  # A batch can be forgotten, and its name used again.
            searches = recently_used(self._searches, key, _Searches, _SEARCHES_KEPT)
            search = self._advance(searches, batch, query, time.monotonic() + seconds)
            matches, read = len(search.names), search.read
            number = min(number, _pages(matches))
            names = search.names[(number - 1) * PAGE_SIZE : number * PAGE_SIZE]
        age = 0.0 if read < 1 or _is_final(search, batch) else time.monotonic() - search.began
        return JobPage(self._records(batch, names), matches, number, read, age, searches.under_way is not None)

    def _advance(self, searches: _Searches, batch: BatchRecord, query: JobQuery, deadline: float) -> _Search:
        if (last := searches.complete) and (_is_final(last, batch) or time.monotonic() < last.expires):
            return last
        # A search that an error has interrupted can't go on, so it is put back only after it has advanced.
        search, searches.under_way = searches.under_way, None
        search = search or _Search(self._index(batch), self._history, batch, query)
        if search.advance(deadline):
            searches.complete = search
        else:
            searches.under_way = search
        return searches.complete or search

    def _index(self, batch: BatchRecord) -> JobIndex:
        key = batch.name, batch.number("created"), batch.number("edits")
        self._indexes = {one: index for one, index in self._indexes.items() if one == key or one[0] != batch.name}
        return recently_used(self._indexes, key, lambda: JobIndex(self._reader, batch.name), _INDEXES_KEPT)

    def _records(self, batch: BatchRecord, names: Sequence[str]) -> list[JobRecord]:
        return self._reader.jobs([f"{batch.name}/{name}" for name in names if name])


def _is_final(search: _Search, batch: BatchRecord) -> bool:
    return search.batch == batch and not batch.unfinished


def _pages(matches: int) -> int:
    return max(math.ceil(matches / PAGE_SIZE), 1)


def _sort_keys(index: JobIndex, column: str, positions: Sequence[int]) -> list[Any]:
    if column == "name":
        return [_DIGITS.sub(_padded, index.names[at]) for at in positions]
    values = index.values(column, positions)
    return [_STATE_ORDER[state] for state in values] if column == "state" else values


def _padded(digits: re.Match[str]) -> str:
    """Pads a number in a name, so that sample-9 comes before sample-10."""
    return digits[0].zfill(12)


def _ordered(names: list[str], keys: list[Any], descending: bool) -> list[str]:
    """Sorts names by their keys. Equal ones stay in the order submitted, and those with no value come last."""
    blank = [key is BLANK for key in keys]
    order = [number for number, is_blank in enumerate(blank) if not is_blank]
    order.sort(key=keys.__getitem__, reverse=descending)
    return [*map(names.__getitem__, order), *itertools.compress(names, blank)]
