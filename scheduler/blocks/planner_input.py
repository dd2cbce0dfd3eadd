"""Converts the ledger's state into the planner's input. The scheduler and `why` both use it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from ...config.digests import block_digest, site_digest
from ...config.jobs.fit import eligible
from ...config.jobs.safe_time import longest_time
from ...config.queue_limits import LearnedLimits, QueueLimits, learned_limits
from ...config.site import HERE, Site
from ...ledger.reader import Reader
from ...model.records import BlockRecord, SiteRecord, Snapshot
from ...model.states import BlockState
from ..planning.breaker import Breaker
from ..planning.demand.limits import allowed_demand, by_stage, demand_of
from ..planning.demand.shares import share_demand
from ..planning.model import Basis, BlockView, Conditions, Demand, Plan, SiteStatus
from ..planning.planner import plan_blocks
from ..planning.reasons import Planned
from ..planning.supply import size_of

ASK_FOR_LESS = "ask for less with `pilotq change`"
_JOINING_SECONDS = 120.0
_ANSWER_SECONDS, _UNANSWERED_SECONDS = 86400.0, 600.0


@dataclass(frozen=True)
class PlannerInput:
    sites: Mapping[str, Site]
    snapshot: Snapshot
    blocks: Mapping[str, list[BlockRecord]]
    records: Mapping[str, SiteRecord]
    idle_nodes: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # The keys are blocks, and then agents.
    attached: bool = False
    hosts: Mapping[str, list[str]] = field(default_factory=dict)  # The keys are blocks. Only `avoid` needs this.

    @classmethod
    def take(cls, reader: Reader, sites: Mapping[str, Site], snapshot: Snapshot | None = None) -> "PlannerInput":
        blocks = {name: reader.live_blocks(name) for name in sites}
        records = {name: reader.site(name) for name in sites}
        snapshot = snapshot or reader.snapshot(sites)
        idle_nodes = {
            block.id: reader.idle_nodes(block.id)
            for name, site in sites.items()
            for block in blocks[name]
            if _may_have_idle_nodes(site, block, snapshot.now)
        }
        has_blocks_in_queues = any(blocks[name] for name, site in sites.items() if site.traits.has_queue)
        hosts: dict[str, list[str]] = {}
        for agent in reader.agents().values() if any(group.shape.avoid for group in snapshot.groups) else ():
            hosts.setdefault(agent["block"], []).append(agent["host"])
        is_attached = has_blocks_in_queues and reader.has_attached_client()
        return cls(sites, snapshot, blocks, records, idle_nodes, is_attached, hosts)

    @classmethod
    def of_project(cls, reader: Reader, sites: Mapping[str, Site], site: Site) -> "PlannerInput":
        """Leaves out the other projects, which have no bearing on this site."""
        if site.name == HERE:
            return cls.take(reader, sites)
        own = {name: one for name, one in sites.items() if one.project_number == site.project_number}
        snapshot = reader.snapshot(own)
        groups = [group for group in snapshot.groups if group.shape.project == site.project_number]
        return cls.take(reader, own, replace(snapshot, groups=groups))

    def knows_sharing(self, name: str) -> bool:
        """Says whether the settings, or a recent answer of the batch system, say if jobs share nodes."""
        site, record = self.sites[name], self.records[name].fields
        if site.shared_nodes is not None or not site.traits.grants_parts:
            return True
        return record.get("shared_with") == site_digest(site) and self.snapshot.now < float(record["shared_until"])

    def breaker(self, name: str) -> Breaker:
        """Returns the site's circuit breaker, which is reset when the site's settings change."""
        record = self.records[name].fields
        if record.get("failed_with") != site_digest(self.sites[name]):
            return Breaker()
        failures, retry_at = int(record.get("failures", 0)), float(record.get("retry_at", 0))
        return Breaker(failures, retry_at, record.get("failure", ""), "agents_failed" in record)

    def learned(self, name: str) -> LearnedLimits:
        return learned_limits(self.sites[name], self.records[name])

    def limits(self, name: str) -> QueueLimits:
        return self.learned(name).at(self.snapshot.now)

    def barred(self, name: str) -> str | None:
        """Says why, if the site's settings allow jobs that wait, and the batch system's limits allow none of them."""
        if not (limits := self.limits(name)).known:
            return None
        waiting = [group.shape for group in self.snapshot.groups if (group.ready or group.queued) and not group.paused]
        shapes = [shape for shape in waiting if name in eligible(shape, self.sites.values())]
        objections = [limits.objection(shape, self.sites[name]) for shape in shapes]
        if not objections or not all(objections):
            return None
        return f"no block can hold a job that waits: {objections[0]}. Choose another queue, or {ASK_FOR_LESS}"

    def sized(self, name: str) -> Site:
        """Returns the site, with what the batch system and its last agent have shown where the settings say nothing."""
        site, record, seen = self.sites[name], self.records[name].fields, self.snapshot.sites[name].node_memory
        if site.shared_nodes is None and record.get("shared_with") == site_digest(site):
            site = site.sharing("shared" in record)
        if site.shared_nodes and self.snapshot.now < float(record.get("whole_nodes_until", 0)):
            site = replace(site, shared_nodes=False)
        site = self.limits(name).applied_to(site)
        return (
            site
            if site.memory_per_node or not seen or not site.traits.submits_blocks
            else replace(site, memory_per_node=seen)
        )

    def longest_time(self, name: str) -> float:
        return longest_time(self.sized(name), self._spent(name))

    def demand(self, name: str) -> list[Demand]:
        groups, now = self.snapshot.groups, self.snapshot.now
        pending = allowed_demand(groups, self.sites[name].pools, self.sites.values())
        site_status = {one: self._site_status(one) for one in self.sites}
        share = share_demand([self.sized(one) for one in self.sites], site_status, pending, now)[name]
        return share + [demand_of(group, group.running[name]) for group in by_stage(groups) if name in group.running]

    def conditions(self, name: str) -> Conditions:
        waits = tuple(map(float, self.records[name].fields.get("waits", "").split()))
        return Conditions(waits, self.attached, self._spent(name), self.breaker(name).allowance(self.snapshot.now))

    def plan(self, name: str) -> Plan:
        now, limits = self.snapshot.now, self.limits(name)
        plan = plan_blocks(
            self.sized(name),
            self.demand(name),
            self.views(name, (block for block in self.blocks[name] if not block.is_manual)),
            now,
            self.conditions(name),
        )
        if limits.blocks == 0 or self.barred(name):
            return replace(plan, submit=[], reasons=[Planned.LIMITED(limits=str(limits))])
        return replace(plan, reasons=[Planned.LIMITED(limits=str(limits)), *plan.reasons]) if limits.known else plan

    def views(self, name: str, blocks: Iterable[BlockRecord]) -> list[BlockView]:
        site = self.sites[name]
        settings = block_digest(site)
        views = (_view(block, site, settings, self.snapshot.now, self.idle_nodes.get(block.id, {})) for block in blocks)
        return [replace(view, hosts=tuple(self.hosts[view.id])) if view.id in self.hosts else view for view in views]

    def avoided(self, name: str, earlier: Iterable[str]) -> list[str]:
        """Returns the nodes that jobs avoid, of those that the site is known to have. `earlier` is the last answer."""
        seen = {*earlier, *(host for block in self.blocks[name] for host in self.hosts.get(block.id, ()))}
        return sorted(host for host in seen if any(group.shape.avoids(host) for group in self.snapshot.groups))

    def _spent(self, name: str) -> float:
        return float(self.records[name].fields.get("node_seconds", 0)) / 3600

    def _site_status(self, name: str) -> SiteStatus:
        site = self.sites[name]
        views = self.views(name, self.blocks[name])
        queued = [block for block in views if block.state == BlockState.QUEUED]
        return SiteStatus(
            broken=self.breaker(name).is_open or self.records[name].is_unreachable,
            running_nodes=sum(
                size_of(site, block) - block.lost_nodes * site.share_of(block.part)
                for block in views
                if block.state == BlockState.RUNNING
            ),
            queued_nodes=sum(size_of(site, block) for block in queued),
            queued_since=min((block.submitted for block in queued), default=None),
            busy_cores=sum(block.busy_cores for block in views),
            running_cores=self.snapshot.sites[name].offered.cores if not site.traits.submits_blocks else None,
            spent_node_hours=self._spent(name),
        )


def sharing_fields(site: Site, shared: bool | None, now: float) -> dict[str, str | None]:
    """Returns the site's record of the batch system's answer. If it gave none, it is soon asked again."""
    until = now + (_UNANSWERED_SECONDS if shared is None else _ANSWER_SECONDS)
    return {"shared": "1" if shared else None, "shared_with": site_digest(site), "shared_until": f"{until:.0f}"}


def _may_have_idle_nodes(site: Site, block: BlockRecord, now: float) -> bool:
    can_shrink = (
        site.traits.takes_nodes_back and not block.is_manual and now >= (block.seconds("keeps_nodes_until") or 0)
    )
    return (
        can_shrink
        and block.count("agents") > 1
        and block.count("busy_cores") <= (block.nodes - 1) * block.count("cores_per_node")
    )


def _view(block: BlockRecord, site: Site, settings: str, now: float, idle: Mapping[str, float]) -> BlockView:
    state = BlockState.QUEUED if block.state == BlockState.SUBMITTING else block.state
    if block.count("joined") and not block.count("agents"):
        state = BlockState.ENDING  # Its agents are gone, but only the batch system can say how it ended.
    started = None if state == BlockState.QUEUED else block.seconds("started")
    agents = 1 if site.traits.one_machine else block.nodes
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
        block.part,
        "fewest_nodes" in block.fields,
        tuple(idle.items()),
        block.seconds("joined_at"),
        Basis(block.fields["basis"]) if "basis" in block.fields else None,
        "renumbered" in block.fields,
    )
