"""The first screen, which shows the batches, what holds up the selected one, the sites and the blocks."""

from typing import Any, NamedTuple

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.widgets import Footer, Static

from ...client.inspect.jobs.search import JobSearch
from ...client.inspect.jobs.selection import Selection
from ...client.inspect.read_only import ReadOnlySession
from ...client.inspect.status.dashboard import Dashboard, DashboardReader
from ...client.inspect.why.waits import Wait, Waits
from ...model.printable import plain, strip_codes
from ...model.states import JobState, shown_counts
from . import cells
from .jobs import Jobs
from .live import LiveScreen
from .logs import BlockLog, JobLog
from .table import Table


class Look(NamedTuple):
    dashboard: Dashboard
    batch: str | None
    causes: list[dict[str, Any]]
    waits: dict[str, Wait]


class Overview(LiveScreen[Look]):
    AUTO_FOCUS = "#batches"

    def __init__(self, read_only: ReadOnlySession) -> None:
        super().__init__(read_only)
        self._dashboards, self._waits = DashboardReader(read_only.session.reader), Waits(read_only.session)
        self._search = JobSearch(read_only.session.reader)
        self._batches, self._causes = Table("Batches", *cells.BATCH), Table("Why", *cells.CAUSE)
        self._sites, self._blocks = Table("Sites", *cells.SITE, optional=["Busy GPUs"]), Table("Blocks", *cells.BLOCK)
        self._chosen: str | None = None
        self._look: Look | None = None

    def compose(self) -> ComposeResult:
        yield Static(Text("pilotq", "bold"), id="headline")
        yield Static(id="trouble")
        yield from (table.add_class("fitted") for table in (self._batches, self._causes, self._sites))
        yield self._blocks
        yield Footer()

    def read(self) -> Look:
        dashboard = self._dashboards.look()
        records = [progress.batch for progress in dashboard.batches]
        batch = next((one for one in records if one.name == self._chosen), next(iter(records), None))
        if not batch:
            return Look(dashboard, None, [], {})
        causes = [cause for cause in self._waits.causes(batch) if cause["state"] != JobState.RUNNING]
        return Look(dashboard, batch.name, causes, self._waits.of_batches(records))

    def show(self, look: Look) -> None:
        self._look, dashboard = look, look.dashboard
        counts = [
            cells.state(name, f"{count:,} {name}") for name, count in shown_counts(dashboard.jobs).items() if count
        ]
        headline = [Text.assemble(("pilotq", "bold")), *(counts or [Text("no jobs yet: try pilotq run -- hostname")])]
        self.query_one("#headline", Static).update(Text("   ").join(headline))
        self.show_trouble(dashboard.trouble)
        self._batches.fill(
            {one.batch.name: cells.batch(one, look.waits.get(one.batch.name)) for one in dashboard.batches}
        )
        self._batches.border_subtitle = f"and {dashboard.older_batches:,} older" if dashboard.older_batches else None
        self._causes.display = bool(look.causes)
        self._causes.border_title = Text(f"Why: {look.batch}")
        self._causes.fill({str(number): cells.cause(cause) for number, cause in enumerate(look.causes)})
        self._sites.fill(
            {name: cells.site(name, report, dashboard.statuses[name]) for name, report in dashboard.sites.items()}
        )
        self._blocks.fill({block.id: cells.block(block, dashboard.now) for block in dashboard.blocks})

    @on(Table.RowHighlighted, "#batches")
    def _choose_batch(self) -> None:
        if self._chosen != self._batches.chosen:
            self._chosen = self._batches.chosen
            self.read_again()

    @on(Table.RowSelected, "#batches")
    def _open_batch(self, event: Table.RowSelected) -> None:
        self.app.push_screen(Jobs(self.read_only, self._search, str(event.row_key.value), Selection()))

    @on(Table.RowSelected, "#why")
    def _open_cause(self, event: Table.RowSelected) -> None:
        look = self._look
        for cause in look.causes[event.cursor_row : event.cursor_row + 1] if look else ():
            if cause["count"] == 1 and cause["examples"]:
                self.app.push_screen(JobLog(self.read_only, cause["examples"][0]))
            elif look and look.batch:
                self.app.push_screen(Jobs(self.read_only, self._search, look.batch, cause["query"]))
                if cause["state"] != JobState.FAILED:
                    self._tell(cause["cause"], cause["advice"])

    @on(Table.RowSelected, "#sites")
    def _open_site(self, event: Table.RowSelected) -> None:
        if self._look and (report := self._look.dashboard.sites.get(str(event.row_key.value))):
            aside = (f"{host} is set aside: {reason}" for host, reason in report["nodes_aside"].items())
            status = self._look.dashboard.statuses[str(event.row_key.value)]
            self._tell(f"{event.row_key.value}: {status.health}", status.note, report["error"], *aside)

    @on(Table.RowSelected, "#blocks")
    def _open_block(self, event: Table.RowSelected) -> None:
        self.app.push_screen(BlockLog(self.read_only, str(event.row_key.value)))

    def _tell(self, *lines: str | None) -> None:
        """Shows a notification with the full text that did not fit in a row."""
        self.notify(plain(strip_codes("\n".join(filter(None, lines)))), markup=False, timeout=20)
