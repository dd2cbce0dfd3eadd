"""A thread of the scheduler that does one kind of work, so that nothing it waits for delays any other."""

import contextlib
import logging
import threading
from abc import ABC, abstractmethod

from ..config.errors import BadInput, PilotqError, Unreachable
from ..ledger.store.connection import Deposed

log = logging.getLogger(__name__)


class Worker(ABC):
    def __init__(self, name: str) -> None:
        self._wakeup = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)

    @abstractmethod
    def step(self) -> float:
        """Does one round of work, and returns how many seconds to wait before the next, unless it is woken."""

    def finish(self) -> None:  # noqa: B027
        """Cleans up after the last step, in the worker's own thread."""

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._wakeup.set()

    def stop(self) -> None:
        self._stopped = True
        self.wake()

    def join(self, seconds: float) -> None:
        if self._thread.is_alive():
            self._thread.join(seconds)

    def _work(self) -> None:
        while not self._stopped:
            self._wakeup.clear()
            try:
                pause = self.step()
            except Deposed:
                break
            except Unreachable:
                pause = 0.5  # The main loop reports this error.
            except BadInput as error:
                log.error("%s: %s", self._thread.name, error)
                pause = 5.0
            except Exception:
                log.exception("%s failed, and will try again", self._thread.name)
                pause = 5.0
            self._wakeup.wait(0 if self._stopped else pause)
        with contextlib.suppress(PilotqError):
            self.finish()
