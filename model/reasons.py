"""Reasons for what happened, each a code with fields. The program acts on the code; the text is only for people."""

import string
from collections.abc import Mapping
from enum import Enum, unique
from typing import Any, NamedTuple

from .text import counted, format_duration, format_size


class ReasonCode(Enum):
    """Each member's value is its wording, with the fields in braces.

    After a colon, a field may have `duration`, `size`, `count NOUN`, or one of Python's own formats.
    """

    def __call__(self, **fields: Any) -> "Reason":
        return Reason(self, fields)


@unique
class Why(ReasonCode):
    """The reasons that the ledger stores. It stores a member's name, so names must never change."""

    # These say why a job failed.
    EXITED = "it exited with code {status}"
    SIGNALLED = "it was ended by signal {number} ({name})"
    RAISED = "it raised an exception: {error}"
    INTERPRETER_EXITED = "its Python interpreter exited with code {status}"
    OVER_MEMORY = "it was stopped for using more than its memory of {limit:size}"
    TIMED_OUT = "it was killed at its timeout of {limit:duration}"
    NOT_STARTED = "it could not be started: {error}"
    SETUP_LEFT = "its command never ran, because its setup or your login profile has an `exec` or an `exit`"
    TOO_LONG = (
        "it did not end in {longest:duration}, the most that a block offers; "
        "raise max_block_time, or give it a checkpoint"
    )
    AGENTS_DIED = "its agent died under it {losses} times, the last three with the node to itself"
    NOT_REQUEUED = "its script forbids a second start, and {cause}"
    STEP_NOT_RUN = "one of its steps could not run: {error}"
    KILLED_FOR_MEMORY = "its node ran out of memory while it used {used:size}, which is more than its share"
    INPUT_MISSING = "its input {path} does not exist"
    READ_MISSING = "it is declared to read {path}, which does not exist; if it may be missing, end its name with *"
    INPUTS_CLASH = "two of its inputs would both be {name} in its folder"
    INPUTS_UNREADABLE = "its inputs could not be read: {error}"
    INPUTS_NOT_PLACED = "its inputs could not be put in its folder: {error}"
    BAD_RESULT = "it exited 0, but what it wrote to $PILOTQ_RESULT {error}"
    OUTPUT_MISSING = "it exited 0, but did not write its output {pattern}"
    OUTPUTS_NOT_STORED = "its outputs could not be stored: {error}"
    OUTPUTS_NOT_PLACED = "its outputs could not be put in {folder}: {error}"

    # These say why a job was cancelled or skipped.
    CANCELLED = "cancelled by the user"
    PARENT_FAILED = "it runs after {batch}/{name}, which failed"
    PARENT_UNSUCCESSFUL = "it runs after {batch}/{name}, which did not succeed"
    PARENT_BATCH_UNSUCCESSFUL = "it runs after a job of batch {batch}, which did not succeed"
    PARENT_SUCCEEDED = "it runs only if {parent} fails, and that has succeeded"
    NOTHING_MATCHED = "it runs after {glob}, which has matched no job; submit such a job, or --update this one"
    PARENT_UNKNOWN = "a job that it runs after did not succeed"

    # These say why a job was requeued, or why its agent left.
    RETRYING = "trying again after: {failure}"
    MORE_MEMORY = "it ran out of its memory of {had:size}; it now asks for {memory:size}"
    RESTARTED = "it was told to start again"
    NEIGHBOURS_MEMORY = "the kernel killed one of its processes, because other jobs had used up the node's memory"
    WALLTIME = "its block reached its walltime"
    CUT_BY_WALLTIME = (
        "its block reached its walltime after the job had run {ran:duration}; it now asks for {time:duration}"
    )
    CHECKPOINT = "it was told to checkpoint, because {cause}"
    AGENT_SIGNALLED = "its agent was stopped by {name}"
    DAEMON_ENDED = "the batch system's daemon on its node has ended"
    NODE_GIVEN_BACK = "its idle node was given back to the batch system"
    BLOCK_RELEASED = "its block was released"
    BLOCK_ENDED = "its block {block} ended: {cause}"
    LOG_UNWRITABLE = "its agent could not write {path}: {error}"
    NEEDS_OWN_INPUTS = "it, or a job beside it, seems to change an input that jobs share, so it gets a copy of its own"
    OUTPUT_LOST = "its agent could not write its output"
    AGENT_GAVE_UP = "its agent gave up after {waited:duration}: {error}"
    NO_HEARTBEAT = "the agent on {host} sent no heartbeat for {lease}s"
    NOT_ON_AGENT = "its agent did not have it"
    REVOKED = "it was cancelled or replaced, or given to another agent"
    OUTPUTS_VANISHED = "its outputs vanished from the site: {error}"
    FAILED_ON_SUSPECT = "it failed on {host}, as every job has: {failure}"
    NODE_SUSPECT = "it failed its first {count} jobs; the last is being tried elsewhere"
    NODE_ASIDE = "it failed every job, and {job} then succeeded on {host}"

    # These say why a batch is paused.
    PAUSED_BY_USER = "of `pilotq pause`"
    MAX_FAILS = "its failures reached --max-fails {limit}"
    OVER_BUDGET = "its next job would pass --max-{kind}-hours {limit}: {used} are used, and the job needs {needed}"

    # These say why a block exists or ended. The planner has more of its own.
    STARTED_BY_HAND = "started by hand"
    STOPPED = "pilotq was stopped"
    SITE_REMOVED = "its site was removed from the settings"
    CHECK_OVER = "the check is over"
    ALL_PAUSED = "all unfinished batches are paused"
    WORK_DONE = "its work is done"
    IDLE = "idle for {idle:duration}"
    AGENTS_GONE = "its agents are gone"
    AGENTS_LEFT = "{cause} ({words})"
    ALL_NODES_ASIDE = "all its nodes fail every job"
    REFUSED = "it was refused: {error}"
    HELD = "the batch system holds it: {words}"
    OVER_LIMIT = "the batch system allows {limits} ({words})"
    NEVER_STARTS = "the batch system will never start it: {words}"
    NO_AGENT_IN_TIME = "no agent connected in {waited:duration} (orphan_timeout)"
    NO_AGENT = "it ended before any agent connected ({words})"
    ENDED = "it ended"
    HOME_MOVED = "it belongs to the folder that $PILOTQ_HOME was moved or restored from"
    UNLISTED = "the batch system no longer lists it"
    NO_ANSWER = "{words}, and no agent answers from there"
    SUBMISSION_CUT_SHORT = "its submission was cut short"
    SUBMISSION_UNCLEAR = "its submission had no clear outcome: {error}"
    CONNECTING = "it has started, and its agents have not yet connected"

    # This one holds another program's words, or a reason whose code this release does not know.
    TEXT = "{text}"


class Reason(NamedTuple):
    code: ReasonCode
    fields: Mapping[str, Any]

    def __str__(self) -> str:
        """Returns the text. A reason that was read from the ledger keeps the text that it was stored with."""
        return str(self.fields.get("text") or _Words().vformat(self.code.value, (), self.fields))

    def to_wire(self) -> dict[str, Any]:
        """Returns the form that the ledger's scripts take. It includes the text, for people who use redis-cli."""
        fields = {name: value.to_wire() if isinstance(value, Reason) else value for name, value in self.fields.items()}
        return fields | {"code": self.code.name, "text": str(self)}

    @classmethod
    def from_wire(cls, data: Mapping[str, Any]) -> "Reason":
        fields = {name: cls.from_wire(value) if isinstance(value, dict) else value for name, value in data.items()}
        return cls(Why.__members__.get(str(fields.pop("code")), Why.TEXT), fields)


class _Words(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        match format_spec.split(maxsplit=1):
            case ["duration"]:
                return format_duration(value)
            case ["size"]:
                return format_size(value)
            case ["count", noun]:
                return counted(value, noun)
        return format(value, format_spec)
