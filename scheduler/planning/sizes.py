"""Divides the jobs that lack cores into new blocks: of several nodes, of one, or of part of one."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...config.site import Site
from ...model.resources import Resources
from .caps import Headroom
from .demand.loads import Jobs, Load, Source
from .demand.outlook import Outlook
from .demand.packing import nodes_filled, packed
from .split import split
from .supply import in_granules

_MOST_THIN = 16
_THIN_SPAN, _FEW_NODES = 8, 4
_WORTH_THINNING = 300.0  # With fewer node-seconds of work than this, fewer blocks matter more.
_LONG_JOB = 15.0  # Cores that wait for shorter jobs on their node to end cost less than they would to start again.
_FEW_WAVES = 8  # After more, the cores that idle at the end are a small part of the charge.


class Size(NamedTuple):
    nodes: int
    part: Resources | None = None


def may_use_part(site: Site, load: Load) -> bool:
    """A part has no named resources, and has memory of its own only if the settings say how much a node has."""
    shape = load.shape
    is_countable = not (shape.whole_nodes or shape.resources.named) and (
        not shape.resources.memory or _has_memory(site)
    )
    return bool(site.shared_nodes) and site.traits.grants_parts and site.node_granularity == 1 and is_countable


def has_room_for(site: Site, load: Load, nodes: float) -> bool:
    if may_use_part(site, load):
        return site.share_of(_part(site, load.needs)) <= nodes + 1e-9
    return in_granules(site, load.shape.nodes) <= nodes + 1e-9


def next_sizes(outlook: Outlook, jobs: Jobs, room: Headroom, parts: Sequence[Resources]) -> list[Size]:
    """Returns blocks for some of the jobs, those of most nodes first. `parts` are those that the site's blocks have."""
    site, width = outlook.site, max(load.shape.nodes for load, _ in jobs)
    nodes = nodes_filled(site, [(load, count) for load, count in jobs if load.shape.nodes == width])
    if all(may_use_part(site, load) for load, _ in jobs):
        if not room.whole_nodes:
            return [Size(1, _what_is_left(site, jobs, room.nodes))]
        # The last few blocks are kept for larger requests, or max_blocks would keep the site small.
        spare = room.blocks - max(site.max_blocks // 10, 1)
        if sizes := _thin(outlook, jobs, room.nodes, min(max(spare, site.max_blocks > _MOST_THIN), _MOST_THIN)):
            return sizes
        if spare > 0:
            if sizes := _small(site, jobs, room.nodes, parts):
                return sizes
            nodes -= nodes > 1 and _last_node(site, jobs) is not None  # Its jobs get a part in the next round.
    whole = _divide(site, nodes, width, room.whole_nodes, room.blocks)
    wanted = min(in_granules(site, nodes_filled(site, jobs)), room.whole_nodes)
    whole = _widened(site, whole, wanted - (room.blocks - len(whole)) * site.widest_block, jobs)
    return [Size(size) for size in sorted(whole)]


def _is_brief(site: Site, jobs: Jobs) -> bool:
    """Says whether the idle cores at the jobs' end are worth avoiding. A stated `spread` divides whole nodes."""
    work = sum(max(load.active, count) * load.nodes for load, count in jobs)
    return work <= _FEW_WAVES * site.max_nodes and not site.gives("spread")


def _thin(outlook: Outlook, jobs: Jobs, room: float, blocks: int) -> list[Size]:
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
    span = min(
        max(math.ceil(jobs / per_node), _THIN_SPAN if site.traits.takes_ranges and site.fill_gaps else 1), widest
    )
    parts = min(max(math.ceil(places / span), blocks // 8), blocks, places)
    return [Size(nodes, _part(site, needs.times(each))) for nodes in split(places, parts, 0, widest)]


def _small(site: Site, jobs: Jobs, room: float, existing: Sequence[Resources]) -> list[Size]:
    """Returns one block under a node if that comes next, and nothing if whole nodes do."""
    nodes, single = nodes_filled(site, jobs), _part(site, jobs[-1][0].needs)
    if (
        single
        and min(nodes, room) >= 2
        and _is_brief(site, jobs)
        and all(part.cores > 2 * single.cores for part in existing)
    ):
        return [Size(1, single)]  # A last job, or one between two stages, then holds no whole node.
    return [Size(1, part)] if nodes == 1 and (part := _last_node(site, jobs)) else []


def _last_node(site: Site, jobs: Jobs) -> Resources | None:
    """Returns the part that would do for the jobs of the emptiest node, unless that is nearly all of it."""
    _, nodes = packed(site, jobs)
    return _part(site, site.node.minus(max(nodes))) if nodes else None


def _what_is_left(site: Site, jobs: Jobs, share: float) -> Resources | None:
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


def _divide(site: Site, nodes: int, job_width: int, free_nodes: int, free_blocks: int) -> list[int]:
    unit = math.lcm(job_width, site.node_granularity)
    if unit > max(job_width, site.node_granularity):
        return _fewest(site, math.ceil(nodes / job_width), job_width, free_nodes, free_blocks)
    most = site.widest_block // unit
    units = min(math.ceil(nodes / unit), free_nodes // unit, free_blocks * most)
    if not units:
        return []
    usual = site.max_blocks if "max_blocks" in site.stated or not site.shared_nodes else Site.max_blocks
    # Half the free blocks are kept for later demand. A local block is not split, as it waits in no queue.
    parts = 1 if site.traits.one_machine else min(math.ceil(min(free_blocks, usual) / 2), units)
    return [size * unit for size in split(units, max(parts, math.ceil(units / most)), site.spread, most)]


def _fewest(site: Site, jobs: int, job_width: int, free_nodes: int, free_blocks: int) -> list[int]:
    """Uses the fewest blocks, since each wastes nodes if job width and `node_granularity` don't divide each other."""
    sizes: list[int] = []
    while len(sizes) < free_blocks and (held := min(jobs, min(site.widest_block, free_nodes) // job_width)) > 0:
        sizes.append(in_granules(site, held * job_width))
        free_nodes -= sizes[-1]
        jobs -= sizes[-1] // job_width
    return sizes


def _widened(site: Site, sizes: Sequence[int], nodes: int, jobs: Jobs) -> list[int]:
    """Grows the blocks towards the `nodes` that later blocks could not hold, as far as more jobs then fit."""
    job_width, widest_job = min(load.shape.nodes for load, _ in jobs), max(load.shape.nodes for load, _ in jobs)
    widened, left = [], nodes - sum(sizes)
    for size in sizes:
        taken = size - size % widest_job
        more = max(min(size + left, site.widest_block) - taken, 0) // job_width * job_width
        widened.append(max(in_granules(site, taken + more), size))
        left -= widened[-1] - size
    return widened
