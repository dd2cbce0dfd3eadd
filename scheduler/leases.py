"""Holds the scheduler's own lease, and takes back the jobs of agents that have lost theirs."""

import threading
import time
from collections.abc import Callable, Mapping

from ..config.site import Site
from ..ledger.leader import Leader
from ..ledger.reader import Reader
from ..ledger.store.connection import Deposed
from .worker import Worker

_SAMPLE_SECONDS = 1.0


def outage_threshold(sites: Mapping[str, Site]) -> float:
    """Returns how long Redis may be unreachable before all agents get a new lease, as they couldn't renew theirs."""
    return max(min((site.lease for site in sites.values()), default=60) / 4, 0.75)


class LeaseMonitor(Worker):
    def __init__(self, leader: Leader, trouble: Callable[[], str | None]) -> None:
        super().__init__("leases")
        self._leader, self._trouble = leader, trouble
        self._sampled, self._sample = 0.0, dict[str, int]()
        self.sites: Mapping[str, Site] = {}
        self.deposed = threading.Event()

    def step(self) -> float:
        threshold = outage_threshold(self.sites)
        if not self._leader.renew(threshold, self._trouble()):
            raise Deposed
        if self._leader.reap():
            return 0
        if time.monotonic() - self._sampled >= _SAMPLE_SECONDS:
            self._take_sample()
        return min(threshold / 3, 0.5)

    def finish(self) -> None:
        self.deposed.set()

    def _take_sample(self) -> None:
        snapshot = Reader(self._leader.store).snapshot(self.sites)
        groups = snapshot.groups
        sample = {
            "pending": sum(group.ready + sum(group.queued.values()) for group in groups),
            "running": sum(sum(group.running.values()) for group in groups),
            "cores": sum(capacity.offered.cores for capacity in snapshot.sites.values()),
            "busy_cores": sum(
                count * snapshot.sites[site].taken_by(group.shape).cores
                for group in groups
                for site, count in group.running.items()
                if site in snapshot.sites
            ),
        }
        self._sampled = time.monotonic()
        if sample != self._sample:
            self._leader.sample(sample)
            self._sample = sample
