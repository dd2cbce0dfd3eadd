"""Reads the selected jobs once, a page at a time, and says why if there are none."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from ....config.errors import unknown
from ....ledger.reader import PAGE
from ....model.records import BatchRecord, JobRecord
from ....model.states import JobState, shown_state
from ....model.text import counted, tally
from ...session import Session
from . import columns
from .index import JobIndex
from .now import Now
from .selection import Selection, among_stale, in_states

_ROWS_FOR_ADVICE = 100

Row = dict[str, Any]
Target = BatchRecord | JobRecord
_EXAMPLES = 5
_PAGE = 4 * PAGE


class Selected:
    """The selected jobs of a batch, in the order submitted. They are read again each time that they are iterated.

    `states` are those that the command acts on, unless the selection names some.
    """

    def __init__(
        self,
        session: Session,
        target: Target,
        selection: Selection,
        states: Collection[JobState] = tuple(JobState),
        meanwhile: Callable[[], None] = lambda: None,
    ) -> None:
        self._reader, self._target, self._selection, self._meanwhile = session.reader, target, selection, meanwhile
        self._states = selection.job_states or ({JobState.DONE} if selection.stale else set(states))
        self._conditions = [in_states(self._states), *selection.conditions()]
        self.batch = target.batch if isinstance(target, JobRecord) else target.name
        if selection.stale:
            from ...provenance.staleness import Staleness

            self._conditions += among_stale(Staleness(session).reasons(self.batch))

    def __iter__(self) -> Iterator[JobRecord]:
        return (job for _, job in self.with_positions())

    def with_positions(self) -> Iterator[tuple[int, JobRecord]]:
        """A position is the job's place in the list of the batch's members."""
        if not (batch := self._reader.batch(self.batch)):
            return
        left = sum(batch.counts[state] for state in self._states)
        conditions = self._conditions[1:] if left == batch.total else self._conditions
        for index, named in self._pages() if left else ():
            positions = {index.id(at): index.first + at for at in index.matching(named, conditions)}
            jobs = [job for job in self._reader.jobs(list(positions)) if job.state in self._states]
            yield from ((positions[job.id], job) for job in jobs)
            left -= len(jobs)
            if not (left or batch.unfinished):  # A finished batch no longer changes.
                return

    def why_none(self) -> str:
        """Names the first condition that no job meets, and what the jobs have instead."""
        batch, target = self._reader.batch(self.batch), self._target
        if not batch or not batch.total:
            return f"the batch {self.batch} has no jobs"
        if isinstance(target, BatchRecord) and not any(batch.counts[state] for state in self._states):
            return f"no job of {self.batch} {self._conditions[0].words}; it has {tally(batch.counts)}"
        subject = target.id if isinstance(target, JobRecord) else self.batch
        if not any(named for _, named in self._pages()):
            examples = ", ".join(filter(None, next(self._reader.name_pages(self.batch, size=_EXAMPLES), [])))
            globs = " or ".join(self._selection.names)
            return f"no job of {subject} has a name like {globs}; its names include {examples}"
        for column, _ in self._selection.where:
            self._check_column(column)
        for step, condition in enumerate(self._conditions):
            count, seen, is_met = 0, dict[str, None](), False
            for index, named in self._pages():
                values = index.values(condition.column, index.matching(named, self._conditions[:step]))
                count, is_met = count + len(values), is_met or any(map(condition.holds, values))
                texts = (shown_state(columns.as_text(value).partition("\n")[0][:80]) for value in values)
                seen |= dict.fromkeys(filter(None, texts)) if len(seen) < _EXAMPLES else {}
            if not is_met:
                is_useful = seen and condition.column is not columns.ID
                found = f"; found: {', '.join(list(seen)[:_EXAMPLES])}" if is_useful else ""
                return f"of {counted(count, 'job')} in question, none {condition.words}{found}"
        return f"the jobs of {subject} have changed meanwhile; try again"

    def _check_column(self, name: str) -> None:
        values = (value for index, named in self._pages() for value in index.values(columns.column(name), named))
        if all(value is columns.ABSENT for value in values):
            jobs = self._reader.jobs(self._reader.outer_members(self.batch))
            raise unknown("column", name, {known for job in jobs for known in columns.names_in(job.to_json())})

    def _pages(self) -> Iterator[tuple[JobIndex, list[int]]]:
        """Yields each page of the batch, and the positions in it whose names match."""
        only = self._target.id.partition("/")[2] if isinstance(self._target, JobRecord) else None
        is_named, now = self._selection.name_test(self.batch), self._reader.store.now()
        for number, names in enumerate(self._reader.name_pages(self.batch, size=_PAGE)):
            named = [at for at, name in enumerate(names) if name and only in (None, name) and is_named(name)]
            yield JobIndex(self._reader, self.batch, now, names, number * _PAGE), named
            self._meanwhile()
            if only and named:
                return


class Listing:
    """The selected jobs of some batches, in the selection's order."""

    def __init__(
        self, session: Session, targets: Sequence[Target], selection: Selection, *, last_line: bool = False
    ) -> None:
        self._reader, self._now = session.reader, session.store.now()
        self.selected = [Selected(session, target, selection) for target in targets]
        self._outputs, self._usages = None, Now(session.reader)
        if last_line or "last_line" in map(columns.column_key, selection.sort_columns):
            from ..output.reading import Outputs

            self._outputs = Outputs(session)
        self._order = self._sorted(selection) if selection.sort else None

    def jobs(self) -> Iterator[JobRecord]:
        if (order := self._order) is None:
            return itertools.chain(*self.selected)
        return (job for start in range(0, len(order), PAGE) for job in self._reader.jobs(order[start : start + PAGE]))

    def rows(self) -> Iterator[Row]:
        return self._rows(self.jobs())

    def _rows(self, jobs: Iterator[JobRecord]) -> Iterator[Row]:
        while page := list(itertools.islice(jobs, PAGE)):
            self._usages.ask_about(page)
            yield from map(self.row, page)

    def row(self, job: JobRecord) -> Row:
        row = job.to_json(self._now) | self._usages.of(job)._asdict()
        return row | ({"last_line": self._outputs.last_line(job)} if self._outputs else {})

    def _sorted(self, selection: Selection) -> list[str]:
        values: dict[str, list[Any]] = {key: [] for key in map(columns.column_key, selection.sort_columns)}
        ids, known = [], set()
        for row in self._rows(itertools.chain(*self.selected)):
            ids.append(row["id"])
            if len(ids) <= _ROWS_FOR_ADVICE:
                known.update(columns.names_in(row))
            for key, column in values.items():
                column.append(columns.value_in(row, key))
        for key, column in values.items():
            if ids and all(value is columns.ABSENT for value in column):
                raise unknown("column to sort by", key, known)
        in_order = [values[columns.column_key(name)] for name in selection.sort_columns]
        return [ids[position] for position in columns.sorted_order(len(ids), selection.sort, in_order)]
