"""One scheduler's time in the lead: its threads, and the loop that feeds the lanes."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ..config.contact import Contact
from ..config.errors import Unreachable
from ..config.site import Site
from ..ledger.editor import Editor
from ..ledger.leader import Leader
from ..ledger.reader import Reader
from ..ledger.signals import Subscription, listen
from .blocks.manager import Keeper
from .dispatch.queue_sync import Feeder
from .ingest.amqp import Intake
from .leases import Warden
from .staging.stage_in import Sender
from .staging.stage_out import Collector
from .worker import Worker

log = logging.getLogger(__name__)

_TICK = 0.25


class Term:
    def __init__(self, leader: Leader, home: Path, for_nodes: Contact) -> None:
        self._leader, self._home, self._for_nodes = leader, home, for_nodes
        self._reader, self._editor = Reader(leader.store), Editor(leader.store)
        self._feeder = Feeder(leader)
        self._warden, self._intake = Warden(leader, lambda: self._feeder.trouble), Intake(leader)
        self._keepers: dict[str, Keeper] = {}
        self._senders: dict[str, Sender] = {}
        self._collectors: dict[str, Collector] = {}
        self._sites: dict[str, Site] = {}
        self._digest: str | None = ""
        self._demanding: set[tuple[str, str]] = set()

    def serve(self, over: Callable[[], bool]) -> None:
        """Until `over()`, or until another scheduler has taken the lead."""
        store, ended = self._leader.store, threading.Event()
        subscription, trouble = Subscription(store, ["scheduler"]), None
        try:
            self._load_sites()
            self._warden.start()
            self._intake.start()
            handlers = {"blocks": self._wake_keepers, "collect": self._wake_collectors, "replies": self._intake.wake}
            listen(store, handlers, ended)
            while not self._warden.deposed.is_set():
                try:
                    if over():
                        return
                    subscription.wait(0 if self._step() else _TICK)
                    trouble = None
                except Unreachable as error:
                    if not trouble:
                        log.warning("%s", trouble := error)
                    subscription.close()
                    time.sleep(_TICK)
        finally:
            ended.set()
            subscription.close()
            self._stop()

    def _step(self) -> bool:
        snapshot = self._reader.snapshot(self._keepers)
        if snapshot.settings_digest != self._digest:
            self._load_sites()
            return True
        demanding = {(group.batch, group.lane) for group in snapshot.groups if group.ready and not group.paused}
        if any(not capacity.agents for capacity in snapshot.sites.values()) and demanding - self._demanding:
            self._wake_keepers()
        active = {(group.batch, group.lane) for group in snapshot.groups}
        self._demanding = (self._demanding | demanding) & active
        more = self._feeder.step(self._sites, snapshot, self._senders)
        return (snapshot.chores > 0 and self._editor.do_chore()) or more

    def _load_sites(self) -> None:
        self._digest = self._editor.settings_origin().digest
        sites = self._sites = self._warden.sites = self._intake.sites = self._reader.sites()
        retired = {name: site for name, site in self._reader.all_sites().items() if self._reader.live_blocks(name)}
        for name, site in (retired | sites).items():
            if name not in self._keepers:
                self._senders[name] = Sender(site, self._home, self._leader, self._feeder.sent)
                self._collectors[name] = Collector(site, self._home, self._leader)
                keeper = Keeper(site, self._home, self._leader, self._for_nodes)
                keeper.sites = sites
                self._keepers = self._keepers | {name: keeper}
                for worker in (keeper, self._senders[name], self._collectors[name]):
                    worker.start()
            self._senders[name].site = self._collectors[name].site = site
        for keeper in self._keepers.values():
            keeper.sites = sites
        self._wake_keepers()

    def _wake_keepers(self) -> None:
        for keeper in self._keepers.values():
            keeper.wake()

    def _wake_collectors(self) -> None:
        for collector in list(self._collectors.values()):
            collector.wake()

    def _workers(self) -> Iterator[Worker]:
        yield from (self._warden, self._intake)
        for workers in (self._keepers, self._senders, self._collectors):
            yield from workers.values()

    def _stop(self) -> None:
        for worker in self._workers():
            worker.stop()
        self._feeder.close()
        deadline = time.monotonic() + 3
        for worker in self._workers():
            worker.join(max(deadline - time.monotonic(), 0))
