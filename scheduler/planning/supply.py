"""The nodes and time that a block still offers."""

import math
from typing import NamedTuple

from ...config.site import Site
from ...model.resources import Resources
from ...model.states import BlockState
from .demand.loads import Load
from .model import BlockView


class Supply(NamedTuple):
    block: BlockView
    nodes: int  # This leaves out the block's lost nodes.
    node: Resources  # Each of them offers this much.
    time_left: float
    time_at_start: float

    @property
    def started(self) -> bool:
        return self.block.state != BlockState.QUEUED

    @property
    def idle(self) -> bool:
        return self.started and self.block.idle_since is not None

    def has_size_for(self, load: Load) -> bool:
        nodes = self.nodes - sum(map(load.shape.avoids, self.block.hosts))
        widest = min(nodes, 1) if self.block.renumbered else nodes
        return widest >= load.shape.nodes and (self.block.part is None or fits_part(load, self.block.part))

    def fits(self, load: Load) -> bool:
        return self.time_left >= load.time and self.has_size_for(load)

    def in_time(self, load: Load, notice: float) -> bool:
        """A running block stops counting `notice` seconds early, so that its replacement starts in time."""
        early = min(notice, (self.time_at_start - load.time) / 2) if self.started and notice else 0.0
        return self.time_left >= load.time + max(early, 0.0)


def fits_part(load: Load, part: Resources) -> bool:
    return load.needs.fits_in(part) and load.shape.resources.memory <= part.memory


def supply_of(site: Site, block: BlockView, now: float) -> Supply:
    time_left = at_start = site.offered_time(block.walltime)
    if block.started is not None:
        time_left = block.started + site.usable_time(block.walltime) - now
    if block.joined_at is not None:
        time_left = site.agent_offer(block.walltime, time_left, now - block.joined_at)
    return Supply(block, max(block.nodes - block.lost_nodes, 0), block.part or site.node, time_left, at_start)


def size_of(site: Site, block: BlockView) -> float:
    """Returns a block's nodes. One that is smaller than a node counts as its share of one."""
    return block.nodes * site.share_of(block.part)


def in_granules(site: Site, nodes: float) -> int:
    """Rounds a number of nodes up to a multiple of `node_granularity`."""
    return math.ceil(nodes / site.node_granularity - 1e-9) * site.node_granularity
