"""The steps of the planner that change nothing, and only give the reasons for its numbers."""

from collections.abc import Iterator, Sequence

from ....config.jobs.fit import misfit
from ....config.site import Site
from ....model.reasons import Reason
from ....model.resources import tidy
from ..demand.loads import Source
from ..demand.packing import nodes_filled
from ..model import Demand, Plan
from ..reasons import Planned
from ..situation import Situation
from ..sizing.parts import has_room_for
from ..supply import size_of


def misfits(site: Site, rows: Sequence[Demand]) -> Iterator[Reason]:
    for shape in dict.fromkeys(row.shape for row in rows if row.pending):
        if why := misfit(shape, site):
            yield Planned.MISFIT(shape=str(shape), misfit=why)


def demand(situation: Situation) -> Plan:
    return Plan(reasons=list(_demand(situation)))


def _demand(situation: Situation) -> Iterator[Reason]:
    site, outlook, loads = situation.site, situation.outlook, [load for load in situation.loads if load.active]
    if not loads:
        yield Planned.NO_DEMAND()
        return
    nodes = nodes_filled(site, [(load, load.active) for load in loads])
    yield Planned.DEMAND(jobs=sum(load.active for load in loads), nodes=nodes, cores=site.cores_per_node)
    if held := sum(load.held for load in situation.loads):
        yield Planned.HELD_BACK(jobs=held)
    if guesses := [load.run_time for load in loads if load.source is Source.GUESSED]:
        yield Planned.GUESSED_TIME(seconds=max(guesses))
    paced = [(load, outlook.targets[load]) for load in loads]
    if (wanted := nodes_filled(site, paced)) < nodes:
        work = sum(load.active * load.run_time * load.cores for load in loads)
        if site.gives("min_work"):
            yield Planned.MIN_WORK(work=work, min_work=site.min_work, nodes=wanted)
        else:
            yield Planned.WORTH_STARTING(work=work, goal=site.goal.value, nodes=wanted)
    if site.max_jobs and site.max_jobs < sum(jobs for _, jobs in paced):
        allowed, left = [], site.max_jobs
        for load, jobs in paced:
            allowed.append((load, min(jobs, left)))
            left -= allowed[-1][1]
        yield Planned.MAX_JOBS(jobs=site.max_jobs, nodes=nodes_filled(site, allowed))


def supply(situation: Situation) -> Plan | None:
    site, supplies, shortfall = situation.site, situation.supplies, situation.shortfall
    if not supplies:
        return None

    def nodes(*, started: bool) -> float:
        size = sum(one.nodes * site.share_of(one.block.part) for one in supplies if one.started == started)
        return tidy(round(size, 2))

    reasons = [Planned.SUPPLY(running=nodes(started=True), queued=nodes(started=False))]
    if late := [one for one in supplies if any(one.time_left < load.time for load, _ in shortfall)]:
        reasons.append(Planned.TOO_LITTLE_TIME(nodes=max(round(sum(size_of(site, one.block) for one in late)), 1)))
    if not shortfall and any(load.pending for load in situation.loads):
        reasons.append(Planned.ENOUGH())
    return Plan(reasons=reasons)


def waiting(situation: Situation) -> Plan | None:
    outlook, jobs = situation.outlook, sum(load.waiting for load in situation.loads)
    if not jobs:
        return None
    if situation.site.traits.has_queue and any(phase.ready for phase in outlook.sure_phases(outlook.wait)):
        return Plan(reasons=[Planned.WAITING_AHEAD(jobs=jobs, wait=outlook.wait)])
    reason = Planned.WAITING(jobs=jobs)
    soon = outlook.likely_phases(outlook.horizon)
    return Plan(reasons=[Planned.WAITING_SOON(waiting=reason, seconds=outlook.horizon) if soon else reason])


def caps(situation: Situation) -> Iterator[Reason]:
    """Says which limits leave jobs without cores, even with the plan's new blocks."""
    site, room, shortfall = situation.site, situation.room, situation.shortfall
    if not shortfall:
        return
    short = Planned.SHORT(nodes=nodes_filled(site, shortfall))
    if not all(has_room_for(site, load, room.nodes) for load, _ in shortfall):
        limit, granule = Planned.AT_MAX_NODES(short=short, nodes=site.max_nodes), site.node_granularity
        yield Planned.AND_GRANULARITY(limit=limit, nodes=granule) if granule > 1 else limit
    elif not room.blocks:
        limit, widest = Planned.AT_MAX_BLOCKS(short=short, blocks=site.max_blocks), site.max_block_nodes
        yield Planned.AND_BLOCK_NODES(limit=limit, nodes=widest) if widest else limit
    if any(not room.affords(site, load.shape.nodes, load.time) for load, _ in shortfall):
        yield Planned.AT_MAX_NODE_HOURS(short=short, hours=site.max_node_hours, left=room.node_seconds / 3600)
