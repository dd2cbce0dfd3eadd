"""Carries reports to the ledger from a thread of its own, so that the main loop never waits for Redis."""

import logging
import queue
import threading
from collections.abc import Callable

import tenacity

from ...config.errors import Unreachable
from ...ledger.sync import AgentLedger, Answer, Report

log = logging.getLogger(__name__)


class LedgerSync:
    """One report is under way at a time, and is sent again until it arrives."""

    def __init__(
        self,
        ledger: AgentLedger,
        prepare: Callable[[Report], None],
        reconnect: Callable[[], None],
        on_answer: Callable[[Report, Answer | BaseException], None],
    ) -> None:
        self._ledger, self._prepare, self._reconnect, self._on_answer = ledger, prepare, reconnect, on_answer
        self._reports: queue.SimpleQueue[Report] = queue.SimpleQueue()
        self.trouble: str | None = None
        threading.Thread(target=self._work, name="ledger", daemon=True).start()

    def send(self, report: Report) -> None:
        self._reports.put(report)

    def _work(self) -> None:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unreachable),
            # The jitter keeps thousands of agents from returning in step.
            wait=tenacity.wait_random_exponential(0.1, 2),
            before=lambda _: self._reconnect(),
        )
        while report := self._reports.get():
            answer: Answer | BaseException
            try:
                self._prepare(report)
                try:
                    answer = self._ledger.sync(report)
                except Unreachable as error:
                    log.warning("%s", error)
                    self.trouble = str(error)
                    answer = retrying(self._ledger.sync, report)
                    log.info("Redis answers again")
                    self.trouble = None
            except Exception as error:
                answer = error
            self._on_answer(report, answer)
