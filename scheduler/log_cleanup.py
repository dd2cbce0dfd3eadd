"""Takes the output of forgotten jobs off the disk. A log that is still needed is erased in part."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from ..ledger.logs import Logs
from ..ledger.reader import Reader
from ..ledger.store.connection import Store
from ..model.output import HEADER, MAGIC
from ..remote.connect import runner_for
from ..remote.erase import erase
from ..remote.errors import SiteError
from ..servers import service
from .worker import Worker

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 30.0
_COMPACTING_SHARE = 0.02


def clean_logs(store: Store, home: Path, notify: Callable[[str], None]) -> None:
    """What can't be done now stays noted in the ledger."""
    logs = Logs(store)
    spare = logs.to_clean()
    sites = Reader(store).all_sites() if spare else {}
    for name in {one.site for one in spare} & sites.keys():
        runner, own = runner_for(sites[name], home), [one for one in spare if one.site == name]
        try:
            runner.remove(*(one.path for one in own if one.is_removable))
            for one in own:
                if not one.is_removable:
                    where = runner.path(one.path), len(MAGIC), HEADER.format
                    runner.call(f"erase output in {one.path}", erase, *where, one.last_tickets)
                logs.cleaned(one)
        except SiteError as error:
            notify(f"forgotten output at {name} will be removed later: {error}")


def compact_ledger(store: Store, home: Path) -> bool:
    """Only private servers are pilotq's to compact. Returns whether there was anything to do."""
    return "redis" in service.processes(home) and Logs(store).compact_ledger()


class LogCleaner(Worker):
    def __init__(self, store: Store, home: Path) -> None:
        super().__init__("forgotten output")
        self._store, self._home = store, home
        self._compact_at = 0.0

    def step(self) -> float:
        clean_logs(self._store, self._home, log.info)
        began = time.monotonic()
        if began < self._compact_at:
            return min(self._compact_at - began, _SWEEP_SECONDS)
        if compact_ledger(self._store, self._home):
            # A large ledger takes seconds, so it is not done for each of many batches.
            self._compact_at = began + (time.monotonic() - began) / _COMPACTING_SHARE
        return _SWEEP_SECONDS
