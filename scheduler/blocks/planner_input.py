"""The ledger's state in the planner's terms. The scheduler and `why` both plan from it."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...config.site import Site
from ...ledger.reader import Reader
from ...model.records import BlockRecord, Snapshot
from ..planning.breaker import Breaker
from ..planning.demand.shares import share_demand
from ..planning.model import BlockView, Demand, Plan, SiteStatus
from ..planning.planner import plan_blocks

# Changing one of these leaves the blocks that exist as they are.
_PLANNING_KEYS = (
    *("max_nodes", "max_block_nodes", "node_granularity", "max_blocks", "spread", "overallocation", "min_work"),
    *("max_jobs", "max_node_hours", "idle_timeout", "replicate_after", "poll_interval", "command_timeout"),
)
_JOINING_SECONDS = 120.0


@dataclass(frozen=True)
class PlannerInput:
    sites: Mapping[str, Site]
    snapshot: Snapshot
    blocks: Mapping[str, list[BlockRecord]]
    records: Mapping[str, Mapping[str, str]]

    @classmethod
    def take(cls, reader: Reader, sites: Mapping[str, Site]) -> "PlannerInput":
        blocks = {name: reader.live_blocks(name) for name in sites}
        return cls(sites, reader.snapshot(sites), blocks, {name: reader.site(name) for name in sites})

    def breaker(self, name: str) -> Breaker:
        """A change of the site's settings is a fresh start."""
        record = self.records[name]
        if record.get("failed_with") != digest(self.sites[name]):
            return Breaker()
        return Breaker(int(record.get("failures", 0)), float(record.get("retry_at", 0)), record.get("failure", ""))

    def sized(self, name: str) -> Site:
        """Where the settings state no memory, the last agent's tells how many jobs a node holds."""
        site, seen = self.sites[name], self.snapshot.sites[name].node_memory
        return site if site.memory_per_node or not seen or site.lrm == "manual" else replace(site, memory_per_node=seen)

    def demand(self, name: str) -> list[Demand]:
        groups, now = self.snapshot.groups, self.snapshot.now
        pending = [
            Demand(group.shape, group.ready + sum(group.queued.values()), 0, group.run_time, group.waiting)
            for group in groups
            if not group.paused
        ]
        site_status = {one: self._site_status(one) for one in self.sites}
        share = share_demand([self.sized(one) for one in self.sites], site_status, pending, now)[name]
        return share + [Demand(g.shape, 0, g.running[name], g.run_time) for g in groups if name in g.running]

    def plan(self, name: str) -> Plan:
        now = self.snapshot.now
        return plan_blocks(
            self.sized(name),
            self.demand(name),
            self._views(name, (block for block in self.blocks[name] if "manual" not in block.fields)),
            now,
            spent_node_hours=self._spent(name),
            allowance=self.breaker(name).allowance(now),
        )

    def _views(self, name: str, blocks: Iterable[BlockRecord]) -> list[BlockView]:
        site = self.sites[name]
        settings = digest(site, of_blocks=True)
        return [_view(block, site, settings, self.snapshot.now) for block in blocks]

    def _spent(self, name: str) -> float:
        return float(self.records[name].get("node_seconds", 0)) / 3600

    def _site_status(self, name: str) -> SiteStatus:
        site = self.sites[name]
        views = self._views(name, self.blocks[name])
        queued = [block for block in views if block.state == "queued"]
        return SiteStatus(
            broken=self.breaker(name).is_open or "trouble" in self.records[name],
            running_nodes=sum(block.nodes - block.lost_nodes for block in views if block.state == "running"),
            queued_nodes=sum(block.nodes for block in queued),
            queued_since=min((block.submitted for block in queued), default=None),
            busy_cores=sum(block.busy_cores for block in views),
            running_cores=self.snapshot.sites[name].cores if site.lrm == "manual" else None,
            spent_node_hours=self._spent(name),
        )


def digest(site: Site, *, of_blocks: bool = False) -> str:
    fields = {key: value for key, value in site.to_json().items() if not (of_blocks and key in _PLANNING_KEYS)}
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:12]


def _view(block: BlockRecord, site: Site, settings: str, now: float) -> BlockView:
    state: Any = "queued" if block.state == "submitting" else block.state
    if block.count("joined") and not block.count("agents"):
        state = "ending"  # how it ended is for the batch system to say, and not for the planner
    started = None if state == "queued" else block.seconds("started")
    agents = 1 if site.lrm == "local" else block.nodes
    expected = agents if started and now - started > _JOINING_SECONDS else min(block.count("joined"), agents)
    lost = max(expected - block.count("agents"), 0) + block.count("aside")
    return BlockView(
        block.id,
        block.nodes,
        block.seconds("walltime"),
        state,
        block.seconds("submitted") or now,
        started,
        block.count("busy_cores"),
        block.seconds("idle_since"),
        min(lost * block.nodes // max(agents, 1), block.nodes),
        "resplit" in block.fields,
        block.seconds("surplus_since"),
        block.fields.get("settings") != settings,
    )
