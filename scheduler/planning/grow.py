"""Chooses the blocks to submit for needs that are not met."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ...config.site import Site
from ...model.reasons import Reason
from .caps import Headroom
from .demand.loads import Load
from .demand.needs import Need
from .length import block_length, shortest_walltime
from .model import NewBlock
from .reasons import Planned
from .split import split
from .supply import Supply, in_granules

Shortfall = Sequence[tuple[Need, int]]  # Each need comes with the number of places it lacks, widest first.


def new_blocks(
    site: Site, loads: Sequence[Load], shortfall: Shortfall, supplies: Sequence[Supply], room: Headroom, *, probe: bool
) -> list[NewBlock]:
    shortfall = [
        (need, missing)
        for need, missing in shortfall
        if room.blocks and _smallest(site, need) <= room.nodes and room.affords(site, need.narrowest, need.time)
    ]
    loads = [load for load in loads if room.affords(site, load.shape.nodes, load.time)]
    if not shortfall or not any(load.pending for load in loads):
        return []
    if probe:
        shortfall = [min(shortfall, key=lambda short: (short[0].narrowest, short[0].time))]
        room = replace(room, nodes=_smallest(site, shortfall[0][0]), blocks=1)
    needed_time = max(need.time for need, _ in shortfall)
    if site.max_node_hours is not None:
        # Fewer nodes that finish their jobs are worth more than many that are cut short.
        longest = max(needed_time, *(load.longest_run for load in loads if load.pending))
        affordable = int(room.node_seconds / shortest_walltime(site, longest))
        least = next(_smallest(site, need) for need, _ in shortfall if need.time == needed_time)
        if affordable < least:
            shortfall = [(need, missing) for need, missing in shortfall if need.time == needed_time]
        room = replace(room, nodes=min(room.nodes, max(affordable - affordable % site.node_granularity, least)))

    sizes = _sizes(site, shortfall, room)
    if not sizes:
        return []
    nodes = sum(sizes) + sum(supply.nodes for supply in supplies if supply.time_left >= needed_time)
    walltime, why_long = _walltime(site, loads, nodes, sum(sizes), room)
    total = (Planned.MORE_NODES if supplies else Planned.NODES)(nodes=sum(sizes))
    if probe:
        why_wide = Planned.PROBE()
    elif len(sizes) == 1:
        why_wide = Planned.ONE_BLOCK(nodes=total)
    else:
        why_wide = Planned.SPREAD(nodes=total, blocks=len(sizes), spread=site.spread)
    if shortfall[0][0].width > 1:
        why_wide = Planned.FOR_WIDE_JOBS(size=why_wide, nodes=shortfall[0][0].width)
    if site.node_granularity > 1:
        why_wide = Planned.IN_GRANULES(size=why_wide, nodes=site.node_granularity)
    return [NewBlock(size, walltime, Planned.NEW_BLOCK(size=why_wide, length=why_long)) for size in sizes]


def _smallest(site: Site, need: Need) -> int:
    return in_granules(site, need.narrowest)


def _sizes(site: Site, shortfall: Shortfall, room: Headroom) -> list[int]:
    """Returns block sizes: first multiples of each multi-node job's width, then sizes for all other jobs together."""
    sizes: list[int] = []
    for width in sorted({need.width for need, _ in shortfall}, reverse=True):
        lacking = [
            (math.ceil(places * need.width / need.places(need.width)), need.narrowest)
            for need, missing in shortfall
            if need.width == width and (places := missing - sum(map(need.places, sizes))) > 0
        ]
        if not lacking:
            continue
        nodes, narrowest = max(lacking)
        left = room.nodes - sum(sizes)
        job_width = width if width > 1 else narrowest
        added = _divide(site, nodes, job_width, left, room.blocks - len(sizes))
        sizes += added
        if len(sizes) == room.blocks:
            _widen(site, sizes, min(in_granules(site, nodes), left) - sum(added), job_width)
    return sorted(sizes)


def _divide(site: Site, nodes: int, job_width: int, free_nodes: int, free_blocks: int) -> list[int]:
    unit = math.lcm(job_width, site.node_granularity)
    if unit > max(job_width, site.node_granularity):
        return _fewest(site, math.ceil(nodes / job_width), job_width, free_nodes, free_blocks)
    most = site.widest_block // unit
    units = min(math.ceil(nodes / unit), free_nodes // unit, free_blocks * most)
    if not units:
        return []
    # Half the free blocks are kept for later demand. A local block is not split, as it waits in no queue.
    parts = 1 if site.traits.one_machine else min(math.ceil(free_blocks / 2), units)
    return [size * unit for size in split(units, max(parts, math.ceil(units / most)), site.spread, most)]


def _fewest(site: Site, jobs: int, job_width: int, free_nodes: int, free_blocks: int) -> list[int]:
    """Uses the fewest blocks, since each wastes nodes if job width and `node_granularity` don't divide each other."""
    sizes: list[int] = []
    while len(sizes) < free_blocks and (held := min(jobs, min(site.widest_block, free_nodes) // job_width)) > 0:
        sizes.append(in_granules(site, held * job_width))
        free_nodes -= sizes[-1]
        jobs -= sizes[-1] // job_width
    return sizes


def _widen(site: Site, sizes: list[int], nodes: int, job_width: int) -> None:
    """Adds the nodes to the planned blocks when no more blocks are allowed, as far as more jobs then fit."""
    for index, size in enumerate(sizes):
        jobs = min(size + nodes, site.widest_block) // job_width
        added = max(in_granules(site, jobs * job_width) - size, 0)
        sizes[index] += added
        nodes -= added


def _walltime(site: Site, loads: Sequence[Load], nodes: int, added: int, room: Headroom) -> tuple[float | None, Reason]:
    if site.max_block_time is None and site.max_node_hours is None:
        return None, Planned.NO_TIME_LIMIT()
    walltime, why = block_length(site, loads, nodes)
    if site.max_node_hours is None:
        return walltime, why
    step = site.traits.time_step
    affordable = room.node_seconds / added
    if site.max_block_time is None:
        # Ending this block only interrupts jobs, so it gets as long as the hours would last with all nodes in use.
        walltime = max(walltime, math.floor(room.node_seconds / site.max_nodes))
        why = Planned.MUST_END(hours=site.max_node_hours)
    walltime = min(math.ceil(walltime / step) * step, site.max_block_time or math.inf)
    if walltime <= affordable:
        return walltime, why
    walltime = affordable // step * step or affordable
    return walltime, Planned.HOURS_LEFT(hours=site.max_node_hours, length=walltime)
