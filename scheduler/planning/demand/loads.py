"""Sums demand by shape, so that planning costs the same for a million jobs as for ten."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ....config.jobs.fit import jobs_per_node, misfit, time_needed
from ....config.site import Site
from ....model.shape import Shape
from ..model import Demand

GUESSED_RUN_TIME = 600.0


@dataclass(frozen=True)
class Load:
    """All of a site's jobs of one shape."""

    shape: Shape
    pending: int
    running: int
    waiting: int
    run_time: float  # This is the mean over all its jobs.
    longest_run: float  # This is the longest of the batches' mean run times.
    paced: int  # This many jobs should run at once to give each core `min_work` to do.
    time: float  # A block must have this much time left to take a job.
    cores: int  # One job occupies this many cores, over all its nodes.
    nodes: float  # One job occupies this many nodes, or this share of one, counting memory and GPUs too.
    held: int = 0

    @property
    def work(self) -> float:
        """Returns the node-seconds that the pending jobs need."""
        return (self.pending + self.held) * self.run_time * self.nodes


def run_time(row: Demand, site: Site) -> float:
    if row.run_time is not None:
        return row.run_time
    return row.shape.time or site.job_time or GUESSED_RUN_TIME


def sum_loads(site: Site, demand: Iterable[Demand]) -> list[Load]:
    """Returns one load per shape, widest first."""
    batches: dict[Shape, dict[float, list[Demand]]] = defaultdict(lambda: defaultdict(list))
    unfinished = [row for row in demand if row.pending or row.running or row.waiting]
    for row in _trusted(unfinished):
        batches[row.shape][run_time(row, site)].append(row)
    # A job may no longer fit, if the settings have changed since it was submitted.
    loads = [_load(site, shape, rows) for shape, rows in batches.items() if not misfit(shape, site)]
    return sorted(loads, key=lambda load: (load.nodes, load.cores, load.shape), reverse=True)


def _trusted(rows: Sequence[Demand]) -> Iterator[Demand]:
    """Raises the run time of jobs that state a longer time than the shortest in their batch to that stated time.

    A batch has only one measured mean, which may come from a quick first step.
    """
    shortest: dict[float | None, float] = {}  # Rows name no batch, so the mean run time identifies it.
    for row in rows:
        if row.shape.time:
            shortest[row.run_time] = min(row.shape.time, shortest.get(row.run_time, math.inf))
    for row in rows:
        longer = row.shape.time > shortest.get(row.run_time, math.inf)
        yield replace(row, run_time=max(row.run_time or 0.0, row.shape.time)) if longer else row


def _load(site: Site, shape: Shape, by_run_time: dict[float, list[Demand]]) -> Load:
    counts: Counter[str] = Counter()
    paced = seconds = 0.0
    for each, rows in by_run_time.items():
        pending, running = sum(row.pending for row in rows), sum(row.running for row in rows)
        waiting = sum(row.waiting for row in rows)
        counts.update(pending=pending, running=running, waiting=waiting)
        seconds += (pending + running + waiting) * each
        if pending or running:
            # Each batch is paced separately, so that long and short jobs don't distort each other's share of cores.
            paced += max((pending + running) * pace(site, each), running or 1e-6)
    return Load(
        shape,
        counts["pending"],
        counts["running"],
        counts["waiting"],
        run_time=seconds / counts.total(),
        longest_run=max(by_run_time),
        paced=math.ceil(paced - 1e-9),
        time=time_needed(shape, site),
        cores=shape.takes(site.node).cores * shape.nodes,
        nodes=shape.nodes / jobs_per_node(shape, site),
        held=sum(row.held for rows in by_run_time.values() for row in rows),
    )


def pace(site: Site, seconds: float) -> float:
    """Returns the fraction of jobs of this length that should run at once."""
    return 1.0 if seconds >= site.min_work else seconds / site.min_work
