"""The nodes and time that a block still offers."""

import math
from typing import NamedTuple

from ...config.site import Site
from ...model.states import BlockState
from .demand.loads import Load
from .model import BlockView


class Supply(NamedTuple):
    block: BlockView
    nodes: int  # This leaves out the block's lost nodes.
    time_left: float
    time_at_start: float

    @property
    def started(self) -> bool:
        return self.block.state != BlockState.QUEUED

    @property
    def idle(self) -> bool:
        return self.started and self.block.idle_since is not None

    def fits(self, load: Load) -> bool:
        return self.nodes >= load.shape.nodes and self.time_left >= load.time


def supply_of(site: Site, block: BlockView, now: float) -> Supply:
    time_left = at_start = site.offered_time(block.walltime)
    if block.started is not None:
        time_left = block.started + site.usable_time(block.walltime) - now
    return Supply(block, max(block.nodes - block.lost_nodes, 0), time_left, at_start)


def in_granules(site: Site, nodes: int) -> int:
    """Rounds a number of nodes up to a multiple of `node_granularity`."""
    return math.ceil(nodes / site.node_granularity) * site.node_granularity
