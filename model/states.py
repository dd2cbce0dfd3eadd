"""The states of jobs, blocks, agents and sites. Their values are what Redis stores and JSON shows."""

from collections.abc import Mapping
from enum import StrEnum


class JobState(StrEnum):
    WAITING = "waiting"  # It runs after jobs that have not ended.
    READY = "ready"  # It could run, but is in no work queue yet.
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"  # A job that it runs after did not succeed.


UNFINISHED = (JobState.WAITING, JobState.READY, JobState.QUEUED, JobState.RUNNING)
STARTED = (JobState.RUNNING, JobState.DONE, JobState.FAILED)
UNSUCCESSFUL = (JobState.FAILED, JobState.CANCELLED, JobState.SKIPPED)
PENDING_STATES = (JobState.READY, JobState.QUEUED)
PENDING = "pending"  # People see those two together under this word.


class RunOutcome(StrEnum):
    """How one run of a job ended."""

    DONE = "done"
    STAGE_OUT = "collect"  # It succeeded, and its outputs must still be copied back.
    FAILED = "failed"
    TOO_LONG = "too_long"  # No block is long enough for it, so it fails.
    # With the outcomes below, the job is requeued without using up a retry.
    WALLTIME = "walltime"
    PREEMPTED = "preempted"
    CHECKPOINT = "checkpoint"
    LOST = "lost"
    BAD_NODE = "node"
    OUT_OF_MEMORY = "memory"  # It runs again with more.
    # The job was cancelled or replaced, or now belongs to another agent.
    REVOKED = "stale"
    RESTARTED = "restarted"  # The user, or the job itself, asked for it to start again.
    CANCELLED = "cancelled"  # The job was cancelled while it ran, and has been retried or updated since.


class Reach(StrEnum):
    """Which of a job's processes a signal is for."""

    ALL = "all"
    SCRIPT = "script"  # This is its first process.
    STEPS = "steps"  # These are the tasks that its `srun` has started.


class BlockState(StrEnum):
    SUBMITTING = "submitting"
    QUEUED = "queued"
    RUNNING = "running"
    DRAINING = "draining"  # It takes no more jobs, and ends after those that it has.
    ENDING = "ending"  # It was told to end, and the batch system has not yet confirmed that.
    ENDED = "ended"


NOT_STARTED = (BlockState.SUBMITTING, BlockState.QUEUED)
WORKING = (BlockState.RUNNING, BlockState.DRAINING)


class AgentState(StrEnum):
    WORKING = "working"
    SUSPECT = "suspect"  # It has failed every job, and one of them is being tried elsewhere.
    ASIDE = "aside"  # A job that failed here succeeded elsewhere, so this node gets no more jobs.
    LEFT = "left"
    LOST = "lost"


class Instruction(StrEnum):
    """What the ledger tells an agent to do."""

    WORK = "work"
    PAUSE = "pause"
    DRAIN = "drain"
    LEAVE = "leave"


class SiteHealth(StrEnum):
    OK = "ok"
    BROKEN = "broken"  # Its blocks fail to start.
    UNREACHABLE = "unreachable"
    NEEDS_LOGIN = "needs login"


class RequestedState(StrEnum):
    """What the user last asked for, with `pilotq up` or `pilotq down`."""

    UP = "up"
    DOWN = "down"


def shown_state(state: str) -> str:
    """People see `ready` and `queued` as one state, as the difference is of no use to them."""
    return PENDING if state in PENDING_STATES else str(state)


SHOWN_STATES = tuple(dict.fromkeys(map(shown_state, JobState)))


def shown_counts(counts: Mapping[str, int]) -> dict[str, int]:
    shown = dict.fromkeys(map(shown_state, counts), 0)
    for state, count in counts.items():
        shown[shown_state(state)] += count
    return shown


def unfinished_state(counts: Mapping[str, int]) -> str:
    """Returns one word for an unfinished batch: the state of its unfinished jobs that have got furthest."""
    shown = shown_counts(counts)
    return str(next((state for state in (JobState.RUNNING, PENDING) if shown.get(state)), JobState.WAITING))
