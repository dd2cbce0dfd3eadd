"""Gives the range of the time that unfinished jobs have left, or says why nobody can tell.

No schedule is shorter than its longest chain of jobs, or than its work spread over all nodes. One that leaves no core
idle while a job waits is no longer than the two together. Short run times go into the first, and long ones into that.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from ...config.jobs.safe_time import likely_mean, safe_time
from ...config.site import Site
from ...model.text import counted
from .demand.loads import Load
from .demand.outlook import START_SECONDS
from .demand.timeline import parents_first
from .forecast import forecast, outlooks_of
from .model import Conditions, Demand

_OVERDUE = 1.2  # Jobs that have run this much longer than all that ended are of another kind.
_MOMENT = 2.0  # Results take so long to be heard of.
_MOST_OVERHEAD = 0.25  # A core loses at most so long between two jobs.
_LEAST_OF_STATED = 0.1
_TAIL = 4


class TimeLeft(NamedTuple):
    least: float
    likely: float
    most: float


class Unknown(NamedTuple):
    words: str


class _Lengths(NamedTuple):
    """The run times to reckon with."""

    least_mean: float
    most_mean: float
    longest: float


class Estimator:
    def __init__(
        self,
        sites: Sequence[Site],
        demand: Sequence[Demand],
        conditions: Mapping[str, Conditions],
        running_nodes: Mapping[str, float],
    ) -> None:
        """`running_nodes` has the nodes that each site has now."""
        is_pending = any(row.pending for row in demand)
        # While jobs wait for cores, the nodes that run are a safer guess than those that have been asked for.
        kept = {
            site.name: running_nodes[site.name]
            for site in sites
            if running_nodes.get(site.name) and (is_pending or not site.traits.submits_blocks)
        }
        kept = {name: nodes for name, nodes in kept.items() if not _starts_at_once(sites, name)}
        self._ends = forecast(sites, demand, conditions, kept).ends
        self._at_worst = outlooks_of(sites, demand, conditions, kept)
        self._most_cores = sum(
            site.cores_per_node * max(site.max_nodes * site.traits.submits_blocks, running_nodes.get(site.name, 0))
            for site in sites
        )
        self._kept, self._demand = kept, demand
        self._loads = parents_first(list(self._at_worst))
        self._lengths = {load: _lengths(load, self._at_worst[load].site) for load in self._loads}

    def time_left(self, stages: Collection[str]) -> TimeLeft | Unknown:
        """Returns the time until the jobs of these stages have ended."""
        needed = self._with_ancestors(stages)
        own = [load for load in self._loads if load.stage.id in needed]
        if needed - {load.stage.id for load in own}:
            return Unknown("jobs that are needed are paused, or have no working site")
        for load in own:
            if isinstance(lengths := self._lengths[load], Unknown):
                return lengths
        least, most = self._least(own), self._most(own)
        likely = max(self._ends[stage] for stage in stages)
        if most == math.inf:
            return Unknown("jobs of unknown length and a higher priority come first")
        return TimeLeft(least, min(max(likely, least), most), most)

    def _with_ancestors(self, stages: Collection[str]) -> set[str]:
        found, parents = set(stages), defaultdict[str, set[str]](set)
        for row in self._demand:
            parents[row.stage.id].update(row.stage.after if row.waiting else ())
        unfinished, new = set(parents), list(stages)
        while new:
            more = (parents[new.pop()] & unfinished) - found
            found |= more
            new += more
        return found

    def _known(self, load: Load) -> _Lengths:
        lengths = self._lengths[load]
        return lengths if isinstance(lengths, _Lengths) else _Lengths(0, math.inf, math.inf)

    def _least(self, loads: Sequence[Load]) -> float:
        def seconds(load: Load) -> float:
            mean = self._known(load).least_mean
            return mean if load.pending or load.waiting else max(mean - load.runs.mean_age, 0)

        def cores(load: Load) -> float:
            return load.nodes * self._at_worst[load].site.cores_per_node

        work = sum(_job_seconds(load, self._known(load).least_mean) * cores(load) for load in loads)
        return max(work / self._most_cores, _longest_chain(loads, seconds))

    def _most(self, loads: Sequence[Load]) -> float:
        def seconds(load: Load) -> float:
            outlook, longest = self._at_worst[load], self._known(load).longest
            if not (load.pending or load.waiting):
                return max(longest - min(load.age, load.runs.mean_age), 0)
            # A stage that has yet to begin may need new blocks.
            needs_blocks = outlook.site.traits.submits_blocks and (load.waiting or not load.running)
            wait = 2 * max(outlook.conditions.waits, default=START_SECONDS) if needs_blocks else 0
            # Jobs of one stage may also wait for each other.
            links = math.ceil(load.waiting / load.stage.width) if load.stage.width else 1
            # A block near its end starts no more jobs, and holds its nodes until the last one has ended.
            outlasts_block = 0 < load.longest_time < load.runs.elapsed + self._backlog(load) + load.time
            return longest * (max(links, 1) + outlasts_block) + wait

        own = sum(map(self._backlog, loads))
        priority, sites = min(load.shape.priority for load in loads), {self._at_worst[load].site.name for load in loads}
        others: dict[str, float] = defaultdict(float)
        for load in set(self._loads).difference(loads):
            if load.shape.priority >= priority and self._at_worst[load].site.name in sites and load.active:
                others["" if load.shape.priority > priority else load.stage.batch] += self._backlog(load)
        # Batches of one priority share the cores evenly, so none takes more of them than this one does.
        ahead = sum(min(backlog, own) if batch else backlog for batch, backlog in others.items()) if own else 0
        return own + ahead + _longest_chain(loads, seconds) + _MOMENT

    def _backlog(self, load: Load) -> float:
        """Returns how long it may take until the load's last job has started, if it has the site to itself."""
        outlook, unstarted = self._at_worst[load], load.pending + load.waiting
        has_fixed_nodes = outlook.site.name in self._kept or not outlook.site.traits.has_queue
        at_once = load.slots if has_fixed_nodes else max(outlook.width(load), load.running, 1)
        return unstarted * self._known(load).most_mean / at_once if unstarted else 0.0


def _starts_at_once(sites: Sequence[Site], name: str) -> bool:
    return any(site.name == name and site.traits.one_machine for site in sites)


def _job_seconds(load: Load, mean: float) -> float:
    return (load.pending + load.waiting) * mean + load.running * max(mean - load.runs.mean_age, 0)


def _longest_chain(loads: Sequence[Load], seconds: Callable[[Load], float]) -> float:
    """`loads` has parents before their children."""
    ends: dict[str, float] = defaultdict(float)
    for load in loads:
        ready = max((ends[parent] for parent in load.stage.after), default=0.0) if load.waiting else 0.0
        ends[load.stage.id] = max(ends[load.stage.id], ready + seconds(load))
    return max(ends.values())


def _lengths(load: Load, site: Site) -> _Lengths | Unknown:
    runs, stated = load.runs, load.shape.time or site.job_time or 0.0
    sample, longest = runs.ended + runs.earlier, safe_time(stated, runs)
    name = f" of {load.stage.program}" if load.stage.program else ""
    if longest == math.inf:
        cause = "its jobs have outlasted their time" if stated else "they state no time"
        return Unknown(f"no job{name} has ended yet, and {cause}")
    if not sample or runs.mean is None:
        # Few people state less than a minute, however short their jobs are.
        return _Lengths(max((stated - 60) * _LEAST_OF_STATED, runs.mean_age), longest, longest)
    if runs.mean_age > runs.longest * _OVERDUE + _MOMENT:
        if runs.mean_age > stated:
            return Unknown(f"no job{name} that has ended ran as long as {counted(runs.running, 'running job')} so far")
        longest = max(longest, stated)
    # A few runs show little of the spread, and the mean of the jobs that are left differs by chance too.
    spread = max(runs.deviation, runs.mean / sample)
    error = 2 * spread * math.sqrt(1 / sample + 1 / (load.active + load.waiting))
    turnaround = runs.elapsed * max(runs.running, 1) / max(runs.ended, 1)
    overhead = min(max(turnaround - runs.mean, 0), _MOST_OVERHEAD)
    most_mean = min(likely_mean(runs) + error, longest) + overhead
    # The more the runs differ, the further the slowest job may lie beyond the longest so far.
    tail = max(runs.longest, runs.mean_age) * (1 + _TAIL * min(runs.deviation / max(runs.mean, 1e-3), 2) ** 2)
    return _Lengths(max(runs.mean - error, 0), most_mean, max(longest, tail) + overhead)
