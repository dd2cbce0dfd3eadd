"""Keeps RabbitMQ's queues in step with the ledger."""

import contextlib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from ...config.errors import Unreachable
from ...config.site import Site
from ...ledger.leader import Assignment, Leader, QueuedJob
from ...model.records import Backlog, Snapshot
from ...model.shape import parse_shape
from ...queues.publisher import Publisher
from ..planning.demand.limits import over_budget
from ..staging.stage_in import StagedJobs, StageIn
from .dispatcher import Dispatcher, QueueKey, QueueStates
from .queue_times import without_kept_back
from .routes import Routes
from .work_queues import MOST_QUEUES

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 1.0
_STALL_SECONDS = 0.7
_LEAST_BLOCKED_SECONDS, _MOST_BLOCKED_SECONDS = 3.0, 300.0
_LEAST_OVERTAKEN_SECONDS = 2.5  # An agent may hold a message for a second before it puts it back.
_EMPTY_QUEUE_SECONDS = 60.0


@dataclass
class _QueueProgress:
    oldest_ticket: int
    since: float
    had_room_since: float | None = None  # Every snapshot since this time has shown a free core at the site.
    blocked_until: float = 0.0
    notified: bool = False
    missing_up_to: int = 0  # If the previous sweep found the queue empty, this is the last ticket at that time.
    overtaken: tuple[int, float] | None = None  # A later ticket than the oldest had been claimed by that time.

    def judge(self, now: float, *, could_move: bool) -> None:
        """A blocked queue loses its share of the cores, and so could never move again. It gets more chances.

        They come further and further apart, because each leaves cores idle for a moment.
        """
        if not could_move or now < self.blocked_until:
            self.had_room_since = None
        elif self.had_room_since is None:
            self.had_room_since = now
        elif now - self.had_room_since > _STALL_SECONDS:
            self.blocked_until = now + min(max(now - self.since, _LEAST_BLOCKED_SECONDS), _MOST_BLOCKED_SECONDS)


class QueueSync:
    def __init__(self, leader: Leader) -> None:
        self._leader, self._routes = leader, Routes(leader)
        self._publisher: Publisher | None = None
        self._declared: set[QueueKey] = set()
        self._progress: dict[QueueKey, _QueueProgress] = {}
        self._unlisted: list[QueueKey] = []
        self._in_use: set[QueueKey] = set()
        self._turn = self._sweeps = 0
        self._swept = self._retry_at = 0.0
        self.staged: SimpleQueue[StagedJobs] = SimpleQueue()
        self.trouble: str | None = None

    def step(self, sites: Mapping[str, Site], snapshot: Snapshot, stage_ins: Mapping[str, StageIn]) -> bool:
        """Returns whether anything moved, in which case there may be more to do."""
        now = time.monotonic()
        if not (publisher := self._connected(now)):
            return False
        self._track_progress(snapshot, now)
        snapshot = without_kept_back(snapshot)
        for spent in over_budget(snapshot.groups, sites.values()):
            self._leader.pause_for_budget(*spent)
        routes = self._routes.queues(sites, snapshot)
        if now - self._swept >= _SWEEP_SECONDS:
            self._swept = now
            self._sweep(publisher, snapshot, stage_ins, now)
            if self._replace_overtaken(publisher, sites, snapshot, now) or self._routes.undo_rounding(snapshot, routes):
                return True
        with contextlib.suppress(Empty):
            while staged := self.staged.get_nowait():
                self._publish(publisher, staged.site, staged.queue, staged.jobs, 1)
        staging = [name for name, stage_in in stage_ins.items() if stage_in.busy]
        stalled = [
            key
            for key, progress in self._progress.items()
            if progress.oldest_ticket and now - progress.since > _STALL_SECONDS
        ]
        self._turn += 1
        blocked = [key for key, progress in self._progress.items() if now < progress.blocked_until]
        states = QueueStates(stalled, blocked, staging, self._routes.unfit(snapshot, routes))
        dispatcher = Dispatcher(sites, snapshot, routes, states, self._turn)
        self._in_use = dispatcher.in_use
        recalled = sum(self._leader.recall(*recall) for recall in dispatcher.recalls)
        assignments = self._with_queues(publisher, dispatcher.assignments, snapshot)
        self._tell_times(snapshot, routes, assignments)
        dispatched = self._dispatch(publisher, assignments, stage_ins)
        return bool(recalled) or dispatched >= 1024

    def _tell_times(
        self, snapshot: Snapshot, routes: Mapping[str, Mapping[str, str]], assignments: list[Assignment]
    ) -> None:
        """Tells the agents how much time they must have left for each queue, before it gets more jobs."""
        filling = {(one.site, one.queue or one.shape) for one in assignments}
        for (site, queue), seconds in self._routes.queue_times(routes).items():
            listed = snapshot.sites[site].queues.get(queue)
            if (listed or (site, queue) in filling) and seconds != (listed.time if listed else None):
                self._leader.set_queue_time(site, queue, seconds)

    def _with_queues(self, publisher: Publisher, assignments: list[Assignment], snapshot: Snapshot) -> list[Assignment]:
        """Creates the queues that the assignments need, and returns those assignments that have one."""
        listed = {site: dict(capacity.queues) for site, capacity in snapshot.sites.items()}
        for site, queue in dict.fromkeys((one.site, one.queue or one.shape) for one in assignments):
            if queue in listed[site]:
                continue
            if len(listed[site]) >= MOST_QUEUES:
                unused = (
                    other for other, one in listed[site].items() if not one.jobs and (site, other) not in self._in_use
                )
                if not (other := next(unused, None)) or self._leader.list_queue(site, other, listed=False):
                    continue
                del listed[site][other]
                publisher.delete_queue(site, other)
            publisher.declare_queue(site, queue)
            self._declared.add((site, queue))
            self._leader.list_queue(site, queue, listed=True)
            listed[site][queue] = Backlog(0, 0)
        return [one for one in assignments if (one.queue or one.shape) in listed[one.site]]

    def _dispatch(self, publisher: Publisher, assignments: list[Assignment], stage_ins: Mapping[str, StageIn]) -> int:
        together: dict[tuple[str, str, str, int], list[QueuedJob]] = defaultdict(list)
        for one, jobs in zip(assignments, self._leader.dispatch(assignments) if assignments else (), strict=True):
            together[one.site, one.queue or one.shape, one.batch, one.per_message] += jobs
        for (site, queue, _, per_message), jobs in together.items():
            if parse_shape(queue).staged:
                stage_ins[site].send(queue, jobs)
            else:
                self._publish(publisher, site, queue, jobs, per_message)
        return sum(map(len, together.values()))

    def close(self) -> None:
        if self._publisher:
            self._publisher.close()

    def _connected(self, now: float) -> Publisher | None:
        if not (self._publisher and self._publisher.is_open):
            if now < self._retry_at:
                return None
            self.close()
            self._declared.clear()
            self._swept = 0.0
            try:
                self._publisher = Publisher(self._leader.store.contact)
            except Unreachable as error:
                if not self.trouble:
                    log.warning("%s", error)
                self.trouble, self._retry_at = str(error), time.monotonic() + 0.5
                return None
        alarm = self._publisher.blocked
        self.trouble = alarm and f"RabbitMQ takes no messages, because it is {alarm}"
        return None if alarm else self._publisher

    def _track_progress(self, snapshot: Snapshot, now: float) -> None:
        by_queue, busy = {}, Counter[str]()
        for group in snapshot.groups:
            for site in group.running.keys() & snapshot.sites.keys():
                busy[site] += group.running[site] * snapshot.sites[site].taken_by(group.shape).cores
        for site, capacity in snapshot.sites.items():
            for queue, backlog in capacity.queues.items():
                old = self._progress.get((site, queue))
                unmoved = old and old.oldest_ticket == backlog.oldest_ticket
                by_queue[site, queue] = old if old and unmoved else _QueueProgress(backlog.oldest_ticket, now)
                progress = by_queue[site, queue]
                progress.notified = bool(old and old.notified and backlog.jobs)
                progress.judge(now, could_move=bool(backlog.jobs) and busy[site] < capacity.offered.cores)
        self._progress = by_queue

    def _sweep(self, publisher: Publisher, snapshot: Snapshot, stage_ins: Mapping[str, StageIn], now: float) -> None:
        self._sweeps += 1
        for key in set(self._unlisted) - self._progress.keys():
            publisher.delete_queue(*key)
        self._unlisted = []
        in_use = {group.shape_key for group in snapshot.groups}
        for key, progress in self._progress.items():
            site, queue = key
            if progress.oldest_ticket:
                self._republish_lost(publisher, key, progress, snapshot.last_ticket, stage_ins.get(site))
                # Agents that are full don't look at the queues, and one of them may have to make room.
                if not progress.notified and len(snapshot.sites[site].queues) + parse_shape(queue).nodes > 2:
                    progress.notified = True
                    self._leader.notify(f"site:{site}")
            elif key not in self._in_use and queue not in in_use and now - progress.since > _EMPTY_QUEUE_SECONDS:
                if not self._leader.list_queue(site, queue, listed=False):
                    self._unlisted.append(key)  # It is deleted at the next sweep, once its agents have heard.
            elif key not in self._declared or self._sweeps % 10 == 0:
                publisher.declare_queue(site, queue)
            self._declared.add(key)
        self._declared &= self._progress.keys()

    def _replace_overtaken(
        self, publisher: Publisher, sites: Mapping[str, Site], snapshot: Snapshot, now: float
    ) -> bool:
        """A queue hands out its messages in order, so a job that later ones passed long ago has lost its message.

        It gets a new ticket, so that no second message is valid and it is not taken for lost again.
        """
        replaced = False
        for (site, queue), progress in self._progress.items():
            backlog = snapshot.sites[site].queues[queue]
            # Staged jobs are published as their inputs arrive, and so out of order.
            if site not in sites or parse_shape(queue).staged or not 0 < backlog.oldest_ticket < backlog.claimed_ticket:
                continue
            ticket, since = progress.overtaken = progress.overtaken or (backlog.claimed_ticket, now)
            if now - since >= max(sites[site].lease / 4, _LEAST_OVERTAKEN_SECONDS):
                lost = self._leader.renew_tickets(site, queue, ticket)
                self._publish(publisher, site, queue, lost, 1)
                replaced |= bool(lost)
        return replaced

    def _republish_lost(
        self, publisher: Publisher, key: QueueKey, progress: _QueueProgress, last_ticket: int, stage_in: StageIn | None
    ) -> None:
        """Publishes queued jobs again if their RabbitMQ queue was empty on two sweeps in a row."""
        staged = parse_shape(key[1]).staged
        if publisher.declare_queue(*key) or (staged and (not stage_in or stage_in.busy)):
            progress.missing_up_to = 0
        elif not progress.missing_up_to:
            progress.missing_up_to = last_ticket
        else:
            jobs, progress.missing_up_to = self._leader.queued(*key, progress.missing_up_to), 0
            if staged and stage_in:
                stage_in.send(key[1], jobs)
            else:
                self._publish(publisher, *key, jobs, 1)

    def _publish(self, publisher: Publisher, site: str, queue: str, jobs: list[QueuedJob], bundle: int) -> None:
        shared = [(job.id, job.ticket) for job in jobs if not job.solo]
        for job in jobs:
            if job.solo:
                publisher.publish_work(site, queue, [(job.id, job.ticket)])
        for start in range(0, len(shared), bundle):
            publisher.publish_work(site, queue, shared[start : start + bundle])
