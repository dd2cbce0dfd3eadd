"""Follows a parallel line's batch: it prints and logs each job, and halts the run."""

from collections.abc import Callable
from typing import BinaryIO

from ...client.control.changing import await_stops, resume_cancelled
from ...client.inspect.output.joining import SubmittedOrder
from ...client.inspect.watching import watch
from ...client.session import Session
from ...model.records import BatchRecord, JobRecord
from ...model.states import JobState
from . import joblog
from .halting import Halt, Tally


def follow(
    session: Session,
    batch: str,
    *,
    halt: Halt | None,
    keep_order: bool,
    log: BinaryIO | None,
    show: Callable[[JobRecord], int],
    show_running: Callable[[JobRecord], None] | None,
    tick: Callable[[BatchRecord], None],
) -> int:
    """Returns the exit status. `show` prints an ended job's output, and returns its size."""
    record = session.batch(batch)
    if record.counts[JobState.CANCELLED]:  # An earlier run with this --batch was interrupted.
        resume_cancelled(session, record)
    tally = Tally(halt, record.total)
    order = SubmittedOrder(session, batch) if keep_order else None

    def report(jobs: list[JobRecord]) -> None:
        # A job is logged after its output, so that --resume loses none.
        for job in jobs:
            received = show(job)
            if log:
                log.write(joblog.row(job, received))

    for record, ended in watch(session, batch, "0", through_pause=True):
        counted, stop = [], False
        for job in ended:
            if stop or (tally.halted_with is not None and job.state is JobState.CANCELLED):
                continue
            counted.append(job)
            value, signal = joblog.ending(job)
            if tally.add(128 + signal if signal else value % 256):
                assert halt
                session.notify(f"halting after {job.id}")
                stop = halt.at_once
                _halt(session, batch, at_once=stop)
        report(order.add(counted) if order else counted)
        if stop:
            break
        if show_running:
            for job in session.with_retry(session.reader.running_jobs):
                if job.batch == batch and (not order or job.id == order.awaited):
                    show_running(job)
        tick(record)
    report(order.rest() if order else [])
    if tally.halted_with is None and record.unfinished:
        session.notify(f"{batch} is paused, because {record.paused}")
        tally.failed += record.unfinished
    return tally.status


def _halt(session: Session, batch: str, *, at_once: bool) -> None:
    if at_once:
        session.editor.cancel_batch(batch)
        await_stops(session, batch)
        return
    session.editor.pause(batch)
    for page in session.reader.member_pages(batch):
        session.editor.cancel_jobs(page, unstarted=True)
    session.editor.resume(batch)  # A job that has started may still need another try.
