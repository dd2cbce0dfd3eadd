"""A client's connection. Opening it starts whatever is not running."""

import atexit
import functools
import math
import threading
import time
from collections.abc import Callable
from enum import Enum
from typing import TypeVar

from ..config.errors import BadInput, DiskFull, ServerJobFailed, Unreachable, unknown
from ..config.settings import Settings
from ..ledger.editor import Editor
from ..ledger.reader import ATTACHED, Reader
from ..ledger.store.connection import Store
from ..ledger.store.signals import listen
from ..model.records import BatchRecord, JobRecord
from ..model.states import RequestedState
from ..servers import files, service
from ..servers.copies import going_back
from ..servers.process_limits import describe_limits
from ..servers.requirements import Mode, external_servers
from .hosting.policy import Hosting, default_mode, has_scheduler
from .sites import apply_settings, find_project

T = TypeVar("T")
Notify = Callable[[str], None]

_CHECK_SECONDS = 2.0
_LISTENING_SECONDS = 0.05
_PATIENCE = _SCHEDULER_SECONDS = 60.0


class Purpose(Enum):
    STOP = "uses the settings only to find the servers"
    LOOK = "lets no work go on after `down`"
    WORK = "lets work go on after `down`"
    SUBMIT = "also makes its project known, and gives it this shell's variables for the batch system"


class Session:
    """Without a `mode`, the settings and the last scheduler's place decide what may be started."""

    def __init__(
        self,
        settings: Settings,
        purpose: Purpose,
        notify: Notify,
        *,
        schedule: bool = True,
        warn: Notify | None = None,
        mode: Mode | None = None,
        in_allocation: bool = False,
    ) -> None:
        self.settings, self.notify, self._schedule = settings, notify, schedule
        self.warn = warn or notify  # This is for what the user must see, even where notices are only logged.
        self.external_servers = external_servers(settings) is not None
        self.hosting = Hosting(settings, mode or default_mode(settings), notify, self.warn)
        self.hosting.in_allocation = in_allocation
        self.store = Store(self.hosting.connect())
        if not self.external_servers:
            self.store.check_cause = functools.partial(files.check_room, settings.home)
        if self.hosting.mode is not Mode.LASTING:
            atexit.register(self.hosting.leave, self.store)
        self.reader, self.editor = Reader(self.store), Editor(self.store)
        self._checked = 0.0
        self._detach: threading.Event | None = None
        try:
            self.store.check_format()
        except BadInput:
            if not self.external_servers and "scheduler" not in service.processes(settings.home):
                service.shut_down(settings)  # Without a scheduler, nothing else would ever stop the servers.
            raise
        if going_back.is_noted(settings.home):
            self._mend_earlier_state()
        try:
            if purpose is Purpose.STOP:
                self.project = find_project(settings, self.reader)
            else:
                self.project = apply_settings(settings, self.reader, self.warn, submitting=purpose is Purpose.SUBMIT)
            if purpose in (Purpose.WORK, Purpose.SUBMIT):
                self.resume()
        finally:
            self.keep_alive()

    def _mend_earlier_state(self) -> None:
        from ..ledger.recovery import relocation
        from ..servers.copies.backup import restored_logs

        home = self.settings.home
        script_id = relocation.renumber(self.store, going_back.last_script_id(home))
        relocation.use_copies(self.store, restored_logs(home))
        if going_back.is_restored(home):
            relocation.end_blocks(self.store)
            self.editor.finish_deferred_steps()
        going_back.mended(home, script_id)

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
            self.hosting.start_scheduler(self.store)

    def check_scheduler(self) -> None:
        """Works like `keep_alive`, but looks at once."""
        self._checked = 0.0
        self.keep_alive()

    def wait_for_scheduler(self) -> None:
        self.hosting.needs_scheduler, self._checked = True, 0.0
        # The servers' batch job may wait in the queue for any time.
        deadline = math.inf if self.settings.broker.site else time.monotonic() + _SCHEDULER_SECONDS
        while not self.with_retry(self.has_scheduler):
            if time.monotonic() > deadline:
                said = files.last_lines(files.log_path(self.settings.home, "scheduler"))
                raise Unreachable(f"no scheduler started{describe_limits()}. {said}")
            time.sleep(0.05)

    def attach(self) -> None:
        """Says that this client may submit more when its jobs have ended, so idle blocks wait a little for it."""
        if self._detach is None:
            self._detach = threading.Event()
            self._listener = listen(self.store, {ATTACHED: lambda: None}, self._detach, _LISTENING_SECONDS)

    def detach(self) -> None:
        if self._detach:
            self._detach.set()

    def has_scheduler(self) -> bool:
        return has_scheduler(self.reader)

    def with_retry(self, action: Callable[[], T], patience: float = _PATIENCE) -> T:
        """Runs an action that is safe to repeat, and retries it while the servers restart or move.

        Only a patient caller waits for the user to make room on a full disk.
        """
        said: set[type] = set()

        def may_pass(error: BaseException) -> bool:
            is_lasting = isinstance(error, ServerJobFailed) or (isinstance(error, DiskFull) and patience <= _PATIENCE)
            if is_lasting or not isinstance(error, Unreachable):
                return False
            if isinstance(error, DiskFull) and DiskFull not in said:
                said.add(DiskFull)
                self.warn(f"{error}; waiting for that")
            return True

        try:
            self.keep_alive()
            return action()
        except Unreachable as error:
            if not may_pass(error):
                raise
            is_moving = bool(self.settings.broker.site)  # Each of the servers' batch jobs takes them over.
            if not (said or is_moving) and (self.external_servers or service.processes(self.settings.home)):
                self.notify(f"{str(error).rstrip('.')}; trying again")
        import tenacity

        def again() -> T:
            self.store.use(self.hosting.connect())
            self.check_scheduler()
            return action()

        retry, waits = tenacity.retry_if_exception(may_pass), tenacity.wait_exponential(0.1, 2)
        return tenacity.Retrying(retry=retry, wait=waits, stop=tenacity.stop_after_delay(patience), reraise=True)(again)

    def batch(self, name: str) -> BatchRecord:
        """Returns the batch of this name, of any project. Unless one has that name, `last` is this project's newest."""
        if record := self.reader.batch(name):
            if record.project in (None, self.project.number):
                return record
            # Each project has its own form of the names that pilotq chooses, such as `sbatch`.
            return self.reader.batch(f"{name}-p{self.project.number}") or record
        if name != "last":
            raise unknown("batch", name, (batch.name for batch in self.reader.batches()))
        own, others = self.batches()
        if not own:
            elsewhere = f"; `pilotq batches --all` lists {len(others):,} of other projects" if others else ""
            raise BadInput(f"this project has no batch yet, so `last` stands for none{elsewhere}")
        return own[-1]

    def batches(self) -> tuple[list[BatchRecord], list[BatchRecord]]:
        """Returns this project's batches and those of the others, oldest first."""
        every, numbers = self.reader.batches(), (None, self.project.number)
        return [one for one in every if one.project in numbers], [one for one in every if one.project not in numbers]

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
        if self._detach:
            self._listener.join(1)
        self.store.close()
