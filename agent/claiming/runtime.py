"""Estimates how fast a queue's jobs end on this agent, and so how many are worth prefetching."""

import math
from collections.abc import Iterable

HORIZON = 0.25
MOST_AHEAD = 512


class RuntimeEstimator:
    def __init__(self) -> None:
        self._mean = math.inf
        self._last_end = -math.inf

    def record(self, started: float, ended: float) -> None:
        seconds = max(ended - started, 1e-4)
        # One long job replaces the mean at once, because jobs that are prefetched behind it would have to wait.
        slower = seconds > max(2 * self._mean, HORIZON)
        self._mean = seconds if slower or self._mean == math.inf else 0.8 * self._mean + 0.2 * seconds
        self._last_end = ended

    def is_short(self, now: float) -> bool:
        """Says whether each slot needs a new job within the horizon."""
        return self._mean < HORIZON and self.has_just_ended(now)

    def has_just_ended(self, now: float) -> bool:
        return now - self._last_end < 2 * HORIZON

    def turnover(self, slots: int) -> int:
        """Returns how many jobs this number of slots runs within the horizon."""
        return min(math.ceil(slots * HORIZON / self._mean), max(MOST_AHEAD, slots))

    def ending_soon(self, starts: Iterable[float], now: float) -> int:
        """Returns how many slots should come free within the horizon, going by when their jobs started."""
        due = sum(abs(now - started - self._mean) < HORIZON for started in starts)
        return self.turnover(due) if self._mean < HORIZON else due
