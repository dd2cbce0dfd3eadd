"""The screen that searches, sorts and pages the jobs of one batch."""

import sys
from dataclasses import replace
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Footer, Input, Static

from ...client.inspect.jobs.job_query import SORTS, JobQuery
from ...client.inspect.jobs.search import JobPage, JobSearch
from ...client.inspect.read_only import ReadOnlySession
from ...client.inspect.why.waits import Waits
from ...model.records import BatchRecord
from ...model.states import SHOWN_STATES, JobState
from ...model.text import tally
from . import cells
from .live import LiveScreen
from .logs import JobLog
from .table import Table

_SEARCH_SECONDS = 0.3  # A long search shows its progress, and notices a new query, this often.


class Listing(NamedTuple):
    batch: BatchRecord
    asked: tuple[JobQuery, int]
    page: JobPage
    reasons: dict[str, str]
    now: float


class Jobs(LiveScreen[Listing]):
    AUTO_FOCUS = "#jobs"
    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape", "back", "Back"),
        ("slash", "search", "Search"),
        ("f", "failed", "Failed"),
        ("s", "state", "State"),
        ("o", "sort", "Sort"),
        Binding("r", "reverse", "Reverse", show=False),
        ("n", "turn(1)", "Next"),
        ("p", "turn(-1)", "Previous"),
        Binding("g", "go_to(1)", "First page", show=False),
        Binding("G", f"go_to({sys.maxsize})", "Last page", show=False),
    ]

    def __init__(self, read_only: ReadOnlySession, search: JobSearch, batch: str, query: JobQuery) -> None:
        super().__init__(read_only)
        self._search, self._waits, self._batch = search, Waits(read_only.session), batch
        self._table = Table("Jobs", *cells.JOB.values(), optional=["Exit", "Host", "Ran", "Ended"])
        self._input = Input(placeholder="Part of a name, or a pattern with * and ?", max_length=1000, compact=True)
        self._query, self._number = query, 1
        self._shown: Listing | None = None

    def compose(self) -> ComposeResult:
        yield Static(Text(self._batch, "bold"), id="headline")
        yield Static(id="trouble")
        yield self._input
        yield self._table
        yield Footer()

    def action_back(self) -> None:
        if self._input.has_focus:
            self._input.clear()
            self.on_input_submitted()
        else:
            self.app.pop_screen()

    def action_search(self) -> None:
        self._input.display = True
        self.set_focus(self._input)

    def on_input_changed(self, event: Input.Changed) -> None:
        self._ask(replace(self._query, search=event.value.strip()))

    def on_input_submitted(self) -> None:
        self.set_focus(self._table)
        self._input.display = bool(self._input.value)

    def action_failed(self) -> None:
        self._ask(replace(self._query, cause="", state="" if self._query.state == JobState.FAILED else JobState.FAILED))

    def action_state(self) -> None:
        """Goes on to the next state that has jobs."""
        counts = self._shown.batch.shown_counts if self._shown else {}
        names = [name for name in SHOWN_STATES if name == self._query.state or counts.get(name)]
        self._ask(replace(self._query, cause="", state=_after(self._query.state, ["", *names])))

    def action_sort(self) -> None:
        self._ask(replace(self._query, sort=_after(self._query.sort_column, ["", *SORTS])))

    def action_reverse(self) -> None:
        column = self._query.sort_column or "name"
        self._ask(replace(self._query, sort=column if self._query.descending else f"-{column}"))

    def on_data_table_header_selected(self, event: Table.HeaderSelected) -> None:
        (column,) = (column for column, title in cells.JOB.items() if title == event.column_key.value)
        self._ask(replace(self._query, sort=self._query.next_sort(column)))

    def action_turn(self, pages: int) -> None:
        self.action_go_to(min(self._number, self._shown.page.pages if self._shown else 1) + pages)

    def action_go_to(self, number: int) -> None:
        self._ask(self._query, max(number, 1))

    def read(self) -> Listing:
        session, asked = self.read_only.session, (self._query, self._number)
        batch = session.batch(self._batch)
        page = self._search.page(batch, *asked, _SEARCH_SECONDS)
        if page.is_under_way:
            self.read_again()
        return Listing(batch, asked, page, self._waits.of_jobs(page.jobs), session.store.now())

    def show(self, listing: Listing) -> None:
        batch, page, before, self._shown = listing.batch, listing.page, self._shown, listing
        self.query_one("#headline", Static).update(Text.assemble((batch.name, "bold"), f"   {tally(batch.counts)}"))
        self._table.fill({job.id: cells.job(job, listing.reasons[job.id], listing.now) for job in page.jobs})
        if before and before.asked != listing.asked:
            self._table.move_cursor(row=0)
        self._table.border_title = cells.query_title(listing.asked[0])
        self._table.border_subtitle = cells.page_note(page)

    def on_data_table_row_selected(self, event: Table.RowSelected) -> None:
        self.app.push_screen(JobLog(self.read_only, str(event.row_key.value)))

    def _ask(self, query: JobQuery, number: int = 1) -> None:
        self._query, self._number = query, number
        self.read_again()


def _after(word: str, choices: list[str]) -> str:
    return choices[(choices.index(word) + 1) % len(choices)] if word in choices else choices[0]
