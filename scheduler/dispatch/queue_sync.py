"""Keeps RabbitMQ's lanes in step with the ledger."""

import contextlib
import logging
import queue
import time
from collections.abc import Mapping
from dataclasses import dataclass

from ...config.errors import Unreachable
from ...config.site import Site
from ...ledger.leader import Dealt, Leader
from ...model.records import Snapshot
from ...model.shape import parse_shape
from ...queues.publisher import Publisher
from ..staging.stage_in import Sender, Sent
from .dispatcher import Dealer, LaneKey

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 1.0
_STALL_SECONDS = 0.7
_EMPTY_LANE_SECONDS = 60.0


@dataclass
class _Watch:
    oldest_ticket: int
    since: float
    nudged: bool = False
    missing_up_to: int = 0  # the last ticket at the sweep before, if that found the queue empty


class Feeder:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._publisher: Publisher | None = None
        self._declared: set[LaneKey] = set()
        self._watches: dict[LaneKey, _Watch] = {}
        self._unlisted: list[LaneKey] = []
        self._turn = self._sweeps = 0
        self._swept = self._retry_at = 0.0
        self.sent: queue.SimpleQueue[Sent] = queue.SimpleQueue()
        self.trouble: str | None = None

    def step(self, sites: Mapping[str, Site], snapshot: Snapshot, senders: Mapping[str, Sender]) -> bool:
        """Returns whether anything moved, in which case there may be more to do."""
        now = time.monotonic()
        if not (publisher := self._connected(now)):
            return False
        self._watch(snapshot, now)
        if now - self._swept >= _SWEEP_SECONDS:
            self._swept = now
            self._sweep(publisher, snapshot, senders, now)
        with contextlib.suppress(queue.Empty):
            while sent := self.sent.get_nowait():
                self._publish(publisher, sent.site, sent.lane, sent.jobs, 1)
        staging = [name for name, sender in senders.items() if sender.busy]
        stalled = [
            key for key, watch in self._watches.items() if watch.oldest_ticket and now - watch.since > _STALL_SECONDS
        ]
        self._turn += 1
        dealer = Dealer(sites, snapshot, stalled, staging, self._turn)
        for recall in dealer.recalls:
            self._leader.recall(*recall)
        for site, lane in {(deal.site, deal.lane) for deal in dealer.deals}:
            if lane not in snapshot.sites[site].lanes:
                publisher.declare_lane(site, lane)
                self._declared.add((site, lane))
                self._leader.list_lane(site, lane, listed=True)
        wishes = [(f"{deal.batch}|{deal.lane}", deal.site, deal.jobs) for deal in dealer.deals]
        for deal, jobs in zip(dealer.deals, self._leader.deal(wishes) if wishes else (), strict=True):
            if parse_shape(deal.lane).staged:
                senders[deal.site].send(deal.lane, jobs)
            else:
                self._publish(publisher, deal.site, deal.lane, jobs, deal.bundle)
        return bool(dealer.recalls) or sum(deal.jobs for deal in dealer.deals) >= 1024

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

    def _watch(self, snapshot: Snapshot, now: float) -> None:
        watches = {}
        for site, capacity in snapshot.sites.items():
            for lane, backlog in capacity.lanes.items():
                old = self._watches.get((site, lane))
                unmoved = old and old.oldest_ticket == backlog.oldest_ticket
                watches[site, lane] = old if old and unmoved else _Watch(backlog.oldest_ticket, now)
                watches[site, lane].nudged = bool(old and old.nudged and backlog.jobs)
        self._watches = watches

    def _sweep(self, publisher: Publisher, snapshot: Snapshot, senders: Mapping[str, Sender], now: float) -> None:
        self._sweeps += 1
        for key in set(self._unlisted) - self._watches.keys():
            publisher.delete_lane(*key)
        self._unlisted = []
        in_use = {group.lane for group in snapshot.groups}
        for key, watch in self._watches.items():
            site, lane = key
            if watch.oldest_ticket:
                self._mend(publisher, key, watch, snapshot.last_ticket, senders.get(site))
                # Agents that are full don't look at the lanes, and one of them may have to make room.
                if not watch.nudged and len(snapshot.sites[site].lanes) + parse_shape(lane).nodes > 2:
                    watch.nudged = True
                    self._leader.nudge(f"site:{site}")
            elif lane not in in_use and now - watch.since > _EMPTY_LANE_SECONDS:
                if not self._leader.list_lane(site, lane, listed=False):
                    self._unlisted.append(key)  # deleted once its agents have heard
            elif key not in self._declared or self._sweeps % 10 == 0:
                publisher.declare_lane(site, lane)
            self._declared.add(key)
        self._declared &= self._watches.keys()

    def _mend(self, publisher: Publisher, key: LaneKey, watch: _Watch, last_ticket: int, sender: Sender | None) -> None:
        """Publishes again what the ledger calls queued, if the queue was empty on two sweeps running."""
        staged = parse_shape(key[1]).staged
        if publisher.declare_lane(*key) or (staged and (not sender or sender.busy)):
            watch.missing_up_to = 0
        elif not watch.missing_up_to:
            watch.missing_up_to = last_ticket
        else:
            jobs, watch.missing_up_to = self._leader.queued(*key, watch.missing_up_to), 0
            if staged and sender:
                sender.send(key[1], jobs)
            else:
                self._publish(publisher, *key, jobs, 1)

    def _publish(self, publisher: Publisher, site: str, lane: str, jobs: list[Dealt], bundle: int) -> None:
        shared = [(job.id, job.ticket) for job in jobs if not job.solo]
        for job in jobs:
            if job.solo:
                publisher.publish_work(site, lane, [(job.id, job.ticket)])
        for start in range(0, len(shared), bundle):
            publisher.publish_work(site, lane, shared[start : start + bundle])
