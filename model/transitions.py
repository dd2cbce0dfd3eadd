"""Every legal change of a job's or a block's state.

The tests check the ledger against these tables, and check that docs/architecture.md shows them.
"""

from enum import StrEnum
from typing import NamedTuple

from .states import BlockState


class JobStep(StrEnum):
    """A job's state, with the two steps that users don't see."""

    NEW = "new"
    WAITING = "waiting"
    READY = "ready"
    QUEUED = "queued"
    CLAIMED = "claimed"  # An agent has it, but has not started it. Users see `queued`.
    RUNNING = "running"
    STAGING_OUT = "staging out"  # Its outputs are being copied back. Users see `running`.
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


class Transition(NamedTuple):
    sources: tuple[StrEnum, ...]
    target: StrEnum
    when: str


_J, _B = JobStep, BlockState

JOB_TRANSITIONS = (
    Transition((_J.NEW,), _J.WAITING, "It is submitted, and is held or runs after other jobs."),
    Transition((_J.NEW, _J.WAITING), _J.READY, "All the jobs that it runs after are done, and nothing holds it."),
    Transition((_J.WAITING,), _J.SKIPPED, "A job that it runs after did not succeed."),
    Transition((_J.READY,), _J.QUEUED, "It is put into a site's work queue."),
    Transition((_J.QUEUED,), _J.CLAIMED, "An agent claims it."),
    Transition((_J.QUEUED, _J.CLAIMED), _J.READY, "It is recalled from the queue, or its agent gives it back."),
    Transition((_J.QUEUED,), _J.FAILED, "One of its inputs is missing."),
    Transition((_J.CLAIMED,), _J.RUNNING, "Its agent starts it."),
    Transition((_J.RUNNING,), _J.STAGING_OUT, "It succeeded, and has outputs to copy back."),
    Transition((_J.RUNNING, _J.STAGING_OUT), _J.DONE, "It succeeded, and its outputs are in place."),
    Transition((_J.RUNNING, _J.STAGING_OUT), _J.FAILED, "It failed, and has no retry left."),
    Transition((_J.RUNNING, _J.STAGING_OUT), _J.READY, "It failed with a retry left, or was interrupted."),
    Transition((_J.READY, _J.QUEUED), _J.RUNNING, "Its lost agent comes back with the job still running."),
    Transition(
        (_J.WAITING, _J.READY, _J.QUEUED, _J.CLAIMED, _J.RUNNING, _J.STAGING_OUT), _J.CANCELLED, "The user cancels it."
    ),
    Transition((_J.FAILED, _J.CANCELLED, _J.SKIPPED), _J.WAITING, "It, or a job that it runs after, is retried."),
    Transition(
        (_J.READY, _J.QUEUED, _J.CLAIMED, _J.RUNNING, _J.STAGING_OUT, _J.DONE),
        _J.WAITING,
        "It is held or changed, or it or a job that it runs after must run again.",
    ),
)

BLOCK_TRANSITIONS = (
    Transition((_B.SUBMITTING,), _B.QUEUED, "The batch system has accepted it."),
    Transition((_B.SUBMITTING, _B.QUEUED), _B.RUNNING, "Its first agent connects."),
    Transition((_B.RUNNING,), _B.DRAINING, "It is no longer needed, but still runs jobs."),
    Transition((_B.DRAINING,), _B.RUNNING, "It is needed again."),
    Transition((_B.SUBMITTING, _B.QUEUED, _B.RUNNING, _B.DRAINING), _B.ENDING, "pilotq cancels or releases it."),
    Transition(
        (_B.SUBMITTING, _B.QUEUED, _B.RUNNING, _B.DRAINING, _B.ENDING),
        _B.ENDED,
        "The batch system refuses it or reports its end. A user's own allocation ends with its last agent.",
    ),
    Transition((_B.ENDED,), _B.RUNNING, "An agent starts again in a user's own allocation."),
)


def legal_pairs(table: tuple[Transition, ...]) -> set[tuple[str, str]]:
    return {(source.value, row.target.value) for row in table for source in row.sources}
