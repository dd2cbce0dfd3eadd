"""Implements `run --here --resubmit`, which queues the user's batch script again as its time runs out."""

import math
import time

from ...config.errors import BadInput, PilotqError
from ...config.site import HERE
from ...lrm.resubmit import resubmitter
from ...model.records import BatchRecord
from .target import SubmitTarget


class Resubmitter:
    def __init__(self, target: SubmitTarget, batch: str | None) -> None:
        """It refuses at once what could not work at the end."""
        if not target.here:
            raise BadInput("--resubmit is for `run --here` in a batch script")
        if not batch:
            raise BadInput("--resubmit needs a name for the batch, so that the next run resumes it; add --batch NAME")
        self._target, self._batch, self._submit = target, batch, resubmitter(target.allocation)
        left = target.end_time and target.end_time - time.time()
        self._deadline = time.time() + target.sites()[HERE].usable_time(left) if left else math.inf
        self._ended_before = 0

    def begin(self) -> None:
        batch = self._target.session.reader.batch(self._batch)
        self._ended_before = _ended(batch) if batch else 0

    def check(self) -> None:
        """Raises when the agents' time is over, having submitted the script if that is of use."""
        if time.time() < self._deadline - 1:
            self._target.check()
            return
        session = self._target.session
        batch, groups = session.batch(self._batch), session.reader.snapshot(()).groups
        can_save = any(group.batch == batch.name and group.shape.checkpoint and group.running for group in groups)
        left = f"this allocation's time is over, with {batch.unfinished:,} of {batch.total:,} jobs unfinished"
        if batch.paused or not (can_save or _ended(batch) > self._ended_before):
            cause = "the batch is paused" if batch.paused else "no job has ended in it; ask for more time"
            raise PilotqError(f"{left}. The script was not submitted again, because {cause}")
        raise PilotqError(f"{left}. The script was submitted again, as the batch job {self._submit()}")


def _ended(batch: BatchRecord) -> int:
    return batch.total - batch.unfinished
