"""Keeps RabbitMQ's queues in step with the ledger."""

import contextlib
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from ...config.errors import Unreachable
from ...config.site import Site
from ...ledger.leader import Assignment, Leader, QueuedJob
from ...model.records import Snapshot
from ...model.shape import parse_shape
from ...queues.publisher import Publisher
from ..staging.stage_in import StagedJobs, StageIn
from .dispatcher import Dispatcher, QueueKey

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 1.0
_STALL_SECONDS = 0.7
_LEAST_OVERTAKEN_SECONDS = 2.5  # An agent may hold a message for a second before it puts it back.
_EMPTY_QUEUE_SECONDS = 60.0


@dataclass
class _QueueProgress:
    oldest_ticket: int
    since: float
    notified: bool = False
    missing_up_to: int = 0  # If the previous sweep found the queue empty, this is the last ticket at that time.
    overtaken: tuple[int, float] | None = None  # A later ticket than the oldest had been claimed by that time.


class QueueSync:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._publisher: Publisher | None = None
        self._declared: set[QueueKey] = set()
        self._progress: dict[QueueKey, _QueueProgress] = {}
        self._unlisted: list[QueueKey] = []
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
        if now - self._swept >= _SWEEP_SECONDS:
            self._swept = now
            self._sweep(publisher, snapshot, stage_ins, now)
            if self._replace_overtaken(publisher, sites, snapshot, stage_ins, now):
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
        dispatcher = Dispatcher(sites, snapshot, stalled, staging, self._turn)
        recalled = sum(self._leader.recall(*recall) for recall in dispatcher.recalls)
        for site, queue in {(assignment.site, assignment.shape) for assignment in dispatcher.assignments}:
            if queue not in snapshot.sites[site].queues:
                publisher.declare_queue(site, queue)
                self._declared.add((site, queue))
                self._leader.list_queue(site, queue, listed=True)
        self._dispatch(publisher, dispatcher.assignments, stage_ins)
        return bool(recalled) or sum(assignment.jobs for assignment in dispatcher.assignments) >= 1024

    def _dispatch(self, publisher: Publisher, assignments: list[Assignment], stage_ins: Mapping[str, StageIn]) -> None:
        for assignment, jobs in zip(
            assignments, self._leader.dispatch(assignments) if assignments else (), strict=True
        ):
            if parse_shape(assignment.shape).staged:
                stage_ins[assignment.site].send(assignment.shape, jobs)
            else:
                self._publish(publisher, assignment.site, assignment.shape, jobs, assignment.per_message)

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
        by_queue = {}
        for site, capacity in snapshot.sites.items():
            for queue, backlog in capacity.queues.items():
                old = self._progress.get((site, queue))
                unmoved = old and old.oldest_ticket == backlog.oldest_ticket
                by_queue[site, queue] = old if old and unmoved else _QueueProgress(backlog.oldest_ticket, now)
                by_queue[site, queue].notified = bool(old and old.notified and backlog.jobs)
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
            elif queue not in in_use and now - progress.since > _EMPTY_QUEUE_SECONDS:
                if not self._leader.list_queue(site, queue, listed=False):
                    self._unlisted.append(key)  # It is deleted at the next sweep, once its agents have heard.
            elif key not in self._declared or self._sweeps % 10 == 0:
                publisher.declare_queue(site, queue)
            self._declared.add(key)
        self._declared &= self._progress.keys()

    def _replace_overtaken(
        self,
        publisher: Publisher,
        sites: Mapping[str, Site],
        snapshot: Snapshot,
        stage_ins: Mapping[str, StageIn],
        now: float,
    ) -> bool:
        """A queue hands out its messages in order, so a job that later ones passed long ago has lost its message.

        It gets a new ticket, so that no second message is valid and it is not taken for lost again.
        """
        assignments: list[Assignment] = []
        for (site, queue), progress in self._progress.items():
            backlog = snapshot.sites[site].queues[queue]
            # Staged jobs are published as their inputs arrive, and so out of order.
            if site not in sites or parse_shape(queue).staged or not 0 < backlog.oldest_ticket < backlog.claimed_ticket:
                continue
            ticket, since = progress.overtaken = progress.overtaken or (backlog.claimed_ticket, now)
            if now - since >= max(sites[site].lease / 4, _LEAST_OVERTAKEN_SECONDS):
                batches = {job.id.partition("/")[0] for job in self._leader.queued(site, queue, ticket - 1)}
                counts = {batch: self._leader.recall(site, queue, backlog.jobs, batch, ticket) for batch in batches}
                assignments += (Assignment(batch, queue, site, count) for batch, count in counts.items() if count)
        self._dispatch(publisher, assignments, stage_ins)
        return bool(assignments)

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
