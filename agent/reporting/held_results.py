"""Holds a result back until it is clear that the end of the block did not cause it. Nothing here does any I/O.

A batch system ends a block by signalling its processes one at a time, often the deepest first. In `sleep 300; echo`,
the shell can then exit with 0 before the agent has heard anything. docs/reference/guarantees.md goes through the cases.
"""

import math
import signal
from collections.abc import Iterable

from ...ledger.sync import Claim
from ...model.states import RunOutcome
from ..run import Run, Stop

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGKILL, signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)
# A shell reports a signal as 128 plus its number.
_ENDED_BY_SIGNAL = {status for number in _ENDING_SIGNALS for status in (-number, 128 + number)}
_LONGEST, _LEAST_IN_ALLOCATION, _LEAST_FOR_FAILURE, _NEGLIGIBLE = 1.0, 0.1, 0.03, 0.005
_AFTER_CONTINUE = 2.0


def hold_seconds(run: Run, *, in_allocation: bool) -> float:
    """A longer job can afford a longer wait. Outside an allocation, nothing is expected to signal the jobs."""
    if run.status is None or (run.stop and run.stop.outcome is not RunOutcome.FAILED):
        return 0.0
    if run.grant.hosts or (run.status in _ENDED_BY_SIGNAL and not run.stop):
        return _LONGEST
    if not (run.status or run.had_children):
        return 0.0
    ran = run.ended - run.started
    seconds = max(ran, _LEAST_IN_ALLOCATION) if in_allocation else max(ran / 20, _LEAST_FOR_FAILURE * bool(run.status))
    return min(seconds, _LONGEST) if seconds > _NEGLIGIBLE else 0.0


class HeldResults:
    """Times are on the monotonic clock."""

    def __init__(self, *, in_allocation: bool) -> None:
        self._in_allocation = in_allocation
        self._until: dict[Run, float] = {}
        self._unconfirmed: dict[Claim, float] = {}  # The other nodes of these jobs must show life after that time.
        self._signalled_at, self._wary_until = math.inf, -math.inf

    def __bool__(self) -> bool:
        return bool(self._until)

    def signalled(self, now: float) -> None:
        self._signalled_at = min(self._signalled_at, now)

    def continued(self, now: float) -> None:
        """Slurm sends CONT to all of a block's processes before it sends TERM to any."""
        self._wary_until = now + _AFTER_CONTINUE

    def hold(self, run: Run, now: float, *, until_closing: bool = False) -> bool:
        """Returns False if the result may be reported at once."""
        if run.stop and run.stop.outcome is not RunOutcome.FAILED:
            return False
        until = math.inf if until_closing else run.ended + hold_seconds(run, in_allocation=self._in_allocation)
        # The hold may have passed while the job's leftovers were stopped, but its other nodes must still show life.
        if max(until, self._wary_until) <= now < self._signalled_at and not run.grant.hosts:
            return False
        self._until[run] = max(until, self._wary_until)
        if run.grant.hosts:
            self._unconfirmed[run.claim] = until
        return True

    def release(self, now: float, closing: Stop | None) -> list[Run]:
        """Returns the runs to report. One that the block's end may have touched is marked as interrupted."""
        released = []
        for run, until in self._until.items():
            is_unconfirmed, until = run.claim in self._unconfirmed, max(until, self._wary_until)
            if closing and (self._signalled_at < until or until == math.inf or is_unconfirmed):
                run.stop = closing
            elif now < until or is_unconfirmed or self._signalled_at < until:
                continue
            released.append(run)
        for run in released:
            del self._until[run]
            self._unconfirmed.pop(run.claim, None)
        return released

    def next_due(self, now: float) -> float:
        return min((until for until in self._until.values() if until > now), default=math.inf)

    def to_confirm(self, now: float) -> list[tuple[str, int, float]]:
        return [(*claim, since) for claim, since in self._unconfirmed.items() if since <= now]

    def confirmed(self, claims: Iterable[Claim]) -> None:
        for claim in claims:
            self._unconfirmed.pop(claim, None)
