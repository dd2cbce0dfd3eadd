"""Works out how much room a site's limits leave for new blocks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...config.site import Site
from .model import BlockView
from .sizing.length import shortest_walltime
from .supply import in_granules, size_of


@dataclass(frozen=True)
class Headroom:
    nodes: float
    blocks: int
    node_seconds: float

    @property
    def whole_nodes(self) -> int:
        return math.floor(self.nodes + 1e-9)

    def affords(self, site: Site, nodes: int, job_time: float) -> bool:
        """Says whether `max_node_hours` leaves enough for the smallest block that such a job fits."""
        if math.isinf(self.node_seconds):
            return True
        return in_granules(site, nodes) * shortest_walltime(site, job_time) <= self.node_seconds


def headroom(site: Site, blocks: Sequence[BlockView], spent_node_hours: float) -> Headroom:
    """Returns what the limits leave. Every block counts, at its full length, until it has ended."""
    nodes = max(site.max_nodes - sum(size_of(site, block) for block in blocks), 0)
    node_seconds = math.inf
    if site.max_node_hours is not None:
        booked = sum(size_of(site, block) * (block.walltime or math.inf) for block in blocks)
        node_seconds = max((site.max_node_hours - spent_node_hours) * 3600 - booked, 0.0)
    if site.node_granularity > 1:
        nodes -= nodes % site.node_granularity
    return Headroom(nodes, max(site.max_blocks - len(blocks), 0), node_seconds)
