"""Chooses the walltime of new blocks."""

import math
from collections.abc import Sequence

from ...config.site import Site
from ...model.reasons import Reason
from .demand.loads import Load, pace
from .reasons import Planned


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


def block_length(site: Site, loads: Sequence[Load], nodes: int) -> tuple[float, Reason]:
    """Returns the walltime for these jobs, given the total number of nodes that they will have, and the reason."""
    job_time = max(max(load.time, load.longest_run) for load in loads if load.pending)
    length = overallocated(site, job_time)
    why = Planned.OVERALLOCATED(length=length, job_time=job_time)
    # Jobs that wait on others will get more nodes when they are ready, as far as the limits allow.
    later = sum(load.waiting * load.run_time * load.nodes / _most_nodes(site, load, nodes) for load in loads)
    backlog = sum(load.work for load in loads) / nodes + later
    if backlog + job_time > length and backlog > job_time:
        length = backlog + job_time
        why = Planned.BACKLOG(length=length, nodes=nodes)
    walltime = float(max(math.ceil(length + site.reserve), shortest_walltime(site, job_time)))
    why = Planned.PLUS_RESERVE(length=why, reserve=site.reserve)
    if site.max_block_time and walltime > site.max_block_time:
        return site.max_block_time, Planned.AT_MAX_BLOCK_TIME(length=why, longest=site.max_block_time)
    return walltime, why


def _most_nodes(site: Site, load: Load, nodes: int) -> float:
    at_once = min(load.waiting * pace(site, load.run_time), site.max_jobs or math.inf)
    return max(min(at_once * load.nodes, site.max_nodes, site.max_blocks * site.widest_block), nodes)
