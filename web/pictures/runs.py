"""Every run of a batch's jobs as a table of numbers, which grows as jobs end."""

import math
import time
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...client.inspect.jobs.wording import outcome_in_words
from ...ledger.history import History, JobRuns
from ...model.records import JobRecord
from ...model.shape import parse_shape
from ...model.states import UNFINISHED, JobState

NAMED_RUNS = 2500
_COLUMNS = 6

Place = tuple[str, str]  # A place is a block and a host.
RunName = tuple[str, int | None]  # This is a job's id, and the attempt if that was recorded.


class Outcome(IntEnum):
    """How a run is shown. The rare outcomes come first and take priority, so that others never hide them."""

    FAILED = 0
    REQUEUED = 1
    CANCELLED = 2
    REPLACED = 3
    RUNNING = 4
    DONE = 5
    OTHER = 6  # The run belongs to another batch.


class Run(NamedTuple):
    job: str
    attempt: int | None
    block: str
    hosts: list[str]
    started: float
    ended: float
    cores: int
    outcome: Outcome
    gpus: float


@dataclass(frozen=True)
class Runs:
    """A table with one row for each node of each run."""

    rows: NDArray[np.float64]  # The columns are started, ended, an index into `places`, cores, outcome and GPUs.
    places: list[Place]
    jobs: list[RunName] | None  # This has each row's run, or is None if there are too many rows.


class RunLog:
    """A batch's runs, collected so that each job that has ended is read only once."""

    def __init__(self, history: History, batch: str) -> None:
        self._history, self._batch = history, batch
        self._position = self._events = "0"
        self._table, self._lengths = array("d"), {Outcome.DONE: array("d"), Outcome.FAILED: array("d")}
        self._places: dict[Place, int] = {}
        self._jobs: list[RunName] = []
        self.shapes: set[str] = set()  # These are the shapes of the jobs that have ended.
        self._recurring: set[int] = set()  # A retry would make these runs appear again.
        self._requeued: set[str] = set()
        self.jobs_read = 0

    def catch_up(self, deadline: float = math.inf) -> bool:
        """Reads the jobs that have ended since the last call. Returns False if the monotonic deadline came first."""
        while True:
            position, ids = self._history.ended_ids(self._batch, self._position)
            if not ids:
                return True
            for job in list(self._history.job_runs(ids)):
                self._keep(job)
            self._position, self.jobs_read = position, self.jobs_read + len(ids)
            if time.monotonic() > deadline:
                return False

    def runs(self, now: float) -> Runs:
        """Returns the runs that have been read, and those of the jobs that are running or were requeued."""
        self._events, requeued = self._history.requeued_ids(self._batch, self._events)
        ids = sorted(self._requeued.union(requeued, self._history.held_ids(self._batch)))
        job_runs = [job for job in self._history.job_runs(ids) if job.state in UNFINISHED]
        self._requeued = {job.id for job in job_runs if job.history}
        table, jobs = self._table[:], self._jobs[:]
        for job in job_runs:
            self._add((run for run in _runs(job, now) if _identity(run) not in self._recurring), table, jobs)
        rows = np.frombuffer(table).reshape(-1, _COLUMNS)
        return Runs(rows, list(self._places), jobs if len(jobs) == len(rows) else None)

    def run_times(self) -> dict[Outcome, NDArray[np.float64]]:
        return {outcome: np.array(lengths) for outcome, lengths in self._lengths.items()}

    def _keep(self, job: JobRuns) -> None:
        """Of a job that has been retried or updated since it ended, this keeps the earlier runs."""
        runs = [run for run in _runs(job, math.inf) if run.outcome is not Outcome.RUNNING]
        self.shapes.add(job.shape)
        if job.state != JobState.DONE or job.life:
            runs = [run for run in runs if _identity(run) not in self._recurring]
            self._recurring.update(map(_identity, runs))
        self._add(runs, self._table, self._jobs)
        for run in runs:
            if run.outcome in self._lengths:
                self._lengths[run.outcome].append(run.ended - run.started)

    def _add(self, runs: Iterable[Run], table: "array[float]", jobs: list[RunName]) -> None:
        for run in runs:
            for host in run.hosts:
                place = self._places.setdefault((run.block, host), len(self._places))
                table.extend((run.started, max(run.ended, run.started), place, run.cores, run.outcome, run.gpus))
                if len(jobs) < NAMED_RUNS:
                    jobs.append((run.job, run.attempt))


def _identity(run: Run) -> int:
    return hash((run.job, run.started))


def _runs(job: JobRuns, now: float) -> Iterator[Run]:
    shape, last_start = parse_shape(job.shape), None
    cores = int(job.taken_cores) // shape.nodes if job.taken_cores else shape.cores
    gpus = shape.resources.gpus
    for run in JobRecord(job.id, {"history": job.history}).earlier_runs if job.history else ():
        word = outcome_in_words(run.outcome).partition(":")[0]
        outcome = Outcome.__members__.get(word.upper(), Outcome.REQUEUED)
        yield Run(job.id, run.attempt, run.block, [run.host], run.started, run.ended, cores, outcome, gpus)
        last_start = run.started
    # A job keeps its last start time while it waits to run again, even if it is then cancelled.
    if job.started and float(job.started) != last_start and job.state.upper() in Outcome.__members__:
        hosts, ended = (job.hosts or job.host).split(), now if job.state == JobState.RUNNING else float(job.ended)
        outcome = Outcome[job.state.upper()]
        yield Run(job.id, int(job.attempts), job.block, hosts, float(job.started), ended, cores, outcome, gpus)
