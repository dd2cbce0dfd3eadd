"""Simulated time."""

from heapq import heappop, heappush
from itertools import count


class Clock:
    def __init__(self, now=0.0):
        self.now = now
        self._events = []
        self._order = count()

    def at(self, time, action, *arguments):
        heappush(self._events, (time, next(self._order), action, arguments))

    def after(self, delay, action, *arguments):
        heappush(self._events, (self.now + delay, next(self._order), action, arguments))

    def run_until(self, finished, limit=30 * 86400):
        while not finished():
            if not self._events or self.now > limit:
                raise RuntimeError("the simulated workload does not finish")
            self.now, _, action, arguments = heappop(self._events)
            action(*arguments)
