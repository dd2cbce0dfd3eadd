"""Selects jobs by name, state, exit code, reason and column, and says why if none is selected."""

import fnmatch
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ....config.errors import BadInput, unknown
from ....ledger.reader import PAGE, Reader
from ....model.records import BatchRecord, JobRecord
from ....model.states import PENDING, SHOWN_STATES, JobState, shown_state
from ....model.text import counted, tally
from .columns import as_text, column_key, columns_of, equals

Target = BatchRecord | JobRecord
STATE_NAMES = (*(state.value for state in JobState), PENDING)

_EXAMPLES = 5


@dataclass(frozen=True)
class Selection:
    """A job must meet every field that is given, and within a field any one value."""

    states: Collection[str] = ()
    exit_codes: Collection[int] = ()
    names: Collection[str] = ()  # These are globs.
    reason: str | None = None  # This text must occur in the job's reason, or in the last lines of its stderr.
    where: Collection[tuple[str, str]] = ()  # These are pairs of a column and a value.

    def __post_init__(self) -> None:
        for state in sorted(set(self.states).difference(STATE_NAMES)):
            raise unknown("state", state, SHOWN_STATES)

    def __bool__(self) -> bool:
        return bool(self.states or self.exit_codes or self.names or self.reason is not None or self.where)

    @property
    def job_states(self) -> set[JobState]:
        pending = {JobState.READY, JobState.QUEUED} if PENDING in self.states else set()
        return {JobState(state) for state in self.states if state != PENDING} | pending


class _Condition(NamedTuple):
    words: str  # This completes "no job ...".
    holds: Callable[[JobRecord], bool]
    value: Callable[[JobRecord], str | None]  # This is what the job has instead.


class Selected:
    """The selected jobs of a batch, in the order submitted. They are read again each time that they are iterated.

    `states` are those that the command acts on, unless the selection names some.
    """

    def __init__(
        self,
        reader: Reader,
        target: Target,
        selection: Selection,
        states: Collection[JobState] = tuple(JobState),
        meanwhile: Callable[[], None] = lambda: None,
    ) -> None:
        self._reader, self._target, self._selection, self._meanwhile = reader, target, selection, meanwhile
        self._states = selection.job_states or set(states)
        self.batch = target.batch if isinstance(target, JobRecord) else target.name
        globs = "|".join(map(fnmatch.translate, selection.names))
        self._is_like = re.compile(globs).match
        self._conditions = list(self._other_conditions())

    def __iter__(self) -> Iterator[JobRecord]:
        return (job for _, job in self.with_positions())

    def with_positions(self) -> Iterator[tuple[int, JobRecord]]:
        """A position is the job's place in the list of the batch's members."""
        if not (batch := self._reader.batch(self.batch)):
            return
        most = sum(batch.counts[state] for state in self._states)
        # A finished batch no longer changes, so the search can stop at the last job that is wanted.
        jobs = self._read(self._states if most < batch.total else ()) if most else ()
        for position, job in itertools.islice(jobs, None if batch.unfinished else most):
            if job.state in self._states and all(condition.holds(job) for condition in self._conditions):
                yield position, job

    def why_none(self) -> str:
        """Names the first condition that no job meets, and what the jobs have instead."""
        batch = self._reader.batch(self.batch)
        if not batch or not batch.total:
            return f"the batch {self.batch} has no jobs"
        states = _in_words(self._states)
        if isinstance(self._target, BatchRecord) and not any(batch.counts[state] for state in self._states):
            return f"no job of {self.batch} is {states}; it has {tally(batch.counts)}"
        conditions = [
            _Condition(f"is {states}", lambda job: job.state in self._states, lambda job: shown_state(job.state)),
            *self._conditions,
        ]
        furthest, count, seen, columns = -1, 0, dict[str, None](), set[str]()
        for _, job in self._read(()):
            step = next(
                (step for step, condition in enumerate(conditions) if not condition.holds(job)), len(conditions)
            )
            if step > furthest:
                furthest, count, seen = step, 0, {}
            if step == furthest < len(conditions):
                count += 1
                if len(seen) < _EXAMPLES and (value := conditions[step].value(job)):
                    seen[value[:80]] = None
            columns.update(columns_of(job.to_json()) if self._selection.where else ())
        if furthest < 0:
            examples = ", ".join(filter(None, next(self._reader.name_pages(self.batch, size=_EXAMPLES), [])))
            globs = " or ".join(self._selection.names)
            return f"no job of {self._name} has a name like {globs}; its names include {examples}"
        for column in sorted({column_key(column) for column, _ in self._selection.where} - columns):
            raise unknown("column", column, (name for name in columns if not re.match(r"(job|result|param)[_.]", name)))
        if furthest == len(conditions):
            return f"the jobs of {self._name} have changed meanwhile; try again"
        among = f"of {counted(count, 'job')} in question, none"
        return f"{among} {conditions[furthest].words}" + (f"; found: {', '.join(seen)}" if seen else "")

    @property
    def _name(self) -> str:
        return self._target.id if isinstance(self._target, JobRecord) else self.batch

    def _read(self, states: Collection[JobState]) -> Iterator[tuple[int, JobRecord]]:
        """Yields the jobs whose names match. Those in other states than `states` are left out, if any are given."""
        reader, exact = self._reader, self._selection.names
        only = self._target.id.partition("/")[2] if isinstance(self._target, JobRecord) else None
        for page, names in enumerate(reader.name_pages(self.batch, size=4 * PAGE)):
            positions = {
                f"{self.batch}/{name}": position
                for position, name in enumerate(names, page * 4 * PAGE)
                if name and only in (None, name) and (self._is_like(name) or name in exact)
            }
            ids = list(positions)
            ids = [job.id for job in reader.job_fields(ids, []) if job.state in states] if states else ids
            yield from ((positions[job.id], job) for job in reader.jobs(ids))
            self._meanwhile()
            if only and positions:
                return

    def _other_conditions(self) -> Iterator[_Condition]:
        selection = self._selection
        if codes := [str(code) for code in selection.exit_codes]:
            yield _Condition(
                f"exited with {' or '.join(codes)}",
                lambda job: job.fields.get("exit_code") in codes,
                lambda job: job.fields.get("exit_code"),
            )
        if (text := selection.reason) is not None:
            yield _Condition(
                f"has {text!r} in its reason or at the end of its stderr",
                lambda job: (
                    text.casefold() in f"{job.fields.get('reason', '')}\n{job.fields.get('stderr', '')}".casefold()
                ),
                lambda job: job.fields.get("reason"),
            )
        values: dict[str, list[str]] = defaultdict(list)
        for column, value in selection.where:
            values[column_key(column)].append(value)
        yield from itertools.starmap(_on_column, values.items())


def _in_words(states: Collection[JobState]) -> str:
    """Someone who asks for only `ready` or only `queued` gets that word back, because other jobs may be pending."""
    word = shown_state if JobState.READY in states and JobState.QUEUED in states else str
    return " or ".join(dict.fromkeys(word(state) for state in JobState if state in states))


def _on_column(column: str, values: Sequence[str]) -> _Condition:
    def matches(row: Mapping[str, Any]) -> bool:
        columns = columns_of(row)
        return column in columns and any(equals(columns[column], value) for value in values)

    def as_shown(job: JobRecord) -> dict[str, Any]:
        return job.to_json() | {"state": shown_state(job.state)}

    def holds(job: JobRecord) -> bool:
        # The table says `pending` where JSON says `ready` or `queued`, and either word must find the job.
        return matches(job.to_json()) or (PENDING in values and matches(as_shown(job)))

    return _Condition(
        f"has {column}={' or '.join(values)}", holds, lambda job: as_text(columns_of(as_shown(job)).get(column))
    )


def parse_where(texts: Iterable[str]) -> list[tuple[str, str]]:
    for text in texts:
        if not text.partition("=")[0].strip() or "=" not in text:
            raise BadInput(f"--where {text[:40]}: write COLUMN=VALUE, as in --where sample=s1")
    return [text.partition("=")[::2] for text in texts]
