"""One run of a job, from its claim to its result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..ledger.sync import Grant
from ..model.reasons import Reason
from ..model.shape import Shape
from ..model.states import RunOutcome


class Stop(NamedTuple):
    """Why the agent ended a run."""

    outcome: RunOutcome
    reason: Reason


class Devices(NamedTuple):
    """The GPUs and CPUs that are a run's own. It has no CPUs if it is not pinned."""

    gpus: tuple[str, ...] = ()
    cpus: tuple[int, ...] = ()


NO_DEVICES = Devices()


def failure(reason: Reason) -> Stop:
    return Stop(RunOutcome.FAILED, reason)


@dataclass(slots=True, eq=False)
class Run:
    """Times are on the monotonic clock."""

    grant: Grant
    queue: str
    shape: Shape
    granted: float
    devices: Devices = NO_DEVICES
    started: float = 0.0
    ended: float = 0.0
    time_given: float = 0.0
    folder: str | None = None  # A job with inputs or outputs has a folder of its own.
    setup_mark: str | None = None  # This file tells whether its `setup` got as far as its command.
    log_from: int = 0
    log_last: int | None = None
    output_bytes: int = 0
    stderr_tail: bytes = b""
    last_output: float = 0.0
    cpu_marks: tuple[tuple[float, float], ...] = ()  # Each has a time, and the CPU seconds of its processes until then.
    max_rss: int = 0
    cpu_time: float | None = None
    had_children: bool = True  # This is false only for a Python call that is known to have ended no process.
    status: int | None = None  # This is the exit code, or minus the signal's number.
    value: str | None = None  # This is a Python call's result.
    exception: str = ""  # This is what it raised, in one line.
    result: str | None = None  # This is the JSON that a command wrote to $PILOTQ_RESULT.
    progress: str | None = None  # This is what that file held at the last look.
    is_retried_exception: bool = False  # A Python call has raised one of those that its `retry_on` names.
    stop: Stop | None = None
    doom: Stop | None = None  # It may go on, but this becomes its `stop` at its end.
    doomed_at: float = 0.0
    is_warned: bool = False  # It has had the signal that its script wants before its time limit.
    # Each of these entries of its record is a token and a text. See provenance/record.py.
    inputs_record: Sequence[tuple[str, str]] = ()
    record: Sequence[tuple[str, str]] = ()
    is_announced: bool = False  # The ledger has been sent its record so far.

    def condemn(self, stop: Stop, now: float) -> None:
        if not self.doom:
            self.doom, self.doomed_at = stop, now

    def mark_cpu(self, now: float, seconds: float) -> None:
        if not self.cpu_marks or now - self.cpu_marks[-1][0] > 1:
            self.cpu_marks = (*self.cpu_marks[-1:], (now, seconds))

    @property
    def claim(self) -> tuple[str, int]:
        return self.grant.id, self.grant.ticket
