"""The screen that lists the jobs of one batch."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.widgets import Footer, Static

from ...client.inspect.dashboard import sample_jobs
from ...client.inspect.read_only import ReadOnlySession
from ...model.records import BatchRecord, JobRecord
from ...model.states import JobState
from ...model.text import counted
from ..common import tally
from . import cells
from .live import LiveScreen
from .logs import JobLog
from .table import Table

_EACH = 50


class Jobs(LiveScreen[tuple[BatchRecord, list[JobRecord], float]]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "app.pop_screen", "Back"), ("f", "filter", "Failed/all")]

    def __init__(self, read_only: ReadOnlySession, batch: str) -> None:
        super().__init__(read_only)
        self._batch, self._table = batch, Table("Jobs", *cells.JOB)
        self._only_failed = False
        self._failed: tuple[int, list[JobRecord]] = 0, []

    def compose(self) -> ComposeResult:
        yield Static(Text(self._batch, "bold"), id="headline")
        yield Static(id="trouble")
        yield self._table
        yield Footer()

    def action_filter(self) -> None:
        self._only_failed = not self._only_failed
        self.read_again()

    def read(self) -> tuple[BatchRecord, list[JobRecord], float]:
        reader, batch = self.read_only.session.reader, self.read_only.session.batch(self._batch)
        if not self._only_failed:
            return batch, sample_jobs(reader, batch.name, _EACH), reader.store.now()
        # Each sample is different, so it is kept until the number of failed jobs changes.
        if self._failed[0] != batch.counts[JobState.FAILED]:
            sample = sorted(reader.failed_jobs(batch.name, 3 * _EACH), key=lambda job: (len(job.id), job.id))
            self._failed = batch.counts[JobState.FAILED], sample
        return batch, self._failed[1], reader.store.now()

    def show(self, reading: tuple[BatchRecord, list[JobRecord], float]) -> None:
        batch, jobs, now = reading
        self.query_one("#headline", Static).update(Text.assemble((batch.name, "bold"), f"   {tally(batch.counts)}"))
        self._table.fill({job.id: cells.job(job, now) for job in jobs})
        self._table.border_subtitle = f"{len(jobs):,} of {counted(batch.total, 'job')}"

    def on_data_table_row_selected(self, event: Table.RowSelected) -> None:
        self.app.push_screen(JobLog(self.read_only, str(event.row_key.value)))
