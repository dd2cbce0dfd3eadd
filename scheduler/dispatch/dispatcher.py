"""Decides which ready jobs go to which site's queues, and which queued jobs are recalled. It does no I/O."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ...config.site import Site
from ...ledger.leader import Assignment
from ...model.records import Group, Snapshot
from ...model.resources import Resources
from ...model.shape import Shape, parse_shape
from ..planning.demand.limits import SharedLimits, is_limited
from .fair_share import Competitor, queue_targets, split_evenly

QueueKey = tuple[str, str]  # The key is a site's name and the name of a work queue.
Route = tuple[QueueKey, ...]  # These are all the queues that some jobs could go to.

_WINDOW = 128
_MOST_PER_CALL = 1024
_CHAIN_SECONDS = 0.3
_BUNDLE_SECONDS, _LARGEST_BUNDLE = 0.2, 128


class Recall(NamedTuple):
    site: str
    queue: str
    jobs: int
    batch: str | None = None  # If this is given, only that batch's jobs are recalled.


class QueueStates(NamedTuple):
    stalled: Collection[QueueKey] = ()  # These have not moved for a while.
    blocked: Collection[QueueKey] = ()  # These have not moved although their site had free cores.
    staging: Collection[str] = ()  # These sites are being sent inputs.
    unfit: Collection[QueueKey] = ()  # No agent could take a job from these. Only those of limited jobs are listed.


def longest_chain_first(group: Group) -> int:
    """Orders a batch's groups by the chain of jobs that waits for them."""
    return -group.height


def stocked_seconds(groups: Collection[Group]) -> float:
    """Returns how long the queued jobs keep the agents busy with no help from the scheduler."""
    if any(group.waiting or is_limited(group) for group in groups):
        return 0
    stocks = (
        sum(group.queued.values()) * (group.run_time or 0) / max(sum(group.running.values()), 1)
        for group in groups
        if group.ready and not group.paused
    )
    return min(stocks, default=0)


class Dispatcher:
    """Works out one round's assignments and recalls.

    `queues` gives each shape's work queue at each site that can run it, and `turn` rotates ties.
    """

    def __init__(
        self,
        sites: Mapping[str, Site],
        snapshot: Snapshot,
        queues: Mapping[str, Mapping[str, str]],
        states: QueueStates | None = None,
        turn: int = 0,
    ) -> None:
        self._sites, self._capacity, self._states, self._turn = sites, snapshot.sites, states or QueueStates(), turn
        self._budget, self._queues = _MOST_PER_CALL, queues
        self._placed = Counter[str]()
        self._tallest_waiting = Counter[str]()  # This is the longest chain behind any waiting job, by batch.
        self._used = dict.fromkeys(self._capacity, Resources())
        self._cores: dict[str, Counter[str]] = defaultdict(Counter)  # These are each batch's busy cores, by site.
        self._backlog = Counter(
            {(name, queue): one.jobs for name, site in snapshot.sites.items() for queue, one in site.queues.items()}
        )
        pools = next((site.pools for site in sites.values()), {})
        self._limits = SharedLimits(snapshot.groups, pools, sites.values())
        for (batch, shape_key), runs in snapshot.stopping.items():
            self._limits.take(Group(batch, shape_key), runs)
        self.assignments: list[Assignment] = []
        self.recalls: list[Recall] = []
        routes: dict[Route, list[Group]] = defaultdict(list)
        for group in snapshot.groups:
            self._count(group)
            if group.pending and not group.paused:
                routes[self._route(group, queues.get(group.shape_key, {}))].append(group)
        routes.pop((), None)
        self.in_use = {key for route in routes for key in route}
        self.recalls += (*self._misplaced(routes), *self._over_limits(routes))
        self._targets = self._fair_targets(routes)
        for route in sorted(routes, key=lambda route: self._precedence(route, routes[route])):
            self._dispatch(route, routes[route])

    def _count(self, group: Group) -> None:
        if group.waiting:
            self._tallest_waiting[group.batch] = max(self._tallest_waiting[group.batch], group.height)
        for name, count in group.running.items():
            if name in self._capacity:
                self._use(name, group.shape, count)
                self._cores[name][group.batch] += count * self._capacity[name].taken_by(group.shape).cores
            self._placed[name] += count
        for name, count in group.queued.items():
            self._placed[name] += count
            self._limits.take(group, count)

    def _route(self, group: Group, queues: Mapping[str, str]) -> Route:
        """Jobs wait in a queue for an agent to come only if they have no choice, and hold no part of a limit."""
        if is_limited(group):
            return tuple(key for key in queues.items() if key not in self._states.unfit)
        return tuple((name, queue) for name, queue in queues.items() if len(queues) == 1 or self._capacity[name].agents)

    def _misplaced(self, routes: Mapping[Route, list[Group]]) -> Iterator[Recall]:
        """Empties each queue that holds jobs which are paused, or which now belong in another queue."""
        belonging = Counter[QueueKey]()
        for route, groups in routes.items():
            for key in route:
                belonging[key] += sum(group.queued.get(key[0], 0) for group in groups)
        return (Recall(*key, jobs) for key, jobs in self._backlog.items() if jobs > belonging[key])

    def _over_limits(self, routes: Mapping[Route, list[Group]]) -> Iterator[Recall]:
        """Recalls the jobs over a limit that has been lowered."""
        for route, groups in routes.items():
            for group, key in itertools.product(filter(is_limited, groups), route):
                if jobs := min(self._limits.excess(group), group.queued.get(key[0], 0)):
                    self._limits.take(group, -jobs)
                    yield Recall(*key, jobs, group.batch)

    def _fair_targets(self, routes: Mapping[Route, list[Group]]) -> dict[tuple[str, str, str], int]:
        """Returns how many jobs each competing batch should have queued, by site, batch and queue."""
        levels: dict[tuple[str, int], dict[tuple[str, str], list[Group]]] = defaultdict(lambda: defaultdict(list))
        for route, groups in routes.items():
            for name, queue in route:
                for group in groups:
                    if group.ready or name in group.queued:
                        levels[name, group.shape.priority][group.batch, queue].append(group)
        targets = {}
        for (name, _), level in levels.items():
            if len({batch for batch, _ in level}) > 1:
                sizes = {queue: self._size(name, queue) for queue in {queue for _, queue in level}}
                competitors = [
                    self._competitor(name, queue, groups, *sizes[queue]) for (_, queue), groups in level.items()
                ]
                competitors.sort(key=lambda one: -one.cores)
                for (batch, queue), target in queue_targets(competitors, self._cores[name]).items():
                    queued = sum(group.queued.get(name, 0) for group in level[batch, queue])
                    targets[name, batch, queue] = max(target - queued, 0)
                    # A recall leaves dead messages behind, so a small excess is left to run.
                    if queued > 2 * target + 2:
                        self.recalls.append(Recall(name, queue, queued - target, batch))
        return targets

    def _size(self, name: str, queue: str) -> tuple[int, int, int]:
        shape = parse_shape(queue)
        return self._capacity[name].taken_by(shape).cores, self._slots(name, shape), self._slots(name, shape, free=True)

    def _competitor(self, name: str, queue: str, groups: list[Group], cores: int, slots: int, free: int) -> Competitor:
        pending = sum(int(min(group.ready, self._limits.room(group))) + group.queued.get(name, 0) for group in groups)
        first, states = groups[0], self._states
        waits = ((name, queue) in states.stalled, (name, queue) in states.blocked)
        run_time = first.run_time or math.inf
        return Competitor(first.batch, queue, cores, pending, slots, free, run_time, *waits, first.shape.staged)

    def _precedence(self, route: Route, groups: list[Group]) -> tuple[float, ...]:
        shape = parse_shape(route[0][1])
        # Of the jobs that need a pool, those go first whose batch has the fewest running.
        turn = min(sum(cores[group.batch] for cores in self._cores.values()) for group in groups) if shape.pools else 0
        return -shape.priority, turn, len(route), -shape.nodes, -shape.resources.gpus, -shape.cores

    def _dispatch(self, route: Route, groups: list[Group]) -> None:
        by_batch: dict[str, list[Group]] = defaultdict(list)
        ready = {(group.batch, group.key): int(min(group.ready, self._limits.room(group))) for group in groups}
        for group in sorted(groups, key=longest_chain_first):
            by_batch[group.batch].append(group)
        total, quickest = sum(ready.values()), min(group.run_time or math.inf for group in groups)
        pending = total + sum(self._backlog[key] for key in route)
        # A site that has no agent yet is not on the route, but must find jobs left when it has one.
        if len(self._queues[groups[0].shape_key]) > 1 or groups[0].shape.pools:
            wanted = self._across_sites(route, total, quickest)
        else:
            wanted = {key: self._window(key, total, quickest, groups) for key in route}
        for (name, queue), count in wanted.items():
            shape = parse_shape(queue)
            room = {
                batch: min(sum(ready[batch, one.key] for one in own), self._targets.get((name, batch, queue), total))
                for batch, own in by_batch.items()
            }
            for batch, jobs in split_evenly(min(count, self._budget), room, self._turn).items():
                bundle = self._bundle(name, shape, by_batch[batch][0].run_time or math.inf, pending)
                for group in by_batch[batch]:
                    if taken := self._limits.grant(group, min(jobs, ready[batch, group.key])):
                        self.assignments.append(
                            Assignment(batch, group.shape_key, name, taken, bundle, queue, group.height)
                        )
                        ready[batch, group.key] -= taken
                        self._backlog[name, queue] += taken
                        self._placed[name] += taken
                        self._budget, jobs = self._budget - taken, jobs - taken
            self._use(name, shape, min(self._backlog[name, queue], self._free((name, queue))))
        for group in groups:
            if group.shape.pools and not group.placed and not ready[group.batch, group.key]:
                self._limits.reserve(group)

    def _window(self, key: QueueKey, ready: int, run_time: float, groups: list[Group]) -> int:
        """Returns how many jobs to publish ahead to their only site. It refills in large steps, which cost less."""
        (name, queue), batch = key, groups[0].batch
        if (name, batch, queue) in self._targets:
            return min(ready, self._allowed(name))
        slots = self._slots(name, parse_shape(queue))
        window = _WINDOW + 2 * slots + min(math.ceil(slots / run_time), 2048 + 4 * slots)
        if any(group.ready and group.height < self._tallest_waiting[group.batch] for group in groups):
            # A job that a longer chain waits for must not queue behind many of these when it is ready.
            free = self._slots(name, parse_shape(queue), free=True)
            return max(
                min(free + 1 + math.ceil(slots * _CHAIN_SECONDS / run_time) - self._backlog[key], self._allowed(name)),
                0,
            )
        missing = window - self._backlog[key]
        return min(missing, self._allowed(name)) if missing >= min(ready, window // 4) else 0

    def _across_sites(self, route: Route, ready: int, run_time: float) -> dict[QueueKey, int]:
        """Returns how many jobs each site gets. Free slots are filled first, and then each site gets a few spare jobs.

        The spare jobs save agents from waiting, and let them reserve room for a job that doesn't fit yet.
        """
        keys, backlog = {key[0]: key for key in route}, {key[0]: self._backlog[key] for key in route}
        free = {name: self._free(key) for name, key in keys.items()}
        empty = {name: min(max(free[name] - backlog[name], 0), self._allowed(name)) for name in keys}
        wanted = Counter(split_evenly(ready, empty, self._turn))
        spare, shape = {}, parse_shape(route[0][1])
        for name, queue in route:
            slots = self._slots(name, parse_shape(queue))
            target = free[name] + 1 + min(int(slots * 0.5 / run_time), 1024) if slots else 0
            spare[name] = max(min(target - backlog[name], self._allowed(name)) - wanted[name], 0)
        wanted.update(split_evenly(ready - wanted.total(), spare, self._turn))
        movable = (name for name in keys if not (shape.staged and name in self._states.staging))
        excess = {name: max(backlog[name] - free[name], 0) for name in movable}
        idle = max(sum(empty.values()) - ready, 0)
        self.recalls += (Recall(*keys[name], jobs) for name, jobs in split_evenly(idle, excess, self._turn).items())
        return {key: wanted[name] for name, key in keys.items()}

    def _bundle(self, name: str, shape: Shape, run_time: float, pending: int) -> int:
        """Returns how many jobs share a message. They are those that one agent gets through in a moment."""
        agents = self._capacity[name].agents
        if shape.staged or shape.whole_nodes or not agents:
            return 1
        slots = self._slots(name, shape) / agents
        all_agents = sum(capacity.agents for capacity in self._capacity.values())
        return max(min(int(_BUNDLE_SECONDS * slots / run_time), pending // (4 * all_agents), _LARGEST_BUNDLE), 1)

    def _allowed(self, name: str) -> int:
        most = self._sites[name].max_jobs
        return _MOST_PER_CALL if most is None else max(most - self._placed[name], 0)

    def _free(self, key: QueueKey) -> int:
        """Returns the free slots. A stalled queue has none, as totals hide a lack of time or of room on one node."""
        return 0 if key in self._states.stalled else self._slots(key[0], parse_shape(key[1]), free=True)

    def _slots(self, name: str, shape: Shape, *, free: bool = False) -> int:
        capacity = self._capacity[name]
        offered = capacity.offered.minus(self._used[name]) if free else capacity.offered
        return capacity.taken_by(shape).count_in(offered)

    def _use(self, name: str, shape: Shape, count: int) -> None:
        self._used[name] = self._used[name].plus(self._capacity[name].taken_by(shape).times(count))
