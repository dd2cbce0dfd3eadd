"""Divides the jobs that lack cores into new blocks."""

import math
from collections.abc import Sequence

from ....config.site import Site
from ....model.resources import Resources
from ..caps import Headroom
from ..demand.loads import Jobs
from ..demand.outlook import Outlook
from ..demand.packing import nodes_filled
from ..supply import in_granules
from .parts import Size, last_node, may_use_part, small_block, thin_blocks, what_is_left
from .split import split

_HOURS = 3600.0
_MOST_THIN = 16  # One round asks for no more thin blocks.


def next_sizes(outlook: Outlook, jobs: Jobs, room: Headroom, parts: Sequence[Resources]) -> list[Size]:
    """Returns blocks for some of the jobs, those of most nodes first. `parts` are those that the site's blocks have."""
    site = outlook.site
    if not all(may_use_part(site, load) for load, _ in jobs):
        return _whole_nodes(site, jobs, room)
    if not room.whole_nodes:
        return [Size(1, what_is_left(site, jobs, room.nodes))]
    # The last few blocks are kept for larger requests, or max_blocks would keep the site small.
    spare = room.blocks - max(site.max_blocks // 10, 1)
    least = 1 if site.max_blocks > _MOST_THIN else 0
    if thin := thin_blocks(outlook, jobs, room.nodes, min(max(spare, least), _MOST_THIN)):
        return thin
    if spare <= 0:
        return _whole_nodes(site, jobs, room)
    return small_block(site, jobs, room.nodes, parts) or _whole_nodes(site, jobs, room, leave_last=True)


def _whole_nodes(site: Site, jobs: Jobs, room: Headroom, *, leave_last: bool = False) -> list[Size]:
    """With `leave_last`, the jobs of a last node that is not full are left for a part in the next round."""
    width = max(load.shape.nodes for load, _ in jobs)
    nodes = nodes_filled(site, [(load, count) for load, count in jobs if load.shape.nodes == width])
    if leave_last and nodes > 1 and last_node(site, jobs):
        nodes -= 1
    # A block's first node is held until its last job ends, so jobs of hours are worth more and smaller blocks.
    is_long = width == 1 and not site.gives("spread") and all(load.likely_time >= _HOURS for load, _ in jobs)
    sizes = _divide(site, nodes, width, room.whole_nodes, room.blocks, 0.9 if is_long else 0.5)
    wanted = min(in_granules(site, nodes_filled(site, jobs)), room.whole_nodes)
    later = (room.blocks - len(sizes)) * site.widest_block
    return [Size(size) for size in sorted(_widened(site, sizes, wanted - later, jobs))]


def _divide(site: Site, nodes: int, job_width: int, free_nodes: int, free_blocks: int, share: float) -> list[int]:
    """Uses this share of the free blocks, and keeps the others for later demand."""
    unit = math.lcm(job_width, site.node_granularity)
    if unit > max(job_width, site.node_granularity):
        return _fewest(site, math.ceil(nodes / job_width), job_width, free_nodes, free_blocks)
    most = site.widest_block // unit
    units = min(math.ceil(nodes / unit), free_nodes // unit, free_blocks * most)
    if not units:
        return []
    usual = site.max_blocks if "max_blocks" in site.stated or not site.shared_nodes else Site.max_blocks
    # A local block is not split, as it waits in no queue.
    parts = 1 if site.traits.one_machine else min(math.ceil(min(free_blocks, usual) * share), units)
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
