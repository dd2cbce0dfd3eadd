"""The steps of the planner for jobs whose run time is unknown, while their long blocks wait in the queue.

One short block runs a few of them, so little is lost if they are long. If they are short, so are the next blocks.
"""

import math

from ....config.jobs.fit import time_needed
from ....model.states import BlockState
from ..demand.loads import Load
from ..demand.outlook import START_SECONDS
from ..model import Allowance, Basis, NewBlock, Plan
from ..reasons import Planned
from ..situation import Situation
from ..sizing.length import LEAST_OF_USE, shortest_walltime
from ..sizing.parts import has_room_for, last_node, may_use_part

_PATIENCE = 2.5 * START_SECONDS  # On a cluster that has room, the long blocks have started by then.
_SHORTEST, _LONGEST = 300.0, 3600.0
_WORTH_TRADING = 2


def try_out(situation: Situation) -> Plan | None:
    """Asks for a trial block if such jobs have waited for a while, and cancels it if they no longer do."""
    site, room = situation.site, situation.room
    untried = [load for load in situation.loads if _is_untried(situation, load)]
    trials = [block for block in situation.blocks if block.basis is Basis.TRIAL]
    if not untried:
        queued = {block.id: Planned.NO_JOB_LEFT() for block in trials if block.state == BlockState.QUEUED}
        return situation.ending(queued) if queued else None
    load = max(untried, key=lambda load: load.pending)
    waited = max((situation.now - one.block.submitted for one in situation.supplies if one.fits(load)), default=0.0)
    is_allowed = situation.allowance is Allowance.ALL and site.max_node_hours is None and site.node_granularity == 1
    is_trying = any(block.state == BlockState.QUEUED or situation.is_trying(block) for block in trials)
    # It only takes room that no other block needs.
    has_room = room.blocks and not situation.shortfall and has_room_for(site, load, room.nodes)
    if is_trying or waited < _PATIENCE or not (is_allowed and has_room):
        return None
    jobs = min(load.pending, load.needs.count_in(site.node))
    part = last_node(site, [(load, jobs)]) if may_use_part(site, load) else None
    # The smaller a part of the work is at risk, the longer the trial may be.
    walltime = shortest_walltime(site, min(_SHORTEST * math.sqrt(load.pending / jobs), _LONGEST))
    if walltime * _WORTH_TRADING > load.time or site.share_of(part) > room.nodes:
        return None
    why = Planned.TRIAL(jobs=jobs, length=walltime)
    shortest = shortest_walltime(site, LEAST_OF_USE) if site.uses_ranges else walltime
    block = NewBlock(1, walltime, why, part=part, shortest=shortest if shortest < walltime else None, basis=Basis.TRIAL)
    return Plan([block], reasons=[why])


def _is_untried(situation: Situation, load: Load) -> bool:
    """A job that may not start twice is never put at risk."""
    if not (load.pending and load.is_unknown) or load.running or load.runs.longest_cut:
        return False
    is_plain = not (load.shape.once or time_needed(load.shape, situation.site) or load.shape.nodes > 1)
    return is_plain and not any(one.started and one.fits(load) for one in situation.supplies)


def trade_blind(situation: Situation) -> Plan | None:
    """Cancels the queued blocks that are long enough for any job, once the jobs have turned out to be short."""
    pending = [load for load in situation.loads if load.pending]
    # The first few jobs to end are the shortest, and say little of the others.
    is_early = any(load.is_unknown or 2 * (load.ended + load.runs.earlier) < load.running for load in pending)
    if not pending or is_early or situation.allowance is not Allowance.ALL:
        return None
    seconds = max(load.safe_time for load in pending)
    blind = (one for one in situation.supplies if not one.started and one.block.basis is Basis.BLIND)
    too_long = [one.block.id for one in blind if one.time_left > _WORTH_TRADING * 2 * seconds]
    return situation.ending(dict.fromkeys(too_long, Planned.LONGER_THAN_NEEDED(seconds=seconds))) if too_long else None
