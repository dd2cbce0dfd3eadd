"""The scheduler as a process: it stands by, leads, and stops when it is told to or when all is idle."""

import contextlib
import ctypes
import logging
import os
import secrets
import signal
import socket
import time
from pathlib import Path

from ..config.contact import Contact
from ..config.errors import Unreachable
from ..ledger.editor import Editor
from ..ledger.leader import Leader
from ..ledger.reader import Reader
from ..ledger.store.connection import Deposed, Store
from ..model.states import RequestedState
from ..servers.supervision.process import has_died, own_process_id
from .active import ActiveScheduler
from .leases import outage_threshold

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
_M_ARENA_MAX = -8
_REPLY_SECONDS = 10.0


class Service:
    """The scheduler's main loop. With `idle_stop`, it ends after that many seconds with no job, block or client."""

    def __init__(self, contact: Contact, for_nodes: Contact, home: Path, idle_stop: float | None) -> None:
        self._store, self._for_nodes, self._home = Store(contact, _REPLY_SECONDS), for_nodes, home
        self._idle_stop = idle_stop
        self._reader, self._editor = Reader(self._store), Editor(self._store)
        self._signalled = self._done = False
        self._looked = self._needed = time.monotonic()

    def run(self) -> int:
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
        with contextlib.suppress(AttributeError):  # Only glibc has this.
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)  # Each thread would reserve 64M, and login nodes limit that.
        logging.getLogger("pika").setLevel(logging.CRITICAL)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        # The identity never changes, so that after losing Redis the scheduler need not wait for its own lease to end.
        identity, standing_by = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}", False
        while not (self._signalled or self._done):
            with contextlib.suppress(Unreachable, Deposed):
                leader = Leader(self._store, identity, own_process_id())
                self._store.check_format()
                present = self._reader.scheduler()
                dead = present["id"] if present and has_died(present) else None
                if leader.renew(outage_threshold(self._reader.sites()), None, dead=dead):
                    log.info("leading, with epoch %d", leader.epoch)
                    standing_by = False
                    ActiveScheduler(leader, self._home, self._for_nodes).serve(self._is_over)
                    leader.resign()
                    continue
                if not standing_by:
                    log.info("standing by, because another scheduler leads")
                standing_by = True
                self._is_over()
            time.sleep(0.25)
        log.info("stopped")
        # To the supervisor, 0 means that nothing needs the servers any more.
        return 0 if self._done or self._idle_stop is None else 128 + signal.SIGTERM

    def _on_signal(self, *_: object) -> None:
        self._signalled = True

    def _is_over(self) -> bool:
        now = time.monotonic()
        if now - self._looked > _LOOK_SECONDS and not self._signalled:
            self._looked, requested_state = now, self._reader.requested_state()
            has_blocks = any(map(self._reader.has_live_blocks, self._reader.site_names()))
            if self._idle_stop is None:
                self._done = requested_state is RequestedState.DOWN and not has_blocks
                self._editor.note_client(60)
            elif (
                requested_state is RequestedState.UP
                or has_blocks
                or (requested_state is not RequestedState.DOWN and self._has_work())
            ):
                self._needed = now
            else:
                self._done = now - self._needed > self._idle_stop and not self._reader.has_client()
        return self._signalled or self._done

    def _has_work(self) -> bool:
        snapshot = self._reader.snapshot(())
        return snapshot.deferred_steps + snapshot.hooks > 0 or any(not group.paused for group in snapshot.groups)
