"""Chooses the walltime of new blocks."""

import math
from collections.abc import Sequence

from ....config.site import Site
from ....model.reasons import Reason
from ....model.resources import tidy
from ..demand.loads import Jobs, Load, Source
from ..demand.outlook import Outlook
from ..reasons import Planned
from ..supply import in_granules

_FOR_UNKNOWN_JOBS = 4 * 3600.0
_LEAST_OF_USE = 100.0  # A shorter block would spend too much of its charge on starting.


def overallocated(site: Site, job_time: float) -> float:
    """Returns a block length that is many times a short job's time, but little more than a long job's."""
    factors = site.overallocation
    return job_time * ((factors.low - factors.high) * math.exp(-factors.decay * job_time) + factors.high)


def shortest_walltime(site: Site, job_time: float) -> float:
    """Returns the shortest walltime that offers a job this much time, from one poll up to `max_block_time`."""
    low, high = 0, math.ceil(job_time * 2 + 1)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if site.offered_time(middle) >= job_time else (middle, high)
    step = site.traits.time_step
    return min(
        math.ceil(max(high, site.poll_interval, site.min_block_time) / step) * step, site.max_block_time or math.inf
    )


def least_walltime(site: Site, jobs: Jobs) -> float:
    """Returns the shortest walltime that is of use to these jobs."""
    guesses = (2 * load.run_time if load.source is Source.GUESSED else load.longest_run for load, _ in jobs)
    times = (max(load.time, 0 if load.shape.time else guess) for (load, _), guess in zip(jobs, guesses, strict=True))
    return shortest_walltime(site, max(*times, _LEAST_OF_USE))


def walltime_for(
    outlook: Outlook, jobs: Jobs, nodes: float, node_seconds: float, added: float
) -> tuple[float | None, Reason]:
    """Returns the walltime of new blocks for these jobs, and the reason.

    The site will have `nodes`, of which `added` are new, and `max_node_hours` leaves `node_seconds` for those.
    """
    site = outlook.site
    if site.max_block_time is None and site.max_node_hours is None:
        return None, Planned.NO_TIME_LIMIT()
    served = {load for load, _ in jobs}
    affordable = (load for load in outlook.loads if in_granules(site, load.shape.nodes) * load.time <= node_seconds)
    walltime, why = _length(outlook, [load for load in affordable if load.pending or load in served], nodes)
    if site.max_node_hours is None:
        return walltime, why
    step, most = site.traits.time_step, node_seconds / added
    if site.max_block_time is None:
        # Ending this block only interrupts jobs, so it gets as long as the hours would last with all nodes in use.
        walltime = max(walltime, math.floor(node_seconds / site.max_nodes))
        why = Planned.MUST_END(hours=site.max_node_hours)
    walltime = min(math.ceil(walltime / step) * step, site.max_block_time or math.inf)
    if walltime <= most:
        return walltime, why
    walltime = most // step * step or most
    return walltime, Planned.HOURS_LEFT(hours=site.max_node_hours, length=walltime)


def _length(outlook: Outlook, loads: Sequence[Load], nodes: float) -> tuple[float, Reason]:
    site, job_time = outlook.site, max(max(load.time, load.longest_run) for load in loads)
    length = overallocated(site, job_time)
    why = Planned.OVERALLOCATED(length=length, job_time=job_time)
    if site.max_block_time and any(load.shape.once and not (load.shape.time or site.job_time) for load in loads):
        return site.max_block_time, Planned.NOT_TO_BE_CUT()
    waiting = [load for load in outlook.loads if load.waiting]
    # Jobs that wait on others will get more nodes when they are ready, as far as the limits allow.
    later = sum(one.waiting * one.run_time * one.nodes / max(outlook.width(one) * one.nodes, nodes) for one in waiting)
    backlog = sum(load.work for load in loads) / nodes + later
    if backlog + job_time > length and backlog > job_time:
        length = backlog + job_time
        why = Planned.BACKLOG(length=length, nodes=tidy(round(nodes, 2)))
    # A longer limit delays no block that may also start with a shorter one.
    if site.uses_ranges and site.max_node_hours is None:
        last = 2 * outlook.duration + max((max(one.time, one.longest_run) for one in waiting), default=0)
        if waiting and last > length:
            length, why = last, Planned.LATER_STAGES(length=last)
        if length < _FOR_UNKNOWN_JOBS and (
            outlook.conditions.attached or any(load.source is Source.GUESSED for load in outlook.loads)
        ):
            length, why = _FOR_UNKNOWN_JOBS, Planned.UNKNOWN_LENGTH(length=_FOR_UNKNOWN_JOBS)
    walltime = float(max(math.ceil(length + site.reserve), shortest_walltime(site, job_time)))
    why = Planned.PLUS_RESERVE(length=why, reserve=site.reserve)
    if site.max_block_time and walltime > site.max_block_time:
        return site.max_block_time, Planned.AT_MAX_BLOCK_TIME(length=why, longest=site.max_block_time)
    return walltime, why
