"""Decides when --halt stops a run, and what the run's exit status is."""

import math
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from ...config.errors import BadInput

_MOST_FAILURES = 101
_SHORT = {"1": "soon,fail=1", "2": "now,fail=1", "-1": "soon,success=1", "-2": "now,success=1"}


class Counted(StrEnum):
    FAIL = "fail"
    SUCCESS = "success"
    DONE = "done"


class Halt(NamedTuple):
    at_once: bool  # Otherwise running jobs may end.
    counted: Counted
    amount: float
    is_percent: bool

    @property
    def max_fails(self) -> str | None:
        """The ledger keeps to this limit itself, so that no job starts between a failure and the halt."""
        return f"{self.amount:g}{'%' * self.is_percent}" if self.counted is Counted.FAIL else None


def read_halt(text: str | None) -> Halt | None:
    if text in (None, "never", "0"):
        return None
    assert text is not None
    whole = _SHORT.get(text, f"soon,fail={text}" if re.fullmatch(r"\d+%", text) else text)
    match = re.fullmatch(r"(now|soon),(fail|success|done)=(?:(\d{1,6})|(\d{1,3}(?:\.\d{1,3})?)%)", whole, re.ASCII)
    if not match or not 0 < float(match[3] or match[4]) <= (math.inf if match[3] else 100):
        raise BadInput(f"--halt {text[:40]}: write it like now,fail=1 or soon,fail=20%; it also counts success or done")
    return Halt(match[1] == "now", Counted(match[2]), float(match[3] or match[4]), bool(match[4]))


@dataclass
class Tally:
    halt: Halt | None
    total: int
    ended: int = 0
    failed: int = 0
    halted_with: int | None = None

    def add(self, status: int) -> bool:
        """Counts a job's exit status, and says whether it halts the run."""
        self.ended += 1
        self.failed += bool(status)
        if not (halt := self.halt) or self.halted_with is not None:
            return False
        counts = {Counted.FAIL: self.failed, Counted.SUCCESS: self.ended - self.failed, Counted.DONE: self.ended}
        needed = self.total * halt.amount / 100 if halt.is_percent else halt.amount
        if counts[halt.counted] < needed:
            return False
        self.halted_with = 0 if halt.counted is Counted.SUCCESS else status if needed == 1 else self.status
        return True

    @property
    def status(self) -> int:
        if self.halted_with is not None:
            return self.halted_with
        if self.halt and self.halt.is_percent:
            return math.ceil(100 * self.failed / max(self.total, 1))
        return min(self.failed, _MOST_FAILURES)
