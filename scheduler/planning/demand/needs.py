"""Expresses the demand for nodes as a few needs, all of which the blocks must meet.

A job fits only a block with enough nodes and enough time left, so a single total is not enough. There is one need
for nodes per job time, and one need for room within a single block per job width. Any real placement of the jobs
meets them all, so the next plan finds that blocks sized for these needs are enough.
"""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ....config.site import Site
from ..model import BlockView
from ..supply import Supply
from .loads import Load, pace
from .packing import nodes_filled

READY_SOON = 300.0


@dataclass(frozen=True)
class Need:
    """A need for `count` places of `cores` cores each, in blocks with `time` left.

    A place of whole nodes has all their cores.
    """

    cores: int
    time: float
    node_cores: int
    notice: float = 0.0  # A block stops counting this many seconds early, so that its replacement starts in time.
    crowding: float = 0.0  # Narrower jobs hold this fraction of a block's busy cores.
    count: int = 0
    narrowest: int = 1  # The narrowest job that could use a new block has this many nodes.

    @property
    def width(self) -> int:
        return math.ceil(self.cores / self.node_cores)

    def in_time(self, supply: Supply) -> bool:
        notice = min(self.notice, (supply.time_at_start - self.time) / 2) if supply.started else 0.0
        return supply.time_left >= self.time + max(notice, 0.0)

    def places(self, nodes: int) -> int:
        return nodes * max(self.node_cores // self.cores, 1) // self.width

    def met_by(self, supply: Supply) -> int:
        if not self.in_time(supply):
            return 0
        free_cores = supply.nodes * self.node_cores - round(supply.block.busy_cores * self.crowding)
        return max(min(self.places(supply.nodes), free_cores // self.cores), 0)

    def missing(self, supplies: Iterable[Supply]) -> int:
        """Returns how many places are missing, which is negative if there is room to spare."""
        return self.count - sum(map(self.met_by, supplies))


class NeedCalculator:
    def __init__(
        self, site: Site, loads: Sequence[Load], supplies: Sequence[Supply], blocks: Sequence[BlockView], now: float
    ) -> None:
        self._site, self._loads, self._now = site, loads, now
        self._started = [supply for supply in supplies if supply.started]
        self._busy_cores = sum(block.busy_cores for block in blocks)
        self._running_cores = sum(load.running * load.cores for load in loads)

    def to_ask_for(self) -> list[Need]:
        """Returns the needs that new blocks are submitted for, widest first."""
        # Blocks are sized to clear the backlog in `min_work`. If it lasts longer, its jobs may be much longer than
        # those that were measured, so the site then grows by one step.
        starts = [supply.block.started or 0.0 for supply in self._started]
        overdue = self._now - max(starts, default=self._now) > self._site.min_work
        return self._needs(self._loads, self._notice(), one_more=overdue)

    def to_keep(self, *, with_waiting: bool) -> list[Need]:
        """Returns the needs that blocks are kept for. They exceed those asked for, so that blocks don't come and go."""
        loads = [self._as_if_ready(load) for load in self._loads] if with_waiting else self._loads
        everything = self._count(Need(self._site.cores_per_node, 0.0, self._site.cores_per_node), loads, True, True)
        return [everything, *self._needs(loads, 0.0, one_more=True)]

    def _needs(self, loads: Sequence[Load], notice: float, *, one_more: bool) -> list[Need]:
        node = self._site.cores_per_node
        pending = [load for load in loads if load.pending]
        narrowest_running = min((load.cores for load in loads if load.running), default=math.inf)
        wide = {(load.cores, load.time) for load in pending if load.cores > min(node, narrowest_running)}
        needs = []
        for cores, time in sorted(wide, reverse=True):
            narrower = sum(load.running * load.cores for load in loads if load.cores < cores)
            need = Need(cores, time, node, notice, narrower / max(self._busy_cores, self._running_cores, 1))
            needs.append(self._count(need, [load for load in loads if load.cores >= cores], one_more, False))
        for time in sorted({load.time for load in pending}, reverse=True):
            needs.append(self._count(Need(node, time, node, notice), loads, one_more, True))
        return sorted(needs, key=lambda need: -need.width)

    def _count(self, need: Need, loads: Sequence[Load], one_more: bool, packed: bool) -> Need:
        def places(jobs: Iterable[tuple[Load, int]]) -> int:
            if packed:
                return nodes_filled(self._site, ((load.shape, count) for load, count in jobs))
            return sum(
                count * (need.places(load.shape.nodes) if load.shape.whole_nodes else load.cores // need.cores)
                for load, count in jobs
            )

        inside = self._share_running_in([supply for supply in self._started if need.in_time(supply)])
        running = [(load, round(load.running * inside)) for load in loads]
        allowed = (self._site.max_jobs or math.inf) - sum(count for _, count in running)
        starting = []
        for load, held in running:
            if load.pending and load.time >= need.time:
                count = int(max(min(load.pending, max(load.paced - held, one_more), allowed), 0))
                starting.append((load, count))
                allowed -= count
        # Running jobs can't be moved, so they never need more places than the started blocks have.
        count = min(places(running + starting), sum(map(need.met_by, self._started)) + places(starting))
        return replace(need, count=count, narrowest=min((load.shape.nodes for load, _ in starting), default=1))

    def _share_running_in(self, supplies: Sequence[Supply]) -> float:
        """Returns the fraction of the running jobs that are in these blocks.

        Busy cores are reported by heartbeat and lag behind, so they are used only to divide the jobs between blocks.
        """
        elsewhere = self._busy_cores - sum(supply.block.busy_cores for supply in supplies)
        offered = sum(supply.nodes for supply in supplies) * self._site.cores_per_node
        return max(min(self._running_cores - elsewhere, offered), 0) / max(self._running_cores, 1)

    def _notice(self) -> float:
        """As long as blocks have waited in the queue, unless the backlog will be gone sooner."""
        nodes = sum(supply.nodes for supply in self._started)
        pending = sum(load.pending * load.nodes for load in self._loads)
        beyond = sum(load.running * load.nodes for load in self._loads) + pending - nodes
        if not nodes or not pending or beyond <= 0:
            return 0.0
        backlog = sum(load.work for load in self._loads) * min(beyond / pending, 1) / nodes
        waits = [(supply.block.started or 0.0) - supply.block.submitted for supply in self._started]
        return min(backlog, max(statistics.median(waits), 0.0) + self._site.poll_interval)

    def _as_if_ready(self, load: Load) -> Load:
        paced = math.ceil(load.waiting * pace(self._site, load.run_time))
        return replace(load, pending=load.pending + load.waiting, paced=load.paced + paced)
