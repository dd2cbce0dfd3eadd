"""Produces the reasons that explain a plan's numbers."""

import math
from collections.abc import Iterator, Sequence

from ...config.jobs.fit import misfit
from ...config.site import Site
from ...model.reasons import Reason
from .caps import Headroom
from .demand.loads import GUESSED_RUN_TIME, Load
from .demand.packing import nodes_filled
from .grow import Shortfall
from .model import Demand
from .reasons import Planned
from .supply import Supply


def explain_misfits(site: Site, demand: Sequence[Demand]) -> Iterator[Reason]:
    for shape in dict.fromkeys(row.shape for row in demand if row.pending):
        if why := misfit(shape, site):
            yield Planned.MISFIT(shape=str(shape), misfit=why)


def explain_demand(site: Site, loads: Sequence[Load]) -> Iterator[Reason]:
    active = [(load, load.pending + load.running) for load in loads]
    jobs = sum(count for _, count in active)
    if not jobs:
        yield Planned.NO_DEMAND()
        return
    nodes = nodes_filled(site, ((load.shape, count) for load, count in active))
    yield Planned.DEMAND(jobs=jobs, nodes=nodes, cores=site.cores_per_node)
    if held := sum(load.held for load in loads):
        yield Planned.HELD_BACK(jobs=held)
    if any(load.longest_run == GUESSED_RUN_TIME and not load.time for load, count in active if count):
        yield Planned.GUESSED_TIME(seconds=GUESSED_RUN_TIME)
    paced = nodes_filled(site, ((load.shape, load.paced) for load in loads))
    if paced < nodes:
        work = sum(count * load.run_time * load.cores for load, count in active)
        yield Planned.MIN_WORK(work=work, min_work=site.min_work, nodes=paced)
    if site.max_jobs and site.max_jobs < sum(load.paced for load in loads):
        allowed, left = [], site.max_jobs
        for load in loads:
            allowed.append((load.shape, min(load.paced, left)))
            left -= allowed[-1][1]
        yield Planned.MAX_JOBS(jobs=site.max_jobs, nodes=nodes_filled(site, allowed))


def explain_supply(loads: Sequence[Load], supplies: Sequence[Supply], shortfall: Shortfall) -> Iterator[Reason]:
    if not supplies:
        return
    running = sum(supply.nodes for supply in supplies if supply.started)
    queued = sum(supply.nodes for supply in supplies) - running
    yield Planned.SUPPLY(running=running, queued=queued)
    late = sum(supply.nodes for supply in supplies if any(not need.in_time(supply) for need, _ in shortfall))
    if late:
        yield Planned.TOO_LITTLE_TIME(nodes=late)
    if not shortfall and any(load.pending for load in loads):
        yield Planned.ENOUGH()


def missing_nodes(shortfall: Shortfall) -> int:
    return max((math.ceil(places * need.width / need.places(need.width)) for need, places in shortfall), default=0)


def explain_caps(site: Site, shortfall: Shortfall, room: Headroom) -> Iterator[Reason]:
    """Says which limits leave needs unmet, even with the plan's new blocks."""
    if not shortfall:
        return
    short = Planned.SHORT(nodes=missing_nodes(shortfall))
    if any(room.nodes < need.narrowest for need, _ in shortfall):
        limit, granule = Planned.AT_MAX_NODES(short=short, nodes=site.max_nodes), site.node_granularity
        yield Planned.AND_GRANULARITY(limit=limit, nodes=granule) if granule > 1 else limit
    elif not room.blocks:
        limit, widest = Planned.AT_MAX_BLOCKS(short=short, blocks=site.max_blocks), site.max_block_nodes
        yield Planned.AND_BLOCK_NODES(limit=limit, nodes=widest) if widest else limit
    if any(not room.affords(site, need.narrowest, need.time) for need, _ in shortfall):
        yield Planned.AT_MAX_NODE_HOURS(short=short, hours=site.max_node_hours, left=room.node_seconds / 3600)
