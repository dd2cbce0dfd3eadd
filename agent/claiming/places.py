"""Keeps an agent's places under a `max_running` or a pool filled with short jobs. Nothing here does any I/O.

The scheduler gives a place out with a job. A job's successor may take that place only until the next report, which
otherwise hands it back. So the ledger counts every job that runs, and the limit is never exceeded.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from ...ledger.sync import Answer, Claim, Grant, Report
from ...model.shape import Shape
from ..run import Run
from .runtime import RuntimeEstimator

_SECONDS_AFTER_FAILURE = 0.2


@dataclass
class _Line:
    """The jobs of one batch and shape."""

    last: Run
    running: int = 0
    free: int = 0
    waiting: deque[Run] = field(default_factory=deque)
    runtime: RuntimeEstimator = field(default_factory=RuntimeEstimator)
    was_refused: bool = False  # The ledger gave fewer successors than were asked for.
    failed_at: float = -math.inf

    def wanted(self, now: float) -> int:
        places = self.running + self.free
        is_flowing = self.runtime.is_short(now) and now - self.failed_at > _SECONDS_AFTER_FAILURE
        return self.runtime.turnover(places) if places and is_flowing else 0


class Places:
    def __init__(self) -> None:
        self._lines: dict[tuple[str, str], _Line] = {}
        self._asked: list[_Line] = []
        self._ended: list[Claim] = []
        self._given_up: list[Claim] = []

    @property
    def has_successors(self) -> bool:
        return any(line.waiting for line in self._lines.values())

    def has_news(self, now: float) -> bool:
        lines = (line for line in self._lines.values() if not line.was_refused)
        has_free_place = any(line.free for line in self._lines.values()) and bool(self._ended)
        return has_free_place or any(2 * len(line.waiting) < line.wanted(now) for line in lines)

    def started(self, run: Run) -> None:
        line = self._lines.get(_key(run)) or self._lines.setdefault(_key(run), _Line(run))
        line.last, line.running = run, line.running + 1

    def ended(self, run: Run) -> None:
        """A failure may halt the batch, so no job follows it unasked."""
        line = self._lines[_key(run)]
        line.running -= 1
        if run.stop or run.status:
            line.failed_at = run.ended
            self._given_up += _emptied(line)
        else:
            line.free += 1
            line.runtime.record(run.started, run.ended)
            self._ended.append(run.claim)

    def to_start(self, has_room_for: Callable[[Shape], bool], oldest: float) -> Iterator[Run]:
        """Successors that were granted before `oldest` stay where they are, and go back with the next report."""
        for line in self._lines.values():
            while (
                line.free and line.waiting and line.waiting[0].granted > oldest and has_room_for(line.waiting[0].shape)
            ):
                line.free -= 1
                yield line.waiting.popleft()

    def to_return(self, oldest: float, revoked: Collection[Claim] = ()) -> list[Claim]:
        """The last comes first, because each goes to the front of the ledger's list."""
        returned, self._given_up = self._given_up, []
        for line in self._lines.values():
            is_late = line.waiting and line.waiting[0].granted <= oldest
            if is_late or (revoked and any(run.claim in revoked for run in line.waiting)):
                returned += _emptied(line)
        return returned

    def fill(self, report: Report, may_follow: Callable[[Run], bool], now: float) -> None:
        """Call this once the report has its results."""
        reported = {(result["id"], result["ticket"]) for result in report.results} if self._ended else ()
        report.vacated, self._ended, self._asked = [claim for claim in self._ended if claim not in reported], [], []
        for key, line in list(self._lines.items()):
            # Those that have found no room, or have lost their places, go back before a later job gets ahead of them.
            if line.waiting and (line.free or not line.running):
                report.returns += _emptied(line)
            elif (missing := line.wanted(now) - len(line.waiting)) > 0 and may_follow(line.last):
                report.successors.append((line.last.grant.id, missing))
                self._asked.append(line)
            elif not (line.running or line.waiting):
                del self._lines[key]
            line.free, line.was_refused = 0, line.was_refused or (line.wanted(now) > 0 and not may_follow(line.last))

    def answered(self, report: Report, answer: Answer, run_of: Callable[[Grant, str], Run]) -> list[Run]:
        """Returns the successors that have been granted."""
        granted = []
        rows = itertools.zip_longest(self._asked, report.successors, answer.successors)
        for line, (_, wanted), given in rows:
            grants, places = given or ([], 0)
            runs = [run_of(grant, line.last.queue) for grant in grants]
            line.waiting.extend(runs)
            line.free, line.was_refused = line.free + places, len(runs) < wanted
            granted += runs
        return granted


def _key(run: Run) -> tuple[str, str]:
    return run.grant.id.partition("/")[0], run.grant.shape or run.queue


def _emptied(line: _Line) -> list[Claim]:
    claims = [run.claim for run in reversed(line.waiting)]
    line.waiting.clear()
    return claims
