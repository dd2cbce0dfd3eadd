"""The steps of the planner that get cores for jobs that lack them."""

import math
from dataclasses import replace

from ....config.site import Site
from ....model.reasons import Reason
from ....model.states import BlockState
from ..caps import Headroom
from ..demand.loads import Jobs
from ..demand.packing import nodes_filled
from ..model import Allowance, Basis, NewBlock, Plan
from ..reasons import Planned
from ..situation import Situation
from ..sizing.length import least_walltime, shortest_walltime, walltime_for
from ..sizing.parts import Size, has_room_for
from ..sizing.sizes import next_sizes
from ..supply import in_granules, size_of
from . import explain, make_room

_GATHER_SECONDS = 15.0
_MOST_STRETCH = 4


def resume(situation: Situation) -> Plan | None:
    """Takes draining blocks back into use, before any new one is asked for."""
    plan = Plan()
    for supply in sorted(situation.in_states(BlockState.DRAINING), key=lambda one: (-one.time_left, one.block.id)):
        cores = sum(jobs * load.cores for load, jobs in situation.shortfall if supply.fits(load))
        is_leaving = supply.block.outdated or make_room.blocked_load(situation)
        if cores and not is_leaving and not make_room.is_wasteful(situation, supply, cores):
            step = Plan(
                resume={supply.block.id: Planned.SHORT(nodes=nodes_filled(situation.site, situation.shortfall))}
            )
            plan, situation = plan.then(step), situation.after(step)
    return plan if plan.resume else None


def submit(situation: Situation) -> Plan | None:
    """Asks for blocks until every job that should run has room, or a limit is reached."""
    if not situation.shortfall or make_room.blocked_load(situation):
        return None
    if situation.allowance is Allowance.NONE:
        return Plan(reasons=[Planned.BACKING_OFF()])
    if situation.allowance is Allowance.PROBE:
        probe = Plan() if situation.in_states(BlockState.QUEUED) else _next_blocks(situation)
        return Plan(reasons=[Planned.PROBING()]).then(probe)
    if _is_too_soon(situation):
        return None
    plan = Plan()
    while (step := _next_blocks(situation)).submit:
        plan, situation = plan.then(step), situation.after(step)
    blocks = sorted(plan.submit, key=lambda new: (new.nodes, situation.site.share_of(new.part)))
    return Plan(blocks, reasons=[*{str(reason): reason for reason in plan.reasons}.values(), *explain.caps(situation)])


def _is_too_soon(situation: Situation) -> bool:
    """Jobs that become ready one after another would each get a small block. So for a while, requests must double."""
    site, since = situation.site, situation.now - _GATHER_SECONDS
    recent = [one.block for one in situation.supplies if not one.started and one.block.submitted > since]
    missing = sum(jobs * load.nodes for load, jobs in situation.shortfall)
    is_served = all(any(one.fits(load) for one in situation.supplies) for load, _ in situation.shortfall)
    return (
        any(block.part for block in recent)
        and is_served
        and missing < sum(size_of(site, block) for block in recent)
        and situation.room.nodes > missing
    )


def _next_blocks(situation: Situation) -> Plan:
    site, room, is_probe = situation.site, situation.room, situation.allowance is Allowance.PROBE
    jobs: Jobs = [
        (load, count)
        for load, count in situation.shortfall
        if room.blocks and has_room_for(site, load, room.nodes) and room.affords(site, load.shape.nodes, load.time)
    ]
    if is_probe and jobs:
        jobs = [(min((load for load, _ in jobs), key=lambda load: (load.nodes, load.time)), 1)]
    if site.max_node_hours is not None and jobs:
        jobs, room = _within_hours(site, jobs, room)
    parts = [supply.block.part for supply in situation.supplies if supply.block.part]
    if not (sizes := next_sizes(situation.outlook, jobs, room, parts) if jobs else []):
        return Plan()
    added = sum(size.nodes * site.share_of(size.part) for size in sizes)
    held = sum(size_of(site, one.block) for one in situation.supplies if all(one.fits(load) for load, _ in jobs))
    nodes = held + max(added, min(sum(count * load.nodes for load, count in jobs), room.nodes) if sizes[0].part else 0)
    walltime, why_long = walltime_for(situation.outlook, jobs, nodes, room.node_seconds, added)
    why_wide = Planned.PROBE() if is_probe else _why_wide(situation, jobs, sizes)
    why, resplit = Planned.NEW_BLOCK(size=why_wide, length=why_long), make_room.may_follow_split(situation)
    basis = Basis.BLIND if any(load.is_unknown for load, _ in jobs) else None
    blocks = [NewBlock(size.nodes, walltime, why, resplit, size.part, basis=basis) for size in sizes]
    if site.uses_ranges:
        blocks = [_with_ranges(site, block, jobs, room) for block in blocks]
    longer = (
        [Planned.FOR_FEWER_NODES(times=_MOST_STRETCH)] if any(block.walltime != walltime for block in blocks) else []
    )
    return Plan(blocks, reasons=[Planned.ASKING(size=why_wide), why_long, *longer])


def _within_hours(site: Site, jobs: Jobs, room: Headroom) -> tuple[Jobs, Headroom]:
    """Under `max_node_hours`, fewer nodes that finish their jobs are worth more than many that are cut short."""
    longest = max((load for load, _ in jobs), key=lambda load: load.time)
    seconds = shortest_walltime(site, max(max(load.time, load.longest_run) for load, _ in jobs))
    affordable, least = int(room.node_seconds / seconds), in_granules(site, longest.shape.nodes)
    if affordable < max(in_granules(site, load.shape.nodes) for load, _ in jobs):
        jobs = [(load, count) for load, count in jobs if load is longest]
    return jobs, replace(room, nodes=min(room.nodes, max(affordable - affordable % site.node_granularity, least)))


def _with_ranges(site: Site, block: NewBlock, jobs: Jobs, room: Headroom) -> NewBlock:
    """Lets the batch system start the block in a gap that is narrower or shorter than it."""
    fewest, shortest = block.nodes, least_walltime(site, jobs)
    # A stated spread is the user's own way to fit the gaps.
    if site.node_granularity == 1 and not site.gives("spread") and all(load.shape.nodes == 1 for load, _ in jobs):
        # Blocks that start with too few nodes would use up max_blocks.
        fewest = 1 if block.part else math.ceil(min(nodes_filled(site, jobs), room.nodes) / room.blocks)
    if fewest < block.nodes and block.walltime and site.max_block_time and site.max_node_hours is None:
        block = replace(
            block, walltime=min(block.walltime * min(block.nodes / fewest, _MOST_STRETCH), site.max_block_time)
        )
    return replace(
        block,
        fewest_nodes=fewest if fewest < block.nodes else None,
        shortest=shortest if block.walltime and shortest < block.walltime else None,
    )


def _why_wide(situation: Situation, jobs: Jobs, sizes: list[Size]) -> Reason:
    site, more = situation.site, any(one.block.id not in situation.added for one in situation.supplies)
    if any(size.part for size in sizes):
        cores = sum(size.nodes * (size.part or site.node).cores for size in sizes)
        return Planned.PARTS(cores=cores, blocks=len(sizes))
    total = (Planned.MORE_NODES if more else Planned.NODES)(nodes=sum(size.nodes for size in sizes))
    why = (
        Planned.SPREAD(nodes=total, blocks=len(sizes), spread=site.spread)
        if sizes[1:]
        else Planned.ONE_BLOCK(nodes=total)
    )
    if (width := max(load.shape.nodes for load, _ in jobs)) > 1:
        why = Planned.FOR_WIDE_JOBS(size=why, nodes=width)
    return Planned.IN_GRANULES(size=why, nodes=site.node_granularity) if site.node_granularity > 1 else why
