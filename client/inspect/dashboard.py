"""Reads the summary for the live views from the ledger's counters, so the number of jobs doesn't affect its cost."""

from dataclasses import dataclass
from typing import Any

from ...ledger.history import History
from ...ledger.reader import Reader
from ...model.records import BatchRecord, BlockRecord, JobRecord
from ...model.states import BlockState, JobState
from ...model.text import format_duration
from . import overview
from .forecast import Forecast

FINISHED_BATCHES = 50
_ENDED_BLOCKS = 20


@dataclass(frozen=True)
class Progress:
    batch: BatchRecord
    time_left: float | None = None

    @property
    def share(self) -> float:
        """Returns the fraction of the batch's jobs that have ended."""
        return 1 - self.batch.unfinished / self.batch.total if self.batch.total else 1.0

    @property
    def summary(self) -> str:
        batch = self.batch
        if not batch.unfinished:
            return f"took {format_duration(max(batch.number('last_end') - batch.number('created'), 0))}"
        if batch.paused:
            return "paused"
        if self.time_left is None:
            return "running" if batch.counts[JobState.RUNNING] else "waiting"
        step = 60 if self.time_left > 600 else 1
        return f"about {format_duration(max(round(self.time_left / step), 1) * step)} left"


@dataclass(frozen=True)
class Dashboard:
    now: float
    jobs: dict[str, int]
    batches: list[Progress]  # These are the unfinished and the most recent batches, newest first.
    older_batches: int
    sites: dict[str, dict[str, Any]]
    blocks: list[BlockRecord]  # The live blocks come first, and then those that ended most recently.
    trouble: str | None


class DashboardReader:
    """Reads the dashboard repeatedly, and estimates each batch's time left from successive readings."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._history = reader, History(reader.store)
        self._forecasts: dict[str, Forecast] = {}

    def look(self) -> Dashboard:
        reader, now = self._reader, self._reader.store.now()
        batches = [self.progress(batch, now) for batch in self._history.current_batches(FINISHED_BATCHES)]
        sites = overview.site_reports(reader)
        live = [block for name in sites for block in reader.live_blocks(name)]
        ended = [block for block in reversed(reader.blocks(_ENDED_BLOCKS)) if block.state is BlockState.ENDED]
        older = max(self._history.batch_count() - len(batches), 0)
        return Dashboard(now, reader.counts(), batches, older, sites, live + ended, overview.trouble(reader))

    def progress(self, batch: BatchRecord, now: float) -> Progress:
        if not batch.unfinished:
            self._forecasts.pop(batch.name, None)
            return Progress(batch)
        return Progress(batch, self._forecasts.setdefault(batch.name, Forecast()).time_left(batch, now))


def sample_jobs(reader: Reader, batch: str, most: int) -> list[JobRecord]:
    """Returns all jobs of a small batch, or else up to `most` each of the running, last ended and first submitted."""
    history, ids = History(reader.store), next(reader.member_pages(batch), [])
    if len(ids) > 3 * most:
        ids = [*history.held_ids(batch)[:most], *history.last_ended_ids(batch, most), *ids[:most]]
    return reader.jobs(list(dict.fromkeys(ids)))


def ran_for(job: JobRecord, now: float) -> float | None:
    """Returns the length of the job's latest run, or None unless the job is running, done or failed."""
    row = job.to_json()
    if job.state not in (JobState.RUNNING, JobState.DONE, JobState.FAILED) or not row["started"]:
        return None
    return float(max((row["ended"] or now) - row["started"], 0))


def block_spans(block: BlockRecord, now: float) -> tuple[float, float | None]:
    """Returns how long the block waited for its nodes, and how long it has had them."""
    started, ended = block.seconds("started"), block.seconds("ended") or now
    waited = max((started or ended) - (block.seconds("submitted") or now), 0)
    return waited, None if started is None else max(ended - started, 0)
