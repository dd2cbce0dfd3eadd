"""Chooses the walltime of new blocks."""

import math
from collections.abc import Sequence

from ....config.jobs.safe_time import FRESH
from ....config.site import Site
from ....model.reasons import Reason
from ....model.resources import tidy
from ..demand.loads import Jobs, Load
from ..demand.outlook import Outlook
from ..reasons import Planned
from ..supply import in_granules

LEAST_OF_USE = 100.0  # A shorter block would spend too much of its charge on starting.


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
    return shortest_walltime(site, max(*(load.safe_time for load, _ in jobs), LEAST_OF_USE))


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
    site, job_time = outlook.site, max(max(load.shape.time, load.longest_run) for load in loads)
    safe_time = max(load.safe_time for load in loads)
    lengths = [
        (length := overallocated(site, job_time), Planned.OVERALLOCATED(length=length, job_time=job_time)),
        (length := safe_time / FRESH, Planned.NOT_TO_BE_CUT(length=length)),
    ]
    waiting = [load for load in outlook.loads if load.waiting]
    # Jobs that wait on others will get more nodes when they are ready, as far as the limits allow.
    later = sum(one.waiting * one.run_time * one.nodes / max(outlook.width(one) * one.nodes, nodes) for one in waiting)
    backlog = sum(load.work for load in loads) / nodes + later
    if backlog > job_time:
        length = backlog + max(safe_time, job_time)
        lengths.append((length, Planned.BACKLOG(length=length, nodes=tidy(round(nodes, 2)))))
    # A longer limit delays no block that may also start with a shorter one.
    is_open = outlook.conditions.attached or not all(load.shape.time or site.job_time for load in loads)
    if site.uses_ranges and site.max_node_hours is None and (waiting or is_open):
        to_come = site.longest_job if is_open else max(one.safe_time for one in waiting)
        length = 2 * outlook.duration + to_come
        lengths.append((length, Planned.WORK_TO_COME(length=length)))
    length, why = max(lengths, key=lambda pair: pair[0])
    walltime = float(max(math.ceil(length + site.reserve), shortest_walltime(site, max(safe_time, job_time))))
    why = Planned.PLUS_RESERVE(length=why, reserve=site.reserve)
    if site.max_block_time and walltime > site.max_block_time:
        return site.max_block_time, Planned.AT_MAX_BLOCK_TIME(length=why, longest=site.max_block_time)
    return walltime, why
