"""Reads columns of a batch's jobs, and keeps them so that the next search reads only the jobs that have changed."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from ....ledger.history import History
from ....ledger.reader import Reader
from ....model.records import JSON_FIELDS, BatchRecord, Group
from ....model.states import JobState
from ..read_only import recently_used
from .columns import SHAPE, STATE, Column
from .selection import Condition

_UNREAD: Any = object()
_MOST_ENDS = 200_000  # If more jobs than this have ended, it is quicker to read the batch afresh.
_COLUMNS_KEPT = 16


class JobIndex:
    """Columns of values for some of a batch's members, which start at the position `first`. It is not thread-safe."""

    def __init__(self, reader: Reader, batch: str, now: float, names: list[str], first: int = 0) -> None:
        self._history, self._batch, self._now = History(reader.store), batch, now
        self.names, self.first = names, first  # A forgotten job's name is empty.
        self._columns: dict[Column, list[Any]] = {}

    def id(self, position: int) -> str:
        return f"{self._batch}/{self.names[position]}"

    def matching(self, positions: Sequence[int], conditions: Iterable[Condition]) -> Sequence[int]:
        for condition in conditions:
            values = self.values(condition.column, positions)
            positions = list(itertools.compress(positions, map(condition.holds, values)))
        return positions

    def values(self, column: Column, positions: Sequence[int]) -> list[Any]:
        """Returns a column's values at these positions, which must be ascending, and few enough for one call."""
        values = recently_used(self._columns, column, lambda: [_UNREAD] * len(self.names), _COLUMNS_KEPT)
        if unread := [position for position in positions if values[position] is _UNREAD]:
            self._read(values, column, unread)
        return [values[position] for position in positions]

    def _read(self, values: list[Any], column: Column, positions: Sequence[int]) -> None:
        start, end = positions[0], positions[-1] + 1
        if not column.fields:
            fields = []
        elif end - start <= 2 * len(positions):
            positions = range(start, end)
            fields = self._history.member_fields(self._batch, self.first + start, self.names[start:end], column.fields)
        else:
            fields = self._history.job_fields(self._batch, [self.names[at] for at in positions], column.fields)
        read = map(column.value, itertools.repeat(self._now), map(self.id, positions), *fields)
        for position, value in zip(positions, read, strict=True):
            values[position] = value


class LiveIndex(JobIndex):
    """An index of a whole batch, which follows its changes until the batch's `edits` changes."""

    def __init__(self, reader: Reader, batch: str) -> None:
        super().__init__(reader, batch, 0.0, [])
        self._reader = reader
        self._ends = self._events = "0"
        self._active: set[str] = set()
        self._counted: BatchRecord | None = None
        self._groups: list[Group] = []

    def refresh(self) -> Iterator[None]:
        """Adds new jobs, and drops the values of those that may have changed. It yields between long reads."""
        while names := self._history.member_names(self._batch, len(self.names)):
            self.names += names
            for column in self._columns.values():
                column += [_UNREAD] * len(names)
            yield
        snapshot = self._reader.snapshot(())
        groups = [group for group in snapshot.groups if group.batch == self._batch]
        if groups != self._groups:  # The scheduler may have given ready jobs another shape.
            self._groups = groups
            self._columns.pop(SHAPE, None)
        sites = {site for group in groups for site in group.queued}
        # No stream tells when a job is queued or starts, but there are never many such jobs.
        active = {*self._history.queued_ids(sites), *self._history.held_ids(self._batch)}
        changed = self._ended_or_requeued() | active | self._active
        if self._columns:
            self._drop(self.positions(changed), self._columns)
        self._active, self._now = active, snapshot.now
        self._drop_by_counters()

    def positions(self, ids: Iterable[str]) -> list[int]:
        prefix = f"{self._batch}/"
        names = {job_id.removeprefix(prefix) for job_id in ids if job_id.startswith(prefix)}
        return list(itertools.compress(itertools.count(), map(names.__contains__, self.names))) if names else []

    def _ended_or_requeued(self) -> set[str]:
        ids: set[str] = set()
        events = self._events
        if self._columns:
            events, requeued = self._history.requeued_ids(self._batch, events)
            ids.update(requeued)
        ends = self._ends
        while self._columns and (page := self._history.ended_ids(self._batch, ends))[1]:
            ends = page[0]
            ids.update(page[1])
            if len(ids) > _MOST_ENDS:
                self._columns = {}
        self._ends, self._events = ends if self._columns else self._reader.end_position(self._batch), events
        return ids

    def _drop_by_counters(self) -> None:
        """Drops what may have changed with no entry in any stream. Only the batch's counters hint at that."""
        before, batch = self._counted, self._reader.batch(self._batch)
        self._counted = batch
        if not (before and batch) or batch == before:
            return
        if batch.counts[JobState.SKIPPED] < before.counts[JobState.SKIPPED]:
            self._columns = {}
        doubtful = {JobState.QUEUED, JobState.RUNNING}
        if any(batch.number(name) != before.number(name) for name in ("total", JobState.WAITING, JobState.SKIPPED)):
            doubtful |= {JobState.WAITING, JobState.SKIPPED}
        if states := self._columns.get(STATE):
            self._drop(list(itertools.compress(itertools.count(), map(doubtful.__contains__, states))), [STATE])
        self._columns = {column: values for column, values in self._columns.items() if column.fields != JSON_FIELDS}

    def _drop(self, positions: Sequence[int], columns: Collection[Column]) -> None:
        for column in columns:
            values = self._columns[column]
            for position in positions:
                values[position] = _UNREAD
