"""Gathers what the live pages show of a batch's selected jobs: a page of their list, their plot and their curves."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from ..client.inspect.jobs.now import described
from ..client.inspect.jobs.search import JobSearch
from ..client.inspect.jobs.selection import Selection
from ..client.inspect.jobs.stale import LiveStaleness
from ..client.inspect.jobs.sweep import Sweep, SweepJob, columns_of
from ..client.inspect.read_only import ThrottledCache, recently_used
from ..client.inspect.why.waits import Waits
from ..ledger.history import History
from ..ledger.reader import Reader
from ..model.records import BatchRecord, JobRecord
from ..model.states import JobState
from .job_list import JobList
from .sweep_plots import MOST_POINTS, Asked, progress_curves, sweep_plot

T = TypeVar("T")

_FINAL_KEPT = 12


class SelectedJobs:
    def __init__(self, reader: Reader, waits: Waits, staleness: LiveStaleness) -> None:
        self._reader, self._waits, self._staleness = reader, waits, staleness
        self._history, self._search = History(reader.store), JobSearch(reader)
        self._changing = ThrottledCache[Any]()
        self._final: dict[Hashable, Any] = {}
        self._final_lock = threading.Lock()

    def read(self, batch: BatchRecord, query: Selection, number: int, asked: Asked) -> dict[str, Any]:
        """Returns what the templates need."""
        stale = self._staleness.latest(batch)
        found = self._search.page(batch, query, number, stale=stale.ids)
        # The columns are those of the whole batch, so that they stay in place while the user filters and pages.
        whole = selected = self._kept(batch, "whole", lambda: self._sweep(batch, None))
        key = query, query.stale and stale.ids, found.read == 1, found.age == 0
        if found.names is not None:
            names = found.names if found.read == 1 else []
            selected = self._kept(batch, key, lambda: self._sweep(batch, names))
        values = {job.id: SweepJob.of(job) for job in found.jobs}
        params, results = columns_of([*whole.jobs, *selected.jobs, *values.values()])
        columns = [*params, *results]
        sweep = Sweep(selected.jobs, params, results)
        plot = self._kept(batch, (key, asked, *columns), lambda: sweep_plot(sweep, asked))
        reasons = self._waits.of_jobs(found.jobs)
        return {
            "job_list": JobList(batch.name, query, found, reasons, columns, values, stale, asked),
            "usages": described(self._reader, found.jobs),
            "sweep_plot": plot,
            "is_sample": found.matches > MOST_POINTS,
            "curves": progress_curves(self._history, self._running(batch, query), plot.axes if plot else None),
        }

    def _kept(self, batch: BatchRecord, key: Hashable, compute: Callable[[], T]) -> T:
        """What is read from a finished batch holds until its record changes."""
        if batch.unfinished:
            return cast(T, self._changing.get((batch.name, batch.number("created"), key), compute))
        version = batch.name, frozenset(batch.fields.items()), key
        with self._final_lock:
            return cast(T, recently_used(self._final, version, compute, _FINAL_KEPT))

    def _sweep(self, batch: BatchRecord, names: Sequence[str] | None) -> Sweep:
        return Sweep.read(self._reader, self._search.sample(batch, names, MOST_POINTS))

    def _running(self, batch: BatchRecord, query: Selection) -> list[JobRecord]:
        """Returns the first page of the running jobs among those selected."""
        if query.stale or not batch.counts[JobState.RUNNING] or JobState.RUNNING not in (query.states or JobState):
            return []
        return self._search.page(batch, replace(query, states=(JobState.RUNNING,), sort=()), 1, 0.2).jobs
