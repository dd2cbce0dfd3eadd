"""The screen that searches, sorts and pages the jobs of one batch."""

import sys
from dataclasses import replace
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Footer, Input, Static

from ...client.inspect.jobs.columns import names_in
from ...client.inspect.jobs.now import described
from ...client.inspect.jobs.search import JobPage, JobSearch
from ...client.inspect.jobs.selection import Selection, parse_where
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


_PLACEHOLDERS = {"search": "Part of a name, or a pattern with * and ?", "where": "COLUMN=VALUE, such as lr=0.1"}


class Listing(NamedTuple):
    batch: BatchRecord
    asked: tuple[Selection, int]
    page: JobPage
    reasons: dict[str, str]
    usages: dict[str, str]
    now: float


class Jobs(LiveScreen[Listing]):
    AUTO_FOCUS = "#jobs"
    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape", "back", "Back"),
        ("slash", "search", "Search"),
        ("w", "search('where')", "Where"),
        ("f", "failed", "Failed"),
        ("s", "state", "State"),
        ("o", "sort", "Sort"),
        Binding("r", "reverse", "Reverse", show=False),
        ("n", "turn(1)", "Next"),
        ("p", "turn(-1)", "Previous"),
        Binding("g", "go_to(1)", "First page", show=False),
        Binding("G", f"go_to({sys.maxsize})", "Last page", show=False),
    ]

    def __init__(self, read_only: ReadOnlySession, search: JobSearch, batch: str, query: Selection) -> None:
        super().__init__(read_only)
        self._search, self._waits, self._batch = search, Waits(read_only.session), batch
        self._table = Table("Jobs", *cells.JOB.values(), "Now", optional=["Exit", "Host", "Ran", "Ended", "Now"])
        self._input, self._typing = Input(max_length=1000, compact=True), "search"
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

    def action_search(self, typing: str = "search") -> None:
        self._typing, self._input.placeholder = typing, _PLACEHOLDERS[typing]
        self._input.value = self._query.search if typing == "search" else " ".join(map("=".join, self._query.where))
        self._input.display = True
        self.set_focus(self._input)

    def on_input_changed(self, event: Input.Changed) -> None:
        if self._typing == "search":
            self._ask(replace(self._query, search=event.value.strip()))
        else:
            whole = [word for word in event.value.split() if word.find("=") > 0]
            self._ask(replace(self._query, where=parse_where(whole)))

    def on_input_submitted(self) -> None:
        self.set_focus(self._table)
        self._input.display = bool(self._input.value)

    def action_failed(self) -> None:
        self._show_state("" if self._state == JobState.FAILED else JobState.FAILED)

    def action_state(self) -> None:
        """Goes on to the next state that has jobs."""
        counts = self._shown.batch.shown_counts if self._shown else {}
        names = [name for name in SHOWN_STATES if name == self._state or counts.get(name)]
        self._show_state(_after(self._state, ["", *names]))

    def action_sort(self) -> None:
        """Goes on to the next column. After the table's own come the jobs' parameters and results."""
        rows = [job.to_json() for job in self._shown.page.jobs] if self._shown else []
        others = dict.fromkeys(name for row in rows for name in names_in(row) if name not in row)
        column = _after("".join(self._query.sort_columns), ["", *cells.JOB, *others])
        self._ask(replace(self._query, sort=(column,) if column else ()))

    def action_reverse(self) -> None:
        (entry,) = self._query.sort or ["job.name"]
        self._ask(replace(self._query, sort=(entry[1:] if entry.startswith("-") else f"-{entry}",)))

    def on_data_table_header_selected(self, event: Table.HeaderSelected) -> None:
        for column in (column for column, title in cells.JOB.items() if title == event.column_key.value):
            self._ask(self._query.sorted_again(column))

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
        usages = described(session.reader, page.jobs)
        return Listing(batch, asked, page, self._waits.of_jobs(page.jobs), usages, session.store.now())

    def show(self, listing: Listing) -> None:
        batch, page, before, self._shown = listing.batch, listing.page, self._shown, listing
        self.query_one("#headline", Static).update(Text.assemble((batch.name, "bold"), f"   {tally(batch.counts)}"))
        reasons, usages = listing.reasons, listing.usages
        self._table.fill({job.id: cells.job(job, reasons[job.id], usages[job.id], listing.now) for job in page.jobs})
        if before and before.asked != listing.asked:
            self._table.move_cursor(row=0)
        self._table.border_title = cells.query_title(listing.asked[0])
        self._table.border_subtitle = cells.page_note(page)

    def on_data_table_row_selected(self, event: Table.RowSelected) -> None:
        self.app.push_screen(JobLog(self.read_only, str(event.row_key.value)))

    @property
    def _state(self) -> str:
        return ",".join(self._query.states)

    def _show_state(self, state: str) -> None:
        self._ask(replace(self._query, causes=(), states=(state,) if state else ()))

    def _ask(self, query: Selection, number: int = 1) -> None:
        self._query, self._number = query, number
        self.read_again()


def _after(word: str, choices: list[str]) -> str:
    return choices[(choices.index(word) + 1) % len(choices)] if word in choices else choices[0]
