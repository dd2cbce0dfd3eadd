"""Gathers what the live pages show of a batch's selected jobs: a page of their list, their plot and their curves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..client.inspect.jobs.search import JobSearch
from ..client.inspect.jobs.selection import Selection
from ..client.inspect.jobs.stale import LiveStaleness
from ..client.inspect.jobs.sweep import Sweep, SweepJob, columns_of
from ..client.inspect.read_only import ThrottledCache
from ..client.inspect.why.waits import Waits
from ..ledger.history import History
from ..ledger.reader import Reader
from ..model.records import BatchRecord, JobRecord
from ..model.states import JobState
from .job_list import JobList
from .sweep_plots import MOST_POINTS, Asked, progress_curves, sweep_plot


class SelectedJobs:
    def __init__(self, reader: Reader, waits: Waits, staleness: LiveStaleness) -> None:
        self._reader, self._waits, self._staleness = reader, waits, staleness
        self._history, self._search, self._sweeps = History(reader.store), JobSearch(reader), ThrottledCache[Sweep]()

    def read(self, batch: BatchRecord, query: Selection, number: int, asked: Asked) -> dict[str, Any]:
        """Returns what the templates need."""
        stale = self._staleness.latest(batch)
        found = self._search.page(batch, query, number, stale=stale.ids)
        # The columns are those of the whole batch, so that they stay in place while the user filters and pages.
        whole = self._sweep(batch, Selection(), None)
        selected = whole if found.names is None else self._sweep(batch, query, found.names if found.read == 1 else [])
        values = {job.id: SweepJob.of(job) for job in found.jobs}
        params, results = columns_of([*whole.jobs, *selected.jobs, *values.values()])
        plot = sweep_plot(Sweep(selected.jobs, params, results), asked)
        reasons = self._waits.of_jobs(found.jobs)
        return {
            "job_list": JobList(batch.name, query, found, reasons, [*params, *results], values, stale, asked),
            "sweep_plot": plot,
            "is_sample": found.matches > MOST_POINTS,
            "curves": progress_curves(self._history, self._running(batch, query), plot.axes if plot else None),
        }

    def _sweep(self, batch: BatchRecord, query: Selection, names: Sequence[str] | None) -> Sweep:
        # The key changes when the batch finishes or is edited, so that a page at rest is never out of date.
        key = batch.name, batch.number("created"), batch.number("edits"), batch.unfinished == 0, query, bool(names)
        return self._sweeps.get(key, lambda: Sweep.read(self._reader, self._search.sample(batch, names, MOST_POINTS)))

    def _running(self, batch: BatchRecord, query: Selection) -> list[JobRecord]:
        """Returns the first page of the running jobs among those selected."""
        if query.stale or not batch.counts[JobState.RUNNING] or JobState.RUNNING not in (query.states or JobState):
            return []
        return self._search.page(batch, replace(query, states=(JobState.RUNNING,), sort=()), 1, 0.2).jobs
