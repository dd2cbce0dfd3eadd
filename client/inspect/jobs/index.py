"""Keeps what a search has read of a batch's jobs, so that the next search reads only those that have changed."""

import itertools
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ....ledger.history import History
from ....ledger.reader import Reader
from ....model.records import BatchRecord, Group
from ....model.states import UNFINISHED, JobState
from ..status.dashboard import run_length
from . import cause_keys

BLANK = ""  # This is the value of a job that has none, such as the host of one that never ran.
_MOST_ENDS = 200_000  # If more jobs than this have ended, it is quicker to read the batch afresh.


class _Column(NamedTuple):
    fields: tuple[str, ...]
    value: Callable[..., Any]  # It takes the time, and then the fields.


def _text(_now: float, text: str | None) -> str:
    return sys.intern(text) if text else BLANK


def _ran(now: float, state: str, started: str | None, ended: str | None) -> float | str:
    seconds = run_length(state, started, ended, now)
    return BLANK if seconds is None else seconds


_COLUMNS = {
    "state": _Column(("state",), _text),
    "host": _Column(("host",), _text),
    "reason": _Column(("reason",), _text),
    "exit": _Column(("exit_code",), lambda _, code: int(float(code)) if code else BLANK),
    "starts": _Column(("attempts",), lambda _, count: int(count or 0)),
    "ran": _Column(("state", "started", "ended"), _ran),
    "ended": _Column(("state", "ended"), lambda _, state, at: float(at) if at and state not in UNFINISHED else BLANK),
    "failure": _Column(cause_keys.FAILURE_FIELDS, lambda _, *fields: cause_keys.of_failure(*fields)),
    "shape": _Column(("shape",), lambda _, shape: cause_keys.of_shape(shape or "")),
}


class JobIndex:
    """Columns of values, by each job's position in its batch. None marks a value that has yet to be read.

    It holds until the batch's `edits` changes. It is not thread-safe.
    """

    def __init__(self, reader: Reader, batch: str) -> None:
        self._reader, self._history, self._batch = reader, History(reader.store), batch
        self.names: list[str] = []  # A forgotten job's name is empty.
        self._columns: dict[str, list[Any]] = {}
        self._ends = self._events = "0"
        self._active: set[str] = set()
        self._counted: BatchRecord | None = None
        self._groups: list[Group] = []
        self._now = 0.0

    def refresh(self) -> Iterator[None]:
        """Adds new jobs, and drops the values of those that may have changed. It yields between long reads."""
        while names := self._history.member_names(self._batch, len(self.names)):
            self.names += names
            for column in self._columns.values():
                column += [None] * len(names)
            yield
        snapshot = self._reader.snapshot(())
        groups = [group for group in snapshot.groups if group.batch == self._batch]
        if groups != self._groups:  # The scheduler may have given ready jobs another shape.
            self._groups = groups
            self._columns.pop("shape", None)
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

    def values(self, name: str, positions: Sequence[int]) -> list[Any]:
        """Returns a column's values at these positions, which must be ascending, and few enough for one call."""
        if name not in self._columns:
            self._columns[name] = [None] * len(self.names)
        column = self._columns[name]
        if unread := [position for position in positions if column[position] is None]:
            self._read(column, _COLUMNS[name], unread)
        return [column[position] for position in positions]

    def _read(self, column: list[Any], kind: _Column, positions: Sequence[int]) -> None:
        first, end = positions[0], positions[-1] + 1
        if end - first <= 2 * len(positions):
            positions = range(first, end)
            fields = self._history.member_fields(self._batch, first, self.names[first:end], kind.fields)
        else:
            fields = self._history.job_fields(self._batch, [self.names[at] for at in positions], kind.fields)
        for position, value in zip(positions, map(kind.value, itertools.repeat(self._now), *fields), strict=True):
            column[position] = value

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
        if states := self._columns.get("state"):
            self._drop(list(itertools.compress(itertools.count(), map(doubtful.__contains__, states))), ["state"])

    def _drop(self, positions: Sequence[int], names: Collection[str]) -> None:
        for name in names:
            column = self._columns[name]
            for position in positions:
                column[position] = None
