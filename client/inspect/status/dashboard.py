"""Reads the summary for the live views from the ledger's counters, so the number of jobs doesn't affect its cost."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ....config.site import Site
from ....ledger.history import History
from ....ledger.reader import Reader
from ....model.records import BatchRecord, BlockRecord, Snapshot
from ....model.states import BlockState, JobState, unfinished_state
from ....model.text import format_duration
from . import overview
from .finish import Finish, Finishes
from .sites import InUse, SiteStatus, in_use, site_status

FINISHED_BATCHES = 50
_ENDED_BLOCKS, _MOST_ESTIMATES = 20, 50


@dataclass(frozen=True)
class Progress:
    batch: BatchRecord
    finish: Finish = field(default_factory=Finish)

    @property
    def share(self) -> float:
        """Returns the fraction of the batch's jobs that have ended."""
        return 1 - self.batch.unfinished / self.batch.total if self.batch.total else 1.0

    @property
    def summary(self) -> str:
        batch = self.batch
        if not batch.unfinished:
            rested = batch.number("rested")
            took = format_duration(max(batch.number("last_end") - batch.number("created") - rested, 0))
            return f"took {took}" + (f", not counting {format_duration(rested)} with nothing to run" if rested else "")
        if batch.paused:
            return "paused"
        if span := self.finish.span:
            return f"{span} left"
        # A batch that runs nothing is shown with why it waits.
        if self.finish.held_up_by and batch.counts[JobState.RUNNING]:
            return f"can't tell how long: {self.finish.held_up_by}"
        return unfinished_state(batch.counts)


@dataclass(frozen=True)
class Dashboard:
    now: float
    jobs: dict[str, int]
    batches: list[Progress]  # These are the unfinished and the most recent batches, newest first.
    older_batches: int
    sites: dict[str, dict[str, Any]]
    blocks: list[BlockRecord]  # The live blocks come first, and then those that ended most recently.
    trouble: str | None
    statuses: dict[str, SiteStatus]

    @property
    def cores(self) -> InUse:
        return _sum([status.cores for status in self.statuses.values()])

    @property
    def gpus(self) -> InUse | None:
        """Returns None if no site has GPUs."""
        each = [status.gpus for status in self.statuses.values() if status.gpus]
        return _sum(each) if each else None


class DashboardReader:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._history = reader, History(reader.store)

    def look(self) -> Dashboard:
        reader, now = self._reader, self._reader.store.now()
        sites = reader.sites()
        snapshot = reader.snapshot(sites)
        batches = self._progress(self._history.current_batches(FINISHED_BATCHES), sites, snapshot)
        reports = overview.site_reports(reader, sites, snapshot)
        blocks = {name: reader.live_blocks(name) for name in reports}
        statuses = {
            name: site_status(sites[name], reports[name], blocks[name], snapshot, sites.values()) for name in reports
        }
        live = [block for each in blocks.values() for block in each]
        ended = [block for block in reversed(reader.blocks(_ENDED_BLOCKS)) if block.state is BlockState.ENDED]
        older = max(self._history.batch_count() - len(batches), 0)
        return Dashboard(
            now, reader.counts(), batches, older, reports, live + ended, overview.trouble(reader), statuses
        )

    def progress(self, batch: BatchRecord) -> Progress:
        return self._progress([batch], self._reader.sites())[0] if batch.unfinished else Progress(batch)

    def _progress(
        self, batches: Sequence[BatchRecord], sites: Mapping[str, Site], snapshot: Snapshot | None = None
    ) -> list[Progress]:
        """Only batches that run jobs get an estimate, as there may be thousands of others."""
        running = [batch for batch in batches if batch.counts[JobState.RUNNING]][:_MOST_ESTIMATES]
        finishes = Finishes(self._reader, sites, snapshot) if running else None
        found = {batch.name: finishes.of([batch]) for batch in running if finishes}
        return [Progress(batch, found.get(batch.name, Finish())) for batch in batches]


def batches_with(reader: Reader, states: Collection[str]) -> dict[str, int]:
    """Returns how many jobs in these states each batch has, newest first. Batches with none are left out."""
    counts = ((batch.name, sum(batch.counts[state] for state in states)) for batch in reversed(reader.batches()))
    return {name: count for name, count in counts if count}


def _sum(each: list[InUse]) -> InUse:
    return InUse(sum(one.busy for one in each), sum(one.total for one in each))


def block_spans(block: BlockRecord, now: float) -> tuple[float, float | None]:
    """Returns how long the block waited for its nodes, and how long it has had them."""
    started, ended = block.seconds("started"), block.seconds("ended") or now
    waited = max((started or ended) - (block.seconds("submitted") or now), 0)
    return waited, None if started is None else max(ended - started, 0)


Sample = tuple[float, Mapping[str, float]]


def within_capacity(samples: Sequence[Sample], blocks: Sequence[BlockRecord]) -> list[Sample]:
    """Returns the samples with no more busy cores than there were, and with every busy core among the `cores`."""
    changes = []
    for block in blocks:
        if (started := block.seconds("started")) is not None:
            cores = block.held("cores")
            changes += [(started, cores), (block.seconds("ended") or float("inf"), -cores)]
    changes.sort(reverse=True)
    held, corrected = 0, list[Sample]()
    for at, sample in samples:
        while changes and changes[-1][0] <= at:
            held += changes.pop()[1]
        busy, total = in_use(sample.get("busy_cores", 0), sample.get("cores", 0), held)
        corrected.append((at, {**sample, "busy_cores": busy, "cores": total}))
    return corrected
