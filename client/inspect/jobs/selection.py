"""Says which of a batch's jobs are meant, and in what order. It does no I/O."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ....config.errors import BadInput, unknown
from ....model.states import PENDING, PENDING_STATES, SHOWN_STATES, JobState, shown_state
from . import columns
from .columns import Column


class Condition(NamedTuple):
    column: Column
    holds: Callable[[Any], object]
    words: str  # This completes "no job ...".


@dataclass(frozen=True)
class Selection:
    """A job must meet every field that is given, and within a field any one value."""

    states: Sequence[str] = ()
    exit_codes: Sequence[int] = ()
    names: Sequence[str] = ()  # These are globs.
    reason: str | None = None  # This text must occur in the job's reason, or in the last lines of its stderr.
    where: Sequence[tuple[str, str]] = ()  # These are pairs of a column and a value.
    # This is a part of the name in any letter case, or a pattern for all of it if it has * or ?. It may be an id.
    search: str = ""
    causes: Sequence[str] = ()  # These are keys from cause_keys.py.
    sort: Sequence[str] = ()  # Each is a column, after "-" for the largest first. The default is the order submitted.
    stale: bool = False

    def __post_init__(self) -> None:
        for state in sorted(set(self.states).difference(JobState, [PENDING])):
            raise unknown("state", state, SHOWN_STATES)

    def __bool__(self) -> bool:
        """Says whether it may leave out any job."""
        given = (self.names, self.search, self.states, self.exit_codes, self.where, self.causes, self.stale)
        return any(given) or self.reason is not None

    @property
    def job_states(self) -> set[JobState]:
        pending = PENDING_STATES if PENDING in self.states else ()
        return {JobState(state) for state in self.states if state != PENDING}.union(pending)

    @property
    def sort_columns(self) -> list[str]:
        return [entry.removeprefix("-") for entry in self.sort]

    def sorted_again(self, column: str) -> "Selection":
        """Returns the selection after the user has chosen a column: ascending, then descending, and then unsorted."""
        if tuple(self.sort) == (column,):
            return replace(self, sort=(f"-{column}",))
        return replace(self, sort=() if tuple(self.sort) == (f"-{column}",) else (column,))

    def name_test(self, batch: str = "") -> Callable[[str], object]:
        is_like = re.compile("|".join(map(fnmatch.translate, self.names))).match
        # A name may itself begin as an id does, so the search is tried both ways.
        texts = {self.search, self.search.removeprefix(f"{batch}/") if batch else self.search}
        if "*" in self.search or "?" in self.search:
            patterns = (fnmatch.translate(text.replace("[", "[[]")) for text in texts)
            is_found = re.compile("|".join(patterns), re.IGNORECASE).match
        else:
            is_found = re.compile("|".join(map(re.escape, texts)), re.IGNORECASE).search
        if not self.names:
            return is_found
        return lambda name: (is_like(name) or name in self.names) and is_found(name)

    def conditions(self) -> Iterator[Condition]:
        """Yields all but those on the name and the state."""
        if codes := self.exit_codes:
            yield Condition(columns.EXIT_CODE, codes.__contains__, f"exited with {' or '.join(map(str, codes))}")
        if self.reason is not None:
            text, words = self.reason.casefold(), f"has {self.reason!r} in its reason or at the end of its stderr"
            yield Condition(columns.REASON_AND_STDERR, lambda said: text in said.casefold(), words)
        if self.causes:
            waits = self.states and self.job_states <= set(PENDING_STATES)
            yield Condition(columns.SHAPE if waits else columns.FAILURE, self.causes.__contains__, "has that cause")
        values: dict[str, list[str]] = defaultdict(list)
        for column, value in self.where:
            values[columns.column_key(column)].append(value)
        yield from (_on_column(column, wanted) for column, wanted in values.items())


def in_states(states: Collection[JobState]) -> Condition:
    # Someone who asks for only `ready` or only `queued` gets that word back, because other jobs may be pending.
    word = shown_state if set(PENDING_STATES) <= set(states) else str
    words = " or ".join(dict.fromkeys(word(state) for state in JobState if state in states))
    return Condition(columns.STATE, frozenset(states).__contains__, f"is {words}")


def among_stale(ids: Collection[str]) -> list[Condition]:
    return [in_states({JobState.DONE}), Condition(columns.ID, ids.__contains__, "is stale")]


def _on_column(column: str, values: Sequence[str]) -> Condition:
    # The table says `pending` where JSON says `ready` or `queued`, and either word must find the job.
    is_state = column in ("state", "job.state", "job_state")
    wanted = [*values, *PENDING_STATES] if is_state and PENDING in values else values

    def holds(value: Any) -> bool:
        return any(columns.equals(value, one) for one in wanted)

    return Condition(columns.column(column), holds, f"has {column}={' or '.join(values)}")


def parse_where(texts: Iterable[str]) -> tuple[tuple[str, str], ...]:
    for text in texts:
        if not text.partition("=")[0].strip() or "=" not in text:
            raise BadInput(f"can't read {text[:40]!r}: write COLUMN=VALUE, as in sample=s1")
    return tuple(text.partition("=")[::2] for text in texts)
