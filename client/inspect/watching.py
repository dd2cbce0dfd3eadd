"""Waits for jobs to end."""

import functools
import time
from collections.abc import Iterator

from ...model.records import BatchRecord, JobRecord
from ...model.states import (
    UNFINISHED,
    JobState,
)
from ...model.text import counted
from ..session import Session
from .why.blockers import Blockers

_LOOK_SECONDS, _GATHER_SECONDS = 0.25, 0.05
_FEW = 20
OUTAGE_SECONDS = 3600.0


def watch(
    session: Session,
    name: str,
    position: str,
    *,
    notable: bool = False,
    timeout: float | None = None,
    through_pause: bool = False,
) -> Iterator[tuple[BatchRecord, list[JobRecord]]]:
    """Repeatedly yields the batch and the jobs that newly ended, starting at `position`, until the batch settles.

    With `notable`, jobs that are done and wrote nothing are left out. With `through_pause`, it goes on while the user
    has paused the batch.
    """
    deadline, settled = None if timeout is None else time.monotonic() + timeout, False
    blockers = Blockers(session, name)

    def look(wait: float) -> tuple[str, list[JobRecord], BatchRecord]:
        after, jobs = session.reader.ended(name, position, wait, notable=notable)
        record = session.batch(name)
        if after == position and not is_settled(record):
            blockers.check()
        return after, jobs, record

    def is_settled(record: BatchRecord) -> bool:
        return record.settled and not (through_pause and record.unfinished and record.is_paused_by_user)

    wait, unfinished = 0.0, 0
    while True:
        after, jobs, record = session.with_retry(functools.partial(look, wait), OUTAGE_SECONDS)
        # Jobs may have ended between the two reads, so a settled batch is read once more.
        if settled and after == position and is_settled(record):
            return
        position, settled = after, is_settled(record)
        yield record, jobs
        left = _LOOK_SECONDS if deadline is None else deadline - time.monotonic()
        if left <= 0 and not settled:
            raise TimeoutError(f"the batch {name} has {counted(record.unfinished, 'unfinished job')}")
        wait = 0.0 if settled else min(left, _LOOK_SECONDS)
        # While jobs with no output end a few at a time and many still wait, a short sleep saves reads.
        if not jobs and 0 < unfinished - record.unfinished < _FEW < record.counts[JobState.WAITING]:
            time.sleep(min(wait, _GATHER_SECONDS))
        unfinished = record.unfinished


def wait_for_job(session: Session, job_id: str, timeout: float | None = None) -> JobRecord | None:
    """Waits for the job to end and returns it, or returns None if its batch is paused first."""
    batch = job_id.partition("/")[0]
    for _ in watch(session, batch, session.reader.end_position(batch), notable=True, timeout=timeout):
        job = session.with_retry(lambda: session.reader.job(job_id))
        if job and job.state not in UNFINISHED and "stopping" not in job.fields:
            return job
    return None
