"""A plan's arithmetic in words."""

import math
from collections.abc import Iterator, Sequence

from ...config.jobs.fit import misfit
from ...config.site import Site
from ...model.text import counted, format_duration
from .caps import Headroom
from .demand.loads import GUESSED_RUN_TIME, Load
from .demand.packing import nodes_filled
from .grow import Shortfall
from .model import Demand
from .supply import Supply


def explain_misfits(site: Site, demand: Sequence[Demand]) -> Iterator[str]:
    for shape in dict.fromkeys(row.shape for row in demand if row.pending):
        if why := misfit(shape, site):
            yield f"no block is asked for a job of {shape}: {why}"


def explain_demand(site: Site, loads: Sequence[Load]) -> Iterator[str]:
    active = [(load, load.pending + load.running) for load in loads]
    jobs = sum(count for _, count in active)
    if not jobs:
        yield "no job is ready, so no nodes are wanted"
        return
    nodes = nodes_filled(site, ((load.shape, count) for load, count in active))
    yield (
        f"{counted(jobs, 'job')} ready or running would fill {counted(nodes, 'node')} "
        f"of {counted(site.cores_per_node, 'core')}"
    )
    if any(load.longest_run == GUESSED_RUN_TIME and not load.time for load, count in active if count):
        yield f"jobs that state no time count as {format_duration(GUESSED_RUN_TIME)} until some have ended"
    paced = nodes_filled(site, ((load.shape, load.paced) for load in loads))
    if paced < nodes:
        work = sum(count * load.run_time * load.cores for load, count in active)
        yield (
            f"their work is {format_duration(work)} on one core, and min_work is {format_duration(site.min_work)} "
            f"a core: {counted(paced, 'node')} wanted"
        )
    if site.max_jobs and site.max_jobs < sum(load.paced for load in loads):
        allowed, left = [], site.max_jobs
        for load in loads:
            allowed.append((load.shape, min(load.paced, left)))
            left -= allowed[-1][1]
        yield f"max_jobs is {site.max_jobs:,}, and so many fill {counted(nodes_filled(site, allowed), 'node')}"


def explain_supply(loads: Sequence[Load], supplies: Sequence[Supply], shortfall: Shortfall) -> Iterator[str]:
    if not supplies:
        return
    running = sum(supply.nodes for supply in supplies if supply.started)
    queued = sum(supply.nodes for supply in supplies) - running
    yield f"its blocks have {counted(running, 'node')} running and {queued:,} queued"
    late = sum(supply.nodes for supply in supplies if any(not need.in_time(supply) for need, _ in shortfall))
    if late:
        yield f"too little time is left on {counted(late, 'node')} for the jobs that wait"
    if not shortfall and any(load.pending for load in loads):
        yield "that is enough, so no block is asked for"


def missing_nodes(shortfall: Shortfall) -> int:
    return max((math.ceil(places * need.width / need.places(need.width)) for need, places in shortfall), default=0)


def explain_caps(site: Site, shortfall: Shortfall, room: Headroom) -> Iterator[str]:
    """Why needs are still unmet after the plan's own blocks."""
    if not shortfall:
        return
    more = f"jobs could use {counted(missing_nodes(shortfall), 'node')} more"
    if any(room.nodes < need.narrowest for need, _ in shortfall):
        granule = f" and node_granularity is {site.node_granularity}" if site.node_granularity > 1 else ""
        yield f"{more}, but max_nodes is {site.max_nodes:,}{granule}"
    elif not room.blocks:
        widest = f" and max_block_nodes is {site.max_block_nodes}" if site.max_block_nodes else ""
        yield f"{more}, but max_blocks is {site.max_blocks}{widest}"
    if any(not room.affords(site, need.narrowest, need.time) for need, _ in shortfall):
        yield (
            f"{more}, but max_node_hours is {site.max_node_hours:g}, and {room.node_seconds / 3600:.2f} are left "
            "with every block counted at its full length"
        )
