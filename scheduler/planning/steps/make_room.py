"""The steps of the planner that replace blocks with better ones, even though jobs could use them."""

import math

from ....model.states import BlockState
from ..demand.loads import Load
from ..demand.packing import nodes_filled
from ..model import Allowance, BlockView, Plan
from ..reasons import Planned
from ..situation import Situation
from ..sizing.parts import has_room_for, may_use_part
from ..supply import Supply, in_granules, size_of
from . import shrink

# A block is traded only for one this many times larger or smaller, since the trade costs a wait in the queue.
_WORTH_TRADING = 4
_BACKLOG_WORTH_A_STEP = 120.0  # A shorter backlog would be gone before the trade had paid.


def retire_outdated(situation: Situation) -> Plan | None:
    outdated = {block.id: Planned.OUTDATED() for block in situation.blocks if block.outdated}
    return situation.ending(outdated) if outdated else None


def blocked_load(situation: Situation) -> Load | None:
    """Returns the widest load of the top priority that fits no block, if the limits leave no room for a new one."""
    site, room = situation.site, situation.room
    pending = [load for load in situation.loads if load.pending and room.affords(site, load.shape.nodes, load.time)]
    top = max((load.shape.priority for load in pending), default=0)
    for load in pending if situation.allowance is Allowance.ALL else ():
        if load.shape.priority == top and not (room.blocks and has_room_for(site, load, room.nodes)):
            candidates = situation.in_states(BlockState.QUEUED, BlockState.RUNNING, BlockState.DRAINING)
            if not any(supply.fits(load) and not supply.block.outdated for supply in candidates):
                return load
    return None


def clear_the_way(situation: Situation) -> Plan | None:
    """Ends the blocks that keep a job from getting one that it fits: first those already leaving, then the cheapest."""
    if not (load := blocked_load(situation)):
        return None
    site, blocks = situation.site, situation.blocks
    nodes, count = site.max_nodes - sum(size_of(site, block) for block in blocks), site.max_blocks - len(blocks)
    setting = "max_blocks" if has_room_for(site, load, nodes) else "max_nodes"
    job = (Planned.TIMED_JOB if load.time else Planned.JOB)(nodes=load.shape.nodes, time=load.time)
    why, leaving = Planned.IN_THE_WAY(job=job, setting=setting, limit=getattr(site, setting)), []
    for block in sorted(blocks, key=_loss):
        if count < 1 or not has_room_for(site, load, nodes):
            leaving.append(block.id)
            nodes, count = nodes + size_of(site, block), count + 1
    return Plan(reasons=[Planned.MAKING_ROOM(cause=why)]).then(situation.ending(dict.fromkeys(leaving, why)))


def trade_up(situation: Situation) -> Plan | None:
    """Trades a block for a larger one, if small ones have used up `max_blocks`."""
    site, blocks, room = situation.site, situation.blocks, situation.room
    if room.blocks or site.max_node_hours is not None or not _is_settled(situation) or not situation.shortfall:
        return None
    block = min(blocks, key=lambda block: (block.state != BlockState.DRAINING, size_of(site, block), _loss(block)))
    size, total = size_of(site, block), sum(size_of(site, block) for block in blocks)
    larger = int(min(size + min(nodes_filled(site, situation.shortfall), room.nodes), site.widest_block))
    larger -= larger % math.lcm(min(load.shape.nodes for load, _ in situation.shortfall), site.node_granularity)
    # Where few blocks are allowed, the site's size depends on each one, so a small step is worth its wait too.
    is_felt = (larger - size) * _WORTH_TRADING >= size and (larger - size) * 2 * _WORTH_TRADING >= total
    is_felt &= sum(load.work for load in situation.loads) >= _BACKLOG_WORTH_A_STEP * total
    if larger < _WORTH_TRADING * size and not is_felt:
        return None
    return situation.ending({block.id: Planned.TOO_SMALL(blocks=site.max_blocks, nodes=larger)})


def trade_down(situation: Situation) -> Plan | None:
    """Trades a queued block for a small one, once the jobs have for a while needed only a small part of it."""
    wide = [one for one in situation.supplies if not one.started and one.nodes >= _WORTH_TRADING]
    if not wide or not _is_settled(situation):
        return None
    used, oversized = shrink.queued_nodes_used(situation), set()
    for supply in wide:
        if 0 < (nodes := in_granules(situation.site, used[supply.block.id])) * _WORTH_TRADING <= supply.nodes:
            if shrink.has_waited(situation, supply):
                return situation.ending({supply.block.id: Planned.TOO_LARGE(needed=nodes, nodes=supply.nodes)})
            oversized.add(supply.block.id)
    return Plan(surplus=frozenset(oversized))


def drain_nearly_empty(situation: Situation) -> Plan | None:
    """Drains the blocks whose nodes a few long jobs hold, so that the jobs after those get small blocks instead."""
    if situation.shortfall or not any(load.waiting for load in situation.loads):
        return None
    sparse = [one for one in situation.in_states(BlockState.RUNNING) if not one.idle and is_wasteful(situation, one, 0)]
    return situation.ending({supply.block.id: Planned.NEARLY_EMPTY() for supply in sparse}) if sparse else None


def is_wasteful(situation: Situation, supply: Supply, more_cores: int) -> bool:
    """Says whether a block would be nearly empty with so many more busy cores, for longer than a new one takes."""
    site, outlook, block = situation.site, situation.outlook, supply.block
    if (block.busy_cores + more_cores) * _WORTH_TRADING > supply.node.cores or situation.room.blocks < _WORTH_TRADING:
        return False
    is_lasting = any(load.age > _WORTH_TRADING * outlook.keep_for for load in situation.loads)
    return is_lasting and situation.room.nodes >= 1 and all(may_use_part(site, load) for load in situation.loads)


def split_again(situation: Situation) -> Plan | None:
    """Splits the largest queued block, if all are still queued long after a smaller one started.

    Only one is split at a time. Splitting all would give the same sizes again, and lose their places in the queue.
    """
    site, blocks, room, now = situation.site, situation.blocks, situation.room, situation.now
    widest_job = max((load.shape.nodes for load in situation.loads if load.pending), default=0)
    # With fewer free blocks, the split would give the same block again.
    if widest_job != 1 or room.blocks < 3 or site.traits.one_machine or not _is_settled(situation):
        return None
    queued = [block for block in blocks if block.state == BlockState.QUEUED]
    smallest = min((1 if block.has_range else block.nodes for block in queued), default=0)
    smaller = [(block.started, block.nodes) for block in blocks if block.started is not None and block.nodes < smallest]
    whole = [block for block in queued if not block.resplit]
    if not smaller or not whole or (room.whole_nodes and situation.shortfall):
        return None  # New blocks that are submitted anyway may be the pieces of the last split.
    (since, nodes), block = min(smaller), max(whole, key=lambda block: (block.nodes, block.submitted, block.id))
    if now - max(since, *(block.submitted for block in queued)) <= site.replicate_after:
        return None
    why = Planned.OVERTAKEN(waited=now - max(since, block.submitted), nodes=nodes)
    return situation.ending({block.id: why}) if shrink.queued_nodes_used(situation)[block.id] else None


def may_follow_split(situation: Situation) -> bool:
    """Says whether new blocks may be the pieces of a split block.

    At a limit, the pieces are submitted by a later plan, which does not know of the split.
    """
    starts = (block.started for block in situation.blocks if block.started is not None)
    return situation.now - min(starts, default=situation.now) > situation.site.replicate_after


def _is_settled(situation: Situation) -> bool:
    """Says whether a trade may begin. One that is under way must end first, and a site that fails makes none."""
    is_ending = any(block.state == BlockState.ENDING for block in situation.blocks)
    return situation.allowance is Allowance.ALL and not is_ending and not blocked_load(situation)


def _loss(block: BlockView) -> tuple[bool, bool, int, int, str]:
    stays = block.state not in (BlockState.ENDING, BlockState.DRAINING) and not block.outdated
    return stays, stays and block.state != BlockState.QUEUED, block.busy_cores, block.nodes, block.id
