"""Sizes the blocks that have only part of each of their nodes.

A thin block has one job or a few on each of several nodes. It can give each node back as soon as those have ended.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ....config.site import Site
from ....model.resources import Resources
from ..demand.loads import Jobs, Load, Source
from ..demand.outlook import Outlook
from ..demand.packing import nodes_filled, packed
from ..supply import in_granules
from .split import split

_BLOCKS_TO_ONE_USED = 8  # Of so many blocks that are allowed, at least one is used.
_FEW_NODES = 4
_WORTH_THINNING = 300.0  # On few nodes, jobs must run so many seconds, and have so many node-seconds of work.
_LONG_JOB = 15.0  # Cores that wait for shorter jobs on their node to end cost less than they would to start again.
_FEW_WAVES = 8  # After more, the cores that idle at the end are a small part of the charge.


class Size(NamedTuple):
    nodes: int
    part: Resources | None = None


def may_use_part(site: Site, load: Load) -> bool:
    """A part has no named resources, and has memory of its own only if the settings say how much a node has."""
    shape = load.shape
    if shape.whole_nodes or shape.resources.named or (shape.resources.memory and not _has_memory(site)):
        return False
    return bool(site.shared_nodes) and site.traits.grants_parts and site.node_granularity == 1


def has_room_for(site: Site, load: Load, nodes: float) -> bool:
    if may_use_part(site, load):
        return site.share_of(_part(site, load.needs)) <= nodes + 1e-9
    return in_granules(site, load.shape.nodes) <= nodes + 1e-9


def _is_brief(site: Site, jobs: Jobs) -> bool:
    """Says whether the idle cores at the jobs' end are worth avoiding. A stated `spread` divides whole nodes."""
    work = sum(max(load.active, count) * load.nodes for load, count in jobs)
    return work <= _FEW_WAVES * site.max_nodes and not site.gives("spread")


def thin_blocks(outlook: Outlook, jobs: Jobs, room: float, blocks: int) -> list[Size]:
    """Returns blocks with as few jobs on each node as `blocks` allows, as a node is charged until its last job ends."""
    site, wanted = outlook.site, Counter[Resources]()
    for load, count in jobs:
        if _is_worth_thinning(outlook, load):
            wanted[load.needs] += count
    if not wanted or not _is_brief(site, jobs):
        return []
    nodes = sum(count / needs.count_in(site.node) for needs, count in wanted.items())
    # Jobs that turn out to be long will ask for more, and so some blocks are left for that.
    in_the_end = min(sum(max(load.pending, count) * load.nodes for load, count in jobs), room)
    blocks = math.ceil(blocks * min(nodes / in_the_end, 1))
    sizes: list[Size] = []
    for index, (needs, count) in enumerate(sorted(wanted.items(), key=lambda pair: pair[1])):
        own = (blocks - len(sizes)) // (len(wanted) - index)
        sizes += _thin_for(site, needs, int(count * min(room / nodes, 1) + 1e-6), own)
    return sizes


def _is_worth_thinning(outlook: Outlook, load: Load) -> bool:
    """Thin blocks take more batch jobs and more agents, which short jobs and small sweeps do not repay."""

    def may_be_long(one: Load) -> bool:
        return one.likely_time >= _LONG_JOB or one.source is Source.GUESSED

    loads = outlook.loads
    nodes, later = sum(min(one.active, one.slots) * one.nodes for one in loads), [one for one in loads if one.waiting]
    if nodes > _FEW_NODES:
        return may_be_long(load)
    if later and load.active <= load.slots:
        return any(map(may_be_long, [load, *later]))  # Any of those might be left alone on these cores.
    return load.likely_time >= (_LONG_JOB if load.ended else _WORTH_THINNING) and outlook.work >= _WORTH_THINNING


def _thin_for(site: Site, needs: Resources, jobs: int, blocks: int) -> list[Size]:
    per_node, widest = needs.count_in(site.node), site.widest_block if site.traits.takes_nodes_back else 1
    if not (jobs and blocks) or (each := math.ceil(jobs / (blocks * widest))) > per_node:
        return []
    places = jobs // each
    # The more nodes a block spans, the longer it may wait, unless it can start with fewer.
    # Its first node can't go back before the others, so wide blocks waste less.
    span = widest if site.uses_ranges else min(math.ceil(jobs / per_node), widest)
    parts = min(max(math.ceil(places / span), blocks // _BLOCKS_TO_ONE_USED), blocks, places)
    return [Size(nodes, _part(site, needs.times(each))) for nodes in split(places, parts, 0, widest)]


def small_block(site: Site, jobs: Jobs, room: float, existing: Sequence[Resources]) -> list[Size]:
    """Returns one block under a node if that comes next, and nothing if whole nodes do."""
    nodes, single = nodes_filled(site, jobs), _part(site, jobs[-1][0].needs)
    lacks_one = single and all(part.cores > 2 * single.cores for part in existing)
    if lacks_one and min(nodes, room) >= 2 and _is_brief(site, jobs):
        return [Size(1, single)]  # A last job, or one between two stages, then holds no whole node.
    return [Size(1, part)] if nodes == 1 and (part := last_node(site, jobs)) else []


def last_node(site: Site, jobs: Jobs) -> Resources | None:
    """Returns the part that would do for the jobs of the emptiest node, unless they need all of it."""
    _, nodes = packed(site, jobs)
    return _part(site, site.node.minus(max(nodes))) if nodes else None


def what_is_left(site: Site, jobs: Jobs, share: float) -> Resources | None:
    """Returns a part of at most this share of a node, which each of the jobs fits, and as many together as it can."""
    cores, memory, gpus, _ = site.node
    most, used = Resources(int(cores * share + 1e-9), int(memory * share), int(gpus * share + 1e-9)), Resources()
    for load, count in jobs:
        used = used.plus(load.needs.times(min(count, load.needs.count_in(most.minus(used)))))
    each = [used, *(load.needs for load, _ in jobs)]
    return _part(
        site, Resources(max(one.cores for one in each), max(one.memory for one in each), max(one.gpus for one in each))
    )


def _part(site: Site, used: Resources) -> Resources | None:
    """Returns the part to ask for, or None for a whole node. It has at least its cores' share of the memory."""
    memory = max(used.memory, site.node.memory * used.cores // site.cores_per_node >> 20 << 20)
    part = Resources(used.cores, memory if _has_memory(site) else 0, math.ceil(used.gpus))
    return part if site.share_of(part) < 1 else None


def _has_memory(site: Site) -> bool:
    return bool(site.memory_per_node) and (not site.stated or "memory_per_node" in site.stated)
