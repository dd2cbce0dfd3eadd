"""Decides which ready jobs go to which site's queues, and which queued jobs are recalled. It does no I/O."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ...config.jobs.fit import eligible
from ...config.site import Site
from ...ledger.leader import Assignment
from ...model.records import Capacity, Group, Snapshot
from ...model.resources import Resources
from ...model.shape import Shape, parse_shape
from .fair_share import Competitor, queue_targets, split_evenly

QueueKey = tuple[str, str]  # The key is a site's name and a shape.

_WINDOW = 128
_MOST_PER_CALL = 1024
_SHORT_JOB, _BUNDLE_SECONDS, _LARGEST_BUNDLE = 0.25, 0.1, 128


class Recall(NamedTuple):
    site: str
    queue: str
    jobs: int
    batch: str | None = None  # If this is given, only that batch's jobs are recalled.


class Dispatcher:
    """Works out one round's assignments and recalls.

    `stalled` queues have not moved for a while, `staging` sites are being sent inputs, and `turn` rotates ties.
    """

    def __init__(
        self,
        sites: Mapping[str, Site],
        snapshot: Snapshot,
        stalled: Collection[QueueKey] = (),
        staging: Collection[str] = (),
        turn: int = 0,
    ) -> None:
        self._sites, self._capacity = sites, snapshot.sites
        self._stalled, self._staging, self._turn = stalled, staging, turn
        self._budget = _MOST_PER_CALL
        self._placed: Counter[str] = Counter()
        self._used = dict.fromkeys(self._capacity, Resources())
        self.assignments: list[Assignment] = []
        self.recalls: list[Recall] = []
        queues: dict[str, list[Group]] = defaultdict(list)
        for group in snapshot.groups:
            queues[group.shape_key].append(group)
            for name, count in group.running.items():
                self._use(name, group.shape, count)
            self._placed.update(group.running)
            self._placed.update(group.queued)
        choices = {queue: eligible(parse_shape(queue), sites.values()) for queue in queues}
        for queue in sorted(queues, key=lambda queue: _precedence(parse_shape(queue), choices[queue])):
            self._dispatch_shape(queue, queues[queue], choices[queue])

    def _dispatch_shape(self, queue: str, groups: list[Group], names: list[str]) -> None:
        shape = parse_shape(queue)
        queued = Counter[str]()
        for group in groups:
            queued.update(group.queued)
        backlog = {name: self._backlog(name, queue) for name in {*names, *queued}}
        groups = [group for group in groups if not group.paused and (group.ready or group.queued)]
        pending = sum(group.ready for group in groups) + sum(backlog.values())
        ready = {group.batch: group.ready for group in groups if group.ready}
        run_times = {group.batch: group.run_time or math.inf for group in groups}
        quickest = min(run_times.values(), default=math.inf)
        if len(names) > 1:
            names = [name for name in names if self._capacity[name].agents]
            wanted = self._across_sites(queue, names, backlog, sum(ready.values()), quickest)
        elif names and len(groups) > 1 and not shape.staged:  # Inputs must be sent well ahead.
            ready = self._shared(names[0], queue, groups)
            wanted = {names[0]: min(sum(ready.values()), self._allowed(names[0]))}
        else:
            wanted = {name: self._window(name, shape, backlog[name], sum(ready.values()), quickest) for name in names}
        self.recalls += (Recall(name, queue, jobs) for name, jobs in backlog.items() if jobs and name not in names)
        for name, count in wanted.items():
            for batch, jobs in split_evenly(min(count, self._budget), ready, self._turn).items():
                bundle = self._bundle(name, shape, run_times[batch], pending)
                self.assignments.append(Assignment(batch, queue, name, jobs, bundle))
                ready[batch] -= jobs
                backlog[name] += jobs
                self._placed[name] += jobs
                self._budget -= jobs
            self._use(name, shape, min(backlog[name], self._free(name, queue)))

    def _shared(self, name: str, queue: str, groups: list[Group]) -> dict[str, int]:
        """Returns how many jobs each competing batch may publish, and recalls those that it has too many."""
        queued = {group.batch: group.queued.get(name, 0) for group in groups}
        batches = {
            group.batch: Competitor(
                group.running.get(name, 0), group.ready + queued[group.batch], group.run_time or math.inf
            )
            for group in groups
        }
        targets = queue_targets(batches, self._slots(name, parse_shape(queue), free=True))
        for batch, target in targets.items():
            # A recall leaves dead messages behind, so a small excess is left to run.
            if queued[batch] > 2 * target + 2:
                self.recalls.append(Recall(name, queue, queued[batch] - target, batch))
        return {batch: max(target - queued[batch], 0) for batch, target in targets.items()}

    def _window(self, name: str, shape: Shape, backlog: int, ready: int, run_time: float) -> int:
        """Returns how many jobs to publish ahead to their only site. It refills in large steps, which cost less."""
        slots = self._slots(name, shape)
        window = _WINDOW + 2 * slots + min(math.ceil(slots / run_time), 2048 + 4 * slots)
        missing = window - backlog
        return min(missing, self._allowed(name)) if missing >= min(ready, window // 4) else 0

    def _across_sites(
        self, queue: str, names: list[str], backlog: dict[str, int], ready: int, run_time: float
    ) -> dict[str, int]:
        """Returns how many jobs each site gets. Free slots are filled first, and then each site gets a few spare jobs.

        The spare jobs save agents from waiting, and let them reserve room for a job that doesn't fit yet.
        """
        shape = parse_shape(queue)
        free = {name: self._free(name, queue) for name in names}
        empty = {name: min(max(free[name] - backlog[name], 0), self._allowed(name)) for name in names}
        wanted = Counter(split_evenly(ready, empty, self._turn))
        spare = {}
        for name in names:
            slots = self._slots(name, shape)
            target = free[name] + 1 + min(int(slots * 0.5 / run_time), 1024) if slots else 0
            spare[name] = max(min(target - backlog[name], self._allowed(name)) - wanted[name], 0)
        wanted.update(split_evenly(ready - wanted.total(), spare, self._turn))
        movable = (name for name in names if not (shape.staged and name in self._staging))
        excess = {name: max(backlog[name] - free[name], 0) for name in movable}
        idle = max(sum(empty.values()) - ready, 0)
        self.recalls += (Recall(name, queue, jobs) for name, jobs in split_evenly(idle, excess, self._turn).items())
        return {name: wanted[name] for name in names}

    def _bundle(self, name: str, shape: Shape, run_time: float, pending: int) -> int:
        agents = self._capacity[name].agents
        if run_time >= _SHORT_JOB or shape.staged or shape.whole_nodes or not agents:
            return 1
        slots = self._slots(name, shape) / agents
        all_agents = sum(capacity.agents for capacity in self._capacity.values())
        return max(min(int(_BUNDLE_SECONDS * slots / run_time), pending // (4 * all_agents), _LARGEST_BUNDLE), 1)

    def _backlog(self, name: str, queue: str) -> int:
        return self._capacity.get(name, Capacity()).queues.get(queue, (0, 0))[0]

    def _allowed(self, name: str) -> int:
        most = self._sites[name].max_jobs
        return _MOST_PER_CALL if most is None else max(most - self._placed[name], 0)

    def _free(self, name: str, queue: str) -> int:
        """Returns the free slots. A stalled queue has none, as totals hide a lack of time or of room on one node."""
        return 0 if (name, queue) in self._stalled else self._slots(name, parse_shape(queue), free=True)

    def _slots(self, name: str, shape: Shape, *, free: bool = False) -> int:
        capacity = self._capacity[name]
        offered = capacity.offered.minus(self._used[name]) if free else capacity.offered
        return capacity.taken_by(shape).count_in(offered)

    def _use(self, name: str, shape: Shape, count: int) -> None:
        if name in self._used:
            self._used[name] = self._used[name].plus(self._capacity[name].taken_by(shape).times(count))


def _precedence(shape: Shape, sites: list[str]) -> tuple[int, ...]:
    return -shape.priority, len(sites), -shape.nodes, -shape.resources.gpus, -shape.cores
