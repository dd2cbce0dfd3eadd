"""Turns counts of jobs into loads, which say how long the jobs run and how much of a node each takes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from ....config.jobs.fit import jobs_per_node, misfit, needs_at
from ....config.jobs.safe_time import Turn, kept_back, longest_time, time_to_ask, time_to_start
from ....config.site import Site
from ....model.resources import Resources
from ....model.shape import Shape
from ....model.stage import Runs, Stage
from ..model import Demand

# Of jobs that nothing is known of, it is safe to guess short for the number of cores, and long for a block's length.
SHORT_GUESS, LONG_GUESS = 5.0, 600.0
_MARGIN = 1.25  # A job may well run this much longer than the longest so far.


class Source(Enum):
    """Where a run time comes from."""

    MEASURED = auto()
    RECALLED = auto()  # It was measured on other jobs of the same kind.
    STATED = auto()
    GUESSED = auto()


@dataclass(frozen=True, eq=False)
class Load:
    """A site's jobs of one stage and shape."""

    shape: Shape
    stage: Stage
    pending: int
    running: int
    waiting: int
    held: int
    source: Source
    run_time: float  # This is the mean to expect.
    longest_run: float
    age: float
    runs: Runs
    time: float  # A block must have this much time left to take a job.
    safe_time: float  # A new block should offer this much.
    longest_time: float  # No block offers more.
    needs: Resources  # One job occupies this much on each of its nodes.
    nodes: float  # One job occupies this many nodes, or this share of one, counting memory and GPUs too.
    has_choice: bool
    slots: int  # So many can run at once within the site's limits.

    @property
    def cores(self) -> int:
        return self.needs.cores * self.shape.nodes

    @property
    def ended(self) -> int:
        return self.runs.ended

    @property
    def is_unknown(self) -> bool:
        """Says whether so little is known of the jobs that they ask for the longest block."""
        return self.safe_time >= self.longest_time > 0

    @property
    def active(self) -> int:
        return self.pending + self.running

    @property
    def likely_time(self) -> float:
        """Returns the run time to count on. A stated time is a limit, and jobs usually take about half of theirs."""
        if self.source is Source.STATED:
            return min(max(self.run_time / 2, 2 * self.age), self.run_time)
        return self.run_time

    @property
    def work(self) -> float:
        """Returns the node-seconds that the jobs need which are ready but have not started."""
        return (self.pending + self.held) * self.run_time * self.nodes


Jobs = Sequence[tuple[Load, int]]  # Each load comes with a number of its jobs.


def loads_of(site: Site, demand: Iterable[Demand], spent_node_hours: float = 0.0) -> list[Load]:
    """Returns the loads, widest first. A job may no longer fit, if the settings have changed since it was submitted."""
    alike: dict[object, list[Demand]] = defaultdict(list)
    for row in demand:
        if row.pending or row.running or row.waiting:
            alike[row.stage, row.shape, row.runs.mean].append(row)
    longest = longest_time(site, spent_node_hours)
    loads = [_load(site, rows, longest) for rows in alike.values() if not misfit(rows[0].shape, site)]
    return sorted(_levelled(loads), key=lambda load: (load.nodes, load.cores, load.time, load.shape), reverse=True)


def _levelled(loads: Sequence[Load]) -> list[Load]:
    """Pending jobs of one shape share a work queue, so a block must have time for any of them to take one."""
    times: dict[Shape, float] = defaultdict(float)
    pending = [load for load in loads if load.pending]
    turns = [Turn(load.stage.batch, load.shape, load.stage.height, load.time) for load in pending]
    for turn in set(turns) - kept_back(turns):
        times[turn.shape] = max(times[turn.shape], turn.time)
    return [
        replace(load, time=times[load.shape], safe_time=max(load.safe_time, times[load.shape]))
        if load.pending and load.time < times[load.shape]
        else load
        for load in loads
    ]


def _load(site: Site, rows: Sequence[Demand], longest_time: float) -> Load:
    shape, runs, running = rows[0].shape, rows[0].runs, sum(row.running for row in rows)
    age = max(row.runs.age for row in rows) if running else 0.0
    source, run_time, longest = _run_times(site, rows[0], age)
    nodes = shape.nodes / jobs_per_node(shape, site)
    most_nodes = min(site.max_nodes, site.max_blocks * site.widest_block)
    return Load(
        shape,
        rows[0].stage,
        sum(row.pending for row in rows),
        running,
        sum(row.waiting for row in rows),
        sum(row.held for row in rows),
        source,
        run_time,
        longest,
        age,
        runs,
        time_to_start(shape, runs, site, longest_time),
        time_to_ask(shape, runs, site, longest_time),
        longest_time,
        needs_at(shape, site),
        nodes,
        any(row.has_choice for row in rows),
        slots=max(int(min(most_nodes / nodes + 1e-9, site.max_jobs or math.inf, rows[0].most)), 1),
    )


def _run_times(site: Site, row: Demand, age: float) -> tuple[Source, float, float]:
    """Returns the mean and the longest run to expect. Runs are at least as long as those that still go on."""
    runs = row.runs
    if runs.mean is not None:
        mean = max(runs.mean, age * (2 if not runs.ended and age > runs.longest * _MARGIN else 1), 1e-3)
        return Source.MEASURED if runs.ended else Source.RECALLED, mean, max(mean, runs.longest * _MARGIN)
    if stated := row.shape.time or site.job_time:
        return Source.STATED, stated, stated
    guess = LONG_GUESS if site.gives("min_work") else SHORT_GUESS
    return Source.GUESSED, max(guess, 2 * age), max(LONG_GUESS, 2 * age)
