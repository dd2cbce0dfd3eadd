"""Estimates how long a batch has left. It does no I/O."""

from collections import deque

from ....model.records import BatchRecord
from ....model.states import JobState

_WINDOW_SECONDS = 30.0
_LEAST_SECONDS = 3.0
_RUNS_PER_WINDOW = 5


class Forecast:
    """Estimates one batch's time left from successive readings, assuming that it keeps its current cores."""

    def __init__(self) -> None:
        self._looks: deque[tuple[float, int]] = deque()

    def time_left(self, batch: BatchRecord, now: float) -> float | None:
        self._looks.append((now, batch.total - batch.unfinished))
        while now - self._looks[0][0] > _WINDOW_SECONDS:
            self._looks.popleft()
        if not batch.unfinished or batch.paused or not batch.number("runs"):
            return None
        run_time, running = batch.number("run_seconds") / batch.number("runs"), batch.counts[JobState.RUNNING]
        span, ended = (last - first for last, first in zip(self._looks[-1], self._looks[0], strict=True))
        # The rate at which jobs end includes all overhead, but is erratic until several rounds of jobs have run.
        if ended > 0 and span >= max(_LEAST_SECONDS, _RUNS_PER_WINDOW * run_time):
            return batch.unfinished * span / ended
        if running:
            return run_time * (batch.unfinished - running / 2) / running
        return None
