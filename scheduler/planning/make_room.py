"""Chooses blocks to replace with better ones, even though jobs could use them."""

from collections.abc import Iterator, Sequence

from ...config.site import Site
from ...model.reasons import Reason
from ...model.states import BlockState
from .caps import Headroom
from .demand.loads import Load
from .demand.needs import Need
from .explain import missing_nodes
from .model import BlockView
from .reasons import Planned
from .supply import Supply, in_granules

# A block is traded only for one this many times larger or smaller, since the trade costs a wait in the queue.
_WORTH_TRADING = 4
_BACKLOG_WORTH_A_STEP = 120.0  # A shorter backlog would be gone before the trade had paid.


def blocked_load(site: Site, loads: Sequence[Load], supplies: Sequence[Supply], room: Headroom) -> Load | None:
    """Returns the widest load of the top priority that fits no block, if the limits leave no room for a new one."""
    pending = [load for load in loads if load.pending and room.affords(site, load.shape.nodes, load.time)]
    top = max((load.shape.priority for load in pending), default=0)
    for load in pending:
        no_room = not room.blocks or room.nodes < load.shape.nodes
        if no_room and load.shape.priority == top and not any(supply.fits(load) for supply in supplies):
            return load
    return None


def in_the_way(site: Site, load: Load, blocks: Sequence[BlockView]) -> dict[str, Reason]:
    """Returns the blocks that must end so that this job gets one: first those already leaving, then the cheapest."""
    nodes = sum(block.nodes for block in blocks) + in_granules(site, load.shape.nodes) - site.max_nodes
    count = len(blocks) + 1 - site.max_blocks
    setting = "max_nodes" if nodes > 0 else "max_blocks"
    job = (Planned.TIMED_JOB if load.time else Planned.JOB)(nodes=load.shape.nodes, time=load.time)
    leaving = {}
    for block in sorted(blocks, key=_loss):
        if nodes > 0 or count > 0:
            leaving[block.id] = Planned.IN_THE_WAY(job=job, setting=setting, limit=getattr(site, setting))
            nodes, count = nodes - block.nodes, count - 1
    return leaving


def too_small(
    site: Site, missing_nodes: int, work: float, blocks: Sequence[BlockView], room: Headroom
) -> dict[str, Reason]:
    """Returns a block to trade for a larger one, if small ones have used up `max_blocks`. `work` is in node-seconds."""
    if room.blocks or site.max_node_hours is not None or any(block.state == BlockState.ENDING for block in blocks):
        return {}
    block = min(blocks, key=lambda block: (block.state != BlockState.DRAINING, block.nodes, _loss(block)))
    larger = min(block.nodes + min(missing_nodes, room.nodes), site.widest_block)
    gain, total = larger - block.nodes, sum(block.nodes for block in blocks)
    # Where few blocks are allowed, the site's size depends on each one, so a small step is worth its wait too.
    is_felt = gain * _WORTH_TRADING >= block.nodes and gain * 2 * _WORTH_TRADING >= total
    is_felt &= work >= _BACKLOG_WORTH_A_STEP * total
    if larger < _WORTH_TRADING * block.nodes and not is_felt:
        return {}
    return {block.id: Planned.TOO_SMALL(blocks=site.max_blocks, nodes=larger)}


def too_large(site: Site, needs: Sequence[Need], supplies: Sequence[Supply]) -> Iterator[tuple[Supply, int]]:
    """Yields each queued block of which the jobs need only a small part, with the number of nodes that they need."""
    for supply in supplies:
        if not supply.started and supply.nodes >= _WORTH_TRADING:
            others = [other for other in supplies if other is not supply]
            lacking = [(need, places) for need in needs if (places := need.missing(others)) > 0]
            nodes = in_granules(site, missing_nodes(lacking))
            if 0 < nodes * _WORTH_TRADING <= supply.nodes:
                yield supply, nodes


def overtaken(
    site: Site, loads: Sequence[Load], blocks: Sequence[BlockView], room: Headroom, now: float
) -> dict[str, Reason]:
    """Returns the largest queued block to split again, if all are still queued long after a smaller one started.

    Only one is split at a time. Splitting all would give the same sizes again, and lose their places in the queue.
    """
    widest_job = max((load.shape.nodes for load in loads if load.pending), default=0)
    # With fewer free blocks, the split would give the same block again.
    if (
        widest_job != 1
        or room.blocks < 3
        or site.traits.one_machine
        or any(block.state == BlockState.ENDING for block in blocks)
    ):
        return {}
    queued = [block for block in blocks if block.state == BlockState.QUEUED]
    smallest = min((block.nodes for block in queued), default=0)
    smaller = [(block.started, block.nodes) for block in blocks if block.started is not None and block.nodes < smallest]
    whole = [block for block in queued if not block.resplit]
    if not smaller or not whole:
        return {}
    since, nodes = min(smaller)
    if now - max(since, *(block.submitted for block in queued)) <= site.replicate_after:
        return {}
    block = max(whole, key=lambda block: (block.nodes, block.submitted, block.id))
    return {block.id: Planned.OVERTAKEN(waited=now - max(since, block.submitted), nodes=nodes)}


def may_follow_split(site: Site, blocks: Sequence[BlockView], now: float) -> bool:
    """Says whether new blocks may be the pieces of a split block.

    At a limit, the pieces are submitted by a later plan, which does not know of the split.
    """
    return any(block.started is not None and now - block.started > site.replicate_after for block in blocks)


def _loss(block: BlockView) -> tuple[int, int, int, str]:
    stage = (
        0
        if block.state in (BlockState.ENDING, BlockState.DRAINING) or block.outdated
        else 1
        if block.state == BlockState.QUEUED
        else 2
    )
    return stage, block.busy_cores, block.nodes, block.id
