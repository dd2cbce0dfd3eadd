"""Keeps the agent's lease while its regular calls to the ledger are held up."""

import contextlib
import threading
import time

from ...config.errors import PilotqError
from ...config.site import Site
from ...ledger.sync import AgentLedger


class Heartbeat:
    """Starting a job and syncing the log wait for the shared file system, which can stall for minutes.

    This thread touches no file. It gives up after `orphan_timeout`, so the jobs of an agent that is stuck for good
    are requeued in the end.
    """

    def __init__(self, ledger: AgentLedger, site: Site) -> None:
        self._ledger, self._site = ledger, site
        self._synced_at = time.monotonic()
        threading.Thread(target=self._work, name="heartbeat", daemon=True).start()

    def synced(self) -> None:
        self._synced_at = time.monotonic()

    def _work(self) -> None:
        while True:
            time.sleep(self._site.lease / 5)
            if self._site.lease / 3 < time.monotonic() - self._synced_at < self._site.orphan_timeout:
                with contextlib.suppress(PilotqError):  # The regular call reports it.
                    self._ledger.heartbeat()
