"""The work of the leading scheduler: its threads, and the loop that fills the work queues."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ..config.contact import Contact
from ..config.errors import Unreachable
from ..config.site import HERE, Site
from ..ledger.editor import Editor
from ..ledger.leader import Leader
from ..ledger.reader import Reader
from ..ledger.store.signals import Subscription, listen
from .blocks.manager import BlockManager
from .dispatch.dispatcher import stocked_seconds
from .dispatch.queue_sync import QueueSync
from .hooks import HookRunner
from .ingest.amqp import AmqpIngest
from .leases import LeaseMonitor
from .log_cleanup import LogCleaner
from .staging.call_files import CallFileSweeper
from .staging.stage_in import StageIn
from .staging.stage_out import StageOut
from .worker import Worker

log = logging.getLogger(__name__)

_TICK = 0.25
_CHEAP_STEP, _GATHER_SECONDS = 0.01, 0.04


class ActiveScheduler:
    def __init__(self, leader: Leader, home: Path, for_nodes: Contact) -> None:
        self._leader, self._home, self._for_nodes = leader, home, for_nodes
        self._reader, self._editor = Reader(leader.store), Editor(leader.store)
        self._queue_sync = QueueSync(leader)
        self._lease_monitor, self._ingest = LeaseMonitor(leader, lambda: self._queue_sync.trouble), AmqpIngest(leader)
        self._hooks, self._sweeper = HookRunner(leader, home), CallFileSweeper(self._reader, home)
        self._log_cleaner = LogCleaner(leader.store, home)
        self._managers: dict[str, BlockManager] = {}
        self._stage_ins: dict[str, StageIn] = {}
        self._stage_outs: dict[str, StageOut] = {}
        self._sites: dict[str, Site] = {}
        self._digest: str | None = ""
        self._at_work: set[int] = set()  # Only these projects' sites have threads, as most projects lie idle.
        self._submissions, self._submitted_at, self._is_streaming = 0, 0.0, False
        self._demanding: set[tuple[str, str]] = set()
        self._stocked_seconds = 0.0

    def serve(self, over: Callable[[], bool]) -> None:
        """Runs until `over()` is true, or until another scheduler has taken the lead."""
        store, ended = self._leader.store, threading.Event()
        subscription, trouble = Subscription(store, ["scheduler"]), None
        try:
            self._load_sites()
            for worker in self._common_workers:
                worker.start()
            handlers = {"blocks": self._wake_managers, "collect": self._wake_stage_outs, "replies": self._ingest.wake}
            listen(store, handlers | {"hooks": self._hooks.wake, "logs": self._log_cleaner.wake}, ended)
            while not self._lease_monitor.deposed.is_set():
                try:
                    if over():
                        return
                    began = time.thread_time()
                    if not (has_more := self._step()):
                        time.sleep(self._pause(time.thread_time() - began))
                    subscription.wait(0 if has_more else _TICK)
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

    def _pause(self, cost: float) -> float:
        """Returns how long to let signals gather, where answering each one at once would take a whole core."""
        if cost > _CHEAP_STEP:  # There are thousands of groups.
            return min(4 * cost, _TICK)
        return max(_GATHER_SECONDS * self._is_streaming, min(self._stocked_seconds / 8, _TICK))

    def _step(self) -> bool:
        snapshot = self._reader.snapshot(self._managers)
        # A client that submits job after job without waiting for them is served best by fewer, larger rounds.
        is_new, self._submissions = snapshot.submissions != self._submissions, snapshot.submissions
        self._is_streaming = is_new and sum(group.ready + group.placed for group in snapshot.groups) > 1
        self._is_streaming &= snapshot.now - self._submitted_at < 2 * _GATHER_SECONDS
        self._submitted_at = snapshot.now if is_new else self._submitted_at
        self._stocked_seconds = stocked_seconds(snapshot.groups)
        with_jobs = {group.shape.project for group in snapshot.groups}
        if snapshot.settings_digest != self._digest or not with_jobs <= self._at_work:
            self._at_work |= with_jobs
            self._load_sites()
            return True
        demanding = {(group.batch, group.shape_key) for group in snapshot.groups if group.ready and not group.paused}
        if any(not capacity.agents for capacity in snapshot.sites.values()) and demanding - self._demanding:
            self._wake_managers()
        active = {(group.batch, group.shape_key) for group in snapshot.groups}
        self._demanding = (self._demanding | demanding) & active
        more = self._queue_sync.step(self._sites, snapshot, self._stage_ins)
        return (snapshot.deferred_steps > 0 and self._editor.run_deferred_step()) or more

    def _load_sites(self) -> None:
        projects = self._reader.projects()
        self._digest, every = projects.digest, projects.with_all_pools()
        retired = {name: site for name, site in self._reader.all_sites().items() if self._reader.has_live_blocks(name)}
        # The user's own agents may come at any time.
        expecting = (site for name, site in every.items() if name != HERE and not site.traits.submits_blocks)
        self._at_work |= {site.project_number for site in (*retired.values(), *expecting)}
        self._at_work |= {projects.serving or 0}
        sites = {name: site for name, site in every.items() if site.project_number in self._at_work or name == HERE}
        self._sites = self._lease_monitor.sites = sites
        for name, site in (retired | sites).items():
            if name not in self._managers:
                self._stage_ins[name] = StageIn(site, self._home, self._leader, self._queue_sync.staged)
                self._stage_outs[name] = StageOut(site, self._home, self._leader)
                manager = BlockManager(site, self._home, self._leader, self._for_nodes)
                manager.sites = sites
                self._managers = self._managers | {name: manager}
                for worker in (manager, self._stage_ins[name], self._stage_outs[name]):
                    worker.start()
            self._stage_ins[name].site = self._stage_outs[name].site = site
        for manager in self._managers.values():
            manager.sites = sites
        self._wake_managers()

    def _wake_managers(self) -> None:
        for manager in self._managers.values():
            manager.wake()

    def _wake_stage_outs(self) -> None:
        for stage_out in list(self._stage_outs.values()):
            stage_out.wake()

    @property
    def _common_workers(self) -> list[Worker]:
        return [self._lease_monitor, self._ingest, self._hooks, self._sweeper, self._log_cleaner]

    def _workers(self) -> Iterator[Worker]:
        yield from self._common_workers
        for workers in (self._managers, self._stage_ins, self._stage_outs):
            yield from workers.values()

    def _stop(self) -> None:
        for worker in self._workers():
            worker.stop()
        self._queue_sync.close()
        deadline = time.monotonic() + 3
        for worker in self._workers():
            worker.join(max(deadline - time.monotonic(), 0))
