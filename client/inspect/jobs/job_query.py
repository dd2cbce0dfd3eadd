"""Says which of a batch's jobs a dashboard lists, and in what order. It does no I/O."""

import fnmatch
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ....config.errors import BadInput
from ....model.states import PENDING, SHOWN_STATES, JobState

PAGE_SIZE = 50
SORTS = ("name", "state", "exit", "starts", "host", "ran", "ended", "reason")
STATES: dict[str, tuple[JobState, ...]] = {
    PENDING: (JobState.READY, JobState.QUEUED),
    **{state.value: (state,) for state in JobState},
}
_LONGEST_SEARCH = 1000
_CAUSE = re.compile("[0-9a-f]{12}")


@dataclass(frozen=True)
class JobQuery:
    search: str = ""  # This is a part of the name, or a pattern for all of it if it has * or ?.
    state: str = ""  # This is a key of STATES, or several with commas between them.
    cause: str = ""  # This is a key from cause_keys.py, or several with commas between them.
    sort: str = ""  # This is one of SORTS, after "-" if descending. Without it, jobs are in the order submitted.

    @property
    def states(self) -> frozenset[JobState]:
        if not self.state:
            return frozenset(JobState)
        return frozenset(state for name in self.state.split(",") for state in STATES[name])

    @property
    def causes(self) -> frozenset[str]:
        return frozenset(filter(None, self.cause.split(",")))

    @property
    def sort_column(self) -> str:
        return self.sort.removeprefix("-")

    @property
    def descending(self) -> bool:
        return self.sort.startswith("-")

    @property
    def is_filtered(self) -> bool:
        return bool(self.search or self.state or self.cause)

    def name_test(self) -> Callable[[str], object]:
        """Returns a function that says whether a name matches the search, in upper or lower case."""
        if "*" in self.search or "?" in self.search:
            return re.compile(fnmatch.translate(self.search.replace("[", "[[]")), re.IGNORECASE).match
        return re.compile(re.escape(self.search), re.IGNORECASE).search

    def next_sort(self, column: str) -> str:
        """Returns the sort after the user chooses a column: ascending, then descending, and then none."""
        return {column: f"-{column}", f"-{column}": ""}.get(self.sort, column)


def parse_query(words: Mapping[str, str]) -> JobQuery:
    query = JobQuery(*(words.get(name, "").strip() for name in ("search", "state", "cause", "sort")))
    if len(query.search) > _LONGEST_SEARCH:
        raise BadInput(f"The search is too long; use at most {_LONGEST_SEARCH:,} characters.")
    for state in query.state.split(",") if query.state else ():
        if state not in STATES:  # Saved addresses may have `ready` or `queued`, which are not offered.
            _check_choice("state", state, SHOWN_STATES)
    if query.sort:
        _check_choice("sort", query.sort_column, SORTS)
    if query.cause and not all(map(_CAUSE.fullmatch, query.cause.split(","))):
        raise BadInput(f"Can't read the cause {query.cause[:60]!r}. Follow a cause's link on the batch's page.")
    return query


def parse_number(name: str, text: str) -> int:
    if not re.fullmatch("[1-9][0-9]{0,17}", text.strip()):
        raise BadInput(f"Can't read the {name} {text[:60]!r}. Give a whole number, from 1 on.")
    return int(text)


def _check_choice(name: str, word: str, choices: Sequence[str]) -> None:
    if word not in choices:
        raise BadInput(f"There is no {name} {word[:60]!r}. Choose from {', '.join(choices)}.")
