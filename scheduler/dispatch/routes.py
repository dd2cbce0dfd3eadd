"""Keeps track of what each site's agents offer, and of the work queues that follow from that."""

import math
from collections import defaultdict
from collections.abc import Mapping

from ...config.jobs.fit import eligible
from ...config.site import NEW_AGENT_SECONDS, Site
from ...ledger.leader import Leader
from ...ledger.reader import Reader
from ...model.records import Group, Snapshot
from ...model.resources import Resources
from ...model.shape import parse_shape
from ..planning.demand.limits import is_limited
from .queue_times import times_by_shape
from .work_queues import MOST_SEPARATE, Offer, distinct_offers, shared_queues, smaller_shape, within_limit

_OFFERS_KEPT_SECONDS = 2.0
_SHARING_SECONDS = 10.0  # Shapes go on sharing queues this long after they have become few, which saves new queues.


class Routes:
    def __init__(self, leader: Leader) -> None:
        self._leader, self._reader = leader, Reader(leader.store)
        self._sites: Mapping[str, Site] = {}
        self._eligible: dict[str, list[str]] = {}
        self._times: dict[str, dict[str, float]] = {}  # The keys are sites, and then shapes.
        self._sharing_until: dict[str, float] = {}
        self._agents: dict[str, list[Offer]] = {}
        self._agents_read: tuple[float, object] = (-math.inf, None)
        self._split: dict[tuple[str, str, str], tuple[int, Resources]] = {}

    def queues(self, sites: Mapping[str, Site], snapshot: Snapshot) -> dict[str, dict[str, str]]:
        """Returns, for each shape that has pending jobs, its work queue at each site that can run it."""
        if sites is not self._sites or len(self._eligible) > 10_000:
            self._sites, self._eligible = sites, {}
        by_site: dict[str, list[str]] = defaultdict(list)
        for key in dict.fromkeys(group.shape_key for group in snapshot.groups if group.pending and not group.paused):
            if key not in self._eligible:
                self._eligible[key] = eligible(parse_shape(key), sites.values())
            for name in self._eligible[key]:
                by_site[name].append(key)
        self._times = times_by_shape(sites, snapshot, self._eligible)
        routes: dict[str, dict[str, str]] = defaultdict(dict)
        for name, shapes in by_site.items():
            queues = {shape: shape for shape in shapes}
            if len(shapes) > MOST_SEPARATE:
                self._sharing_until[name] = snapshot.now + _SHARING_SECONDS
            if snapshot.now < self._sharing_until.get(name, 0):
                site, offers, listed = sites[name], self._offers(name, snapshot), snapshot.sites[name].queues
                shared = shared_queues(site, shapes, offers, listed, self._times[name])
                queues = within_limit(site, shared, offers, listed)
            for shape, queue in queues.items():
                routes[shape][name] = queue
        return routes

    def queue_times(self, routes: Mapping[str, Mapping[str, str]]) -> dict[tuple[str, str], float | None]:
        """Returns the time that agents must have left for each site's queues. None leaves that to the queue's shape."""
        times: dict[tuple[str, str], float | None] = {}
        for shape, queues in routes.items():
            for name, queue in queues.items():
                seconds = max(times.get((name, queue)) or 0.0, self._times[name].get(shape, 0.0))
                times[name, queue] = seconds or None
        return times

    def unfit(self, snapshot: Snapshot, routes: Mapping[str, Mapping[str, str]]) -> set[tuple[str, str]]:
        """Returns each site and queue of jobs with a shared limit, from which no agent could take one."""
        keys = {
            key for group in snapshot.groups if is_limited(group) for key in routes.get(group.shape_key, {}).items()
        }
        offers = {name: self._offers(name, snapshot) for name in {name for name, _ in keys}}
        times = self.queue_times(routes) if keys else {}
        return {
            (name, queue)
            for name, queue in keys
            if not any(offer.fits(parse_shape(queue), self._sites[name], times[name, queue]) for offer in offers[name])
        }

    def undo_rounding(self, snapshot: Snapshot, routes: Mapping[str, Mapping[str, str]]) -> bool:
        """Gives jobs a smaller shape if they fit an agent and their rounded shape fits none. Returns whether it did."""
        changed, before, self._split = False, self._split, {}
        for group in snapshot.groups:
            for name, queue in routes.get(group.shape_key, {}).items() if group.pending and not group.paused else ():
                if self._may_be_rounded_out(self._sites[name], group, snapshot):
                    key, seen = (name, group.batch, group.key), (group.pending, snapshot.sites[name].offered)
                    if before.get(key) == seen:
                        self._split[key] = seen
                    elif (examined := self._make_smaller(self._sites[name], queue, group, snapshot)) is not None:
                        changed = True
                        # Some of the jobs may still be in a queue that they shared before the agent came.
                        if examined >= group.pending:
                            self._split[key] = seen
        return changed

    def _may_be_rounded_out(self, site: Site, group: Group, snapshot: Snapshot) -> bool:
        capacity, shape = snapshot.sites[site.name], group.shape
        if 0 < capacity.node_memory < shape.resources.memory:
            return True
        if site.traits.submits_blocks or not (shape.time and capacity.agents):
            return False
        return not any(offer.fits(shape, site) for offer in self._offers(site.name, snapshot))

    def _make_smaller(self, site: Site, queue: str, group: Group, snapshot: Snapshot) -> int | None:
        """Returns how many jobs it has looked at, or None if no smaller shape would help."""
        last_node = site.node._replace(memory=snapshot.sites[site.name].node_memory)
        offers = self._offers(site.name, snapshot) or [Offer(last_node, math.inf)]
        if not (smaller := smaller_shape(site, group.shape, offers)):
            return None
        # Other shapes may share the queue, so the group's jobs need not be its newest.
        if site.name in group.queued and (backlog := snapshot.sites[site.name].queues.get(queue)):
            self._leader.recall(site.name, queue, backlog.jobs, group.batch)
        return self._leader.split(group.batch, group.key, str(smaller))

    def _offers(self, site: str, snapshot: Snapshot) -> list[Offer]:
        capacities = [(capacity.agents, capacity.offered) for capacity in snapshot.sites.values()]
        if snapshot.now - self._agents_read[0] > _OFFERS_KEPT_SECONDS or capacities != self._agents_read[1]:
            by_site = defaultdict(list)
            for agent in self._reader.agents().values():
                if "offering" in agent:
                    by_site[agent["site"]].append(Offer(Resources.read(agent), self._time_left(agent, snapshot.now)))
            self._agents = {name: distinct_offers(offers) for name, offers in by_site.items()}
            self._agents_read = snapshot.now, capacities
        return self._agents.get(site, [])

    def _time_left(self, agent: Mapping[str, str], now: float) -> float:
        left, age = float(agent.get("ends", "inf")) - now, now - float(agent["started"])
        site = self._sites.get(agent["site"])
        # Only a new agent's offer depends on its block, so the others' blocks need not be read.
        if not (site and site.traits.submits_blocks and age < NEW_AGENT_SECONDS):
            return left
        block = self._reader.block(agent["block"])
        return site.agent_offer(block.seconds("walltime") if block else None, left, age)
