"""One run of a job, from its claim to its result."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..ledger.sync import Grant
from ..model.reasons import Reason
from ..model.shape import Shape
from ..model.states import RunOutcome


class Stop(NamedTuple):
    """Why the agent ended a run."""

    outcome: RunOutcome
    reason: Reason


def failure(reason: Reason) -> Stop:
    return Stop(RunOutcome.FAILED, reason)


@dataclass(slots=True, eq=False)
class Run:
    """Times are on the monotonic clock."""

    grant: Grant
    queue: str
    shape: Shape
    granted: float
    gpus: list[str] = field(default_factory=list)
    started: float = 0.0
    ended: float = 0.0
    time_given: float = 0.0
    folder: str | None = None  # its own, if it has inputs or outputs
    log_from: int = 0
    log_last: int | None = None
    output_bytes: int = 0
    stderr_tail: bytes = b""
    max_rss: int = 0
    status: int | None = None  # the exit code, or minus the signal
    value: str | None = None  # a Python call's result
    stop: Stop | None = None

    @property
    def claim(self) -> tuple[str, int]:
        return self.grant.id, self.grant.ticket
