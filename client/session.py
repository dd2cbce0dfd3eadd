"""A client's connection. Opening it starts whatever is not running."""

import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from enum import Enum
from typing import TypeVar

from ..config.errors import BadInput, Unreachable, unknown
from ..config.settings import Settings
from ..config.site import HERE
from ..ledger.connection import Store
from ..ledger.editor import Editor
from ..ledger.reader import ATTACHED, Reader
from ..ledger.signals import listen
from ..model.records import BatchRecord, JobRecord
from ..model.states import RequestedState
from ..servers import service
from ..servers.presence import has_died
from ..servers.requirements import external_servers
from .sites import apply_sites, declared_sites

T = TypeVar("T")
Notify = Callable[[str], None]

_CHECK_SECONDS = 2.0


class Purpose(Enum):
    STOP = "uses the settings only to find the servers"
    LOOK = "changes neither the settings in force nor a stop"
    WORK = "lets work go on after `down`"
    SUBMIT = "also puts its own settings in force"


class Session:
    def __init__(
        self, settings: Settings, purpose: Purpose, notify: Notify, *, schedule: bool = True, warn: Notify | None = None
    ) -> None:
        self.settings, self.notify, self._schedule = settings, notify, schedule
        self.warn = warn or notify  # This is for what the user must see, even where notices are only logged.
        self.external_servers = external_servers(settings) is not None
        sites = declared_sites(settings)
        self.store = Store(service.ensure_up(settings, None, notify))
        self.reader, self.editor = Reader(self.store), Editor(self.store)
        self._checked = 0.0
        self._detach: threading.Event | None = None
        try:
            self.store.check_format()
        except BadInput:
            if not self.external_servers and "scheduler" not in service.processes(settings.home):
                service.shut_down(settings)  # Without a scheduler, nothing else would ever stop the servers.
            raise
        # Without a settings file, users of shared servers and jobs that submit jobs keep the existing sites.
        insist = purpose is Purpose.SUBMIT and bool(
            settings.path or not (self.external_servers or "PILOTQ_JOB" in os.environ)
        )
        try:
            if purpose is not Purpose.STOP:
                apply_sites(settings, sites, self.reader, self.warn, insist=insist)
            if purpose in (Purpose.WORK, Purpose.SUBMIT):
                self.resume()
        finally:
            self.keep_alive()

    def resume(self) -> None:
        if self.reader.requested_state() is RequestedState.DOWN:
            self.editor.request_state(None)

    def keep_alive(self) -> None:
        """Keeps the servers up, and starts a scheduler if there is none. Call it regularly while waiting."""
        if time.monotonic() - self._checked < min(_CHECK_SECONDS, self.settings.broker.idle_stop / 3):
            return
        self._checked = time.monotonic()
        self.editor.note_client(self.settings.broker.idle_stop)
        if self._schedule and not self.has_scheduler():
            if self.external_servers:
                from ..queues.publisher import open_intake

                open_intake(self.store.contact)
            home, idle_stop = str(self.settings.home), str(self.settings.broker.idle_stop)
            argv = [sys.executable, "-P", "-m", "pilotq.scheduler", home, "--idle-stop", idle_stop]
            self.store.use(service.ensure_up(self._in_force(), argv, self.notify))

    def attach(self) -> None:
        """Says that this client may submit more when its jobs have ended, so idle blocks wait a little for it."""
        if self._detach is None:
            self._detach = threading.Event()
            listen(self.store, {ATTACHED: lambda: None}, self._detach)

    def detach(self) -> None:
        if self._detach:
            self._detach.set()

    def has_scheduler(self) -> bool:
        leader = self.reader.scheduler()
        return leader is not None and not has_died(leader)

    def with_retry(self, action: Callable[[], T], patience: float = 60) -> T:
        """Runs an action that is safe to repeat, and retries it while the servers restart or move."""
        try:
            self.keep_alive()
            return action()
        except Unreachable as error:
            if self.external_servers or service.processes(self.settings.home):
                self.notify(f"{error}; trying again")
        import tenacity

        def again() -> T:
            self.store.use(service.ensure_up(self.settings, None, self.notify))
            self._checked = 0.0
            self.keep_alive()
            return action()

        unreachable, waits = tenacity.retry_if_exception_type(Unreachable), tenacity.wait_exponential(0.1, 2)
        stop = tenacity.stop_after_delay(patience)
        return tenacity.Retrying(retry=unreachable, wait=waits, stop=stop, reraise=True)(again)

    def batch(self, name: str) -> BatchRecord:
        """Returns the batch of this name. `last` means the newest batch, unless one has that name."""
        if record := self.reader.batch(name):
            return record
        batches = self.reader.batches()
        if name == "last" and batches:
            return batches[-1]
        raise unknown("batch", name, (batch.name for batch in batches))

    def find(self, target: str) -> BatchRecord | JobRecord:
        batch, slash, name = target.partition("/")
        record = self.batch(batch)
        if not slash:
            return record
        self.editor.finish_deferred_steps(record.name, "admitting")
        if job := self.reader.job(f"{record.name}/{name}"):
            return job
        raise BadInput(f"the batch {record.name} has no job {name[:100]!r}; `pilotq jobs {record.name}` lists them")

    def close(self) -> None:
        self.detach()
        self.store.close()

    def _in_force(self) -> Settings:
        """Returns the settings with the ledger's sites and address, since those sites must reach the servers."""
        sites = {name: site for name, site in self.reader.sites().items() if name != HERE}
        address = self.editor.settings_origin().address or self.settings.broker.address
        return replace(self.settings, sites=sites, broker=replace(self.settings.broker, address=address))
