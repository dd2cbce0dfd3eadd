"""Decides what a command may start, and what it must stop as it ends."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace

from ...config.contact import Contact
from ...config.errors import PilotqError
from ...config.jobs.fit import eligible
from ...config.settings import Settings
from ...config.site import HERE
from ...ledger.editor import Editor
from ...ledger.reader import Reader
from ...ledger.store.connection import Store
from ...model.records import BlockRecord
from ...model.states import BlockState, RequestedState
from ...servers import files, service
from ...servers.process_limits import describe_limits
from ...servers.requirements import Mode, external_servers
from ...servers.supervision.process import has_died
from ...servers.supervision.state import current_state

Notify = Callable[[str], None]

_RELEASE_SECONDS = 90.0
_ASK_SECONDS = 10.0
_CRASHES_TO_WARN = 3


def scheduler_argv(settings: Settings) -> list[str]:
    idle_stop = str(settings.broker.idle_stop)
    return [sys.executable, "-P", "-m", "pilotq.scheduler", str(settings.home), "--idle-stop", idle_stop]


def has_scheduler(reader: Reader) -> bool:
    leader = reader.scheduler()
    return leader is not None and not has_died(leader)


def default_mode(settings: Settings) -> Mode:
    """Where daemons are unwanted, or the user runs pilotq in batch jobs, a command starts only what it needs itself."""
    state = current_state(settings.home)
    is_strict = not settings.broker.autostart or settings.broker.site or (state and state.in_allocation)
    return Mode.LEDGER if is_strict else Mode.LASTING


def serving_mode(settings: Settings) -> Mode:
    """Returns the mode of a command that can't do without a scheduler."""
    return Mode.LEDGER if settings.broker.site else Mode.LASTING if settings.broker.autostart else Mode.TEMPORARY


def release_blocks(reader: Reader, keep_alive: Callable[[], object]) -> list[BlockRecord]:
    """Has the scheduler end all blocks, and returns those whose end could not be confirmed."""
    # Only a poll confirms that a block has ended.
    slowest = max((site.min_poll_interval for site in reader.all_sites().values()), default=0)
    deadline = time.monotonic() + _RELEASE_SECONDS + slowest
    Editor(reader.store).request_state(RequestedState.DOWN)
    while True:
        keep_alive()
        blocks = live_blocks(reader)
        out_of_reach = all(
            block.state is BlockState.ENDING and reader.site(block.site).is_unreachable for block in blocks
        )
        if (out_of_reach and not any(block.count("agents") for block in blocks)) or time.monotonic() > deadline:
            return blocks
        time.sleep(0.05)


def live_blocks(reader: Reader) -> list[BlockRecord]:
    return [block for name in reader.site_names() for block in reader.live_blocks(name)]


class Hosting:
    """One session's part in running the servers."""

    def __init__(self, settings: Settings, mode: Mode, notify: Notify, warn: Notify) -> None:
        self._settings, self.mode, self._notify, self._warn = settings, mode, notify, warn
        self.is_waiting = False  # The command waits for jobs.
        self.needs_scheduler = False  # It needs one even if there are no jobs.
        self.in_allocation = False
        self._asked, self._said = -math.inf, set[str]()

    def connect(self) -> Contact:
        return service.ensure_up(self._settings, None, self._notify, self.mode, in_allocation=self.in_allocation)

    def start_scheduler(self, store: Store) -> None:
        """Starts a scheduler, if this command may."""
        reader, broker = Reader(store), self._settings.broker
        if self.mode is Mode.LEDGER and broker.site:
            if self.needs_scheduler or ((broker.autostart or self.is_waiting) and _has_work(reader)):
                self._ensure_job()
            return
        if self.mode is Mode.LEDGER:
            if not (self.needs_scheduler or (self.is_waiting and _needs_blocks(reader))):
                return
            self.mode = serving_mode(self._settings)
            if self.mode is Mode.TEMPORARY:
                self._notify("autostart is off, so the servers and the scheduler run only until this command ends")
        if external_servers(self._settings):
            from ...queues.publisher import open_intake

            open_intake(store.contact)
        from ...lrm.allocation.current import current_allocation

        self.in_allocation = current_allocation(os.environ) is not None
        settings, argv = self._in_force(reader), scheduler_argv(self._settings)
        store.use(service.ensure_up(settings, argv, self._notify, self.mode, in_allocation=self.in_allocation))
        self._warn_of_crashes()

    def leave(self, store: Store) -> None:
        """Call this as the process ends."""
        with contextlib.suppress(PilotqError):
            reader = Reader(store)
            if self.mode is Mode.TEMPORARY and service.is_last_holder(self._settings.home):
                _release_own_blocks(reader)
            elif self.mode is Mode.LEDGER and not has_scheduler(reader) and _has_work(reader):
                self._see_to_work(reader)
        if self.mode is not Mode.LASTING:
            service.leave(self._settings.home)

    def _warn_of_crashes(self) -> None:
        state, problem = current_state(self._settings.home), "the scheduler keeps failing, so no new job starts"
        if state and state.scheduler_crashes >= _CRASHES_TO_WARN and problem not in self._said:
            self._said.add(problem)
            said = files.last_lines(files.log_path(self._settings.home, "scheduler"), 4)
            self._warn(f"{problem}{describe_limits()}. {said}")

    def _see_to_work(self, reader: Reader) -> None:
        if self._settings.broker.site and (self._settings.broker.autostart or self._asked > 0):
            try:
                self.start_scheduler(reader.store)
            except PilotqError as error:
                self._warn(str(error))
        else:
            how = "`pilotq wait BATCH` or `pilotq up`" if _needs_blocks(reader) else "your batch script"
            self._warn(f"no scheduler is running, so the jobs wait until {how} starts one")

    def _ensure_job(self) -> None:
        from . import server_job

        site = self._settings.sites.get(self._settings.broker.site or "")
        if site and time.monotonic() - self._asked > max(_ASK_SECONDS, site.min_poll_interval):
            self._asked = time.monotonic()
            server_job.ensure(self._settings, self._say_once)

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._warn(message)

    def _in_force(self, reader: Reader) -> Settings:
        """Returns the settings with the ledger's sites and address, since those sites must reach the servers."""
        sites = {name: site for name, site in reader.sites().items() if name != HERE}
        address = reader.projects().address or self._settings.broker.address
        return replace(self._settings, sites=sites, broker=replace(self._settings.broker, address=address))


def _has_work(reader: Reader) -> bool:
    is_down = reader.requested_state() is RequestedState.DOWN
    return not is_down and any(not group.paused for group in reader.snapshot(()).groups)


def _needs_blocks(reader: Reader) -> bool:
    """Jobs for the user's own allocations get their scheduler with the allocation."""
    sites, shapes = reader.sites(), {group.shape for group in reader.snapshot(()).groups if not group.paused}
    return any(sites[name].traits.submits_blocks for shape in shapes for name in eligible(shape, sites.values()))


def _release_own_blocks(reader: Reader) -> None:
    """The scheduler is about to stop. If another allocation has agents, its command takes the servers over."""
    blocks, before = live_blocks(reader), reader.requested_state()
    if blocks and not any(block.is_manual and block.state is BlockState.RUNNING for block in blocks):
        release_blocks(reader, lambda: None)
        Editor(reader.store).request_state(before)
