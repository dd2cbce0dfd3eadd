"""An agent's side of the ledger. One call carries its heartbeat, its results and its claims."""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..model.reasons import Reason
from ..model.states import Instruction
from .calls import CallData, CallReader
from .reader import Reader
from .store.connection import Store

Claim = tuple[str, int]  # A claim is a job's id and ticket.

_CONTEXTS_KEPT = 64
SHARED = "shared"  # This ends an entry of `Grant.files` that other jobs use too.


@dataclass
class Report:
    """What an agent sends to the ledger in one call. Times are on the agent's monotonic clock."""

    # The flag is True if the job starts now, and False if it is prefetched.
    claims: list[tuple[str, int, bool]] = field(default_factory=list)
    # Each prefetched job that has started is reported with its id, ticket, start time and log offset.
    starts: list[tuple[str, int, float, int]] = field(default_factory=list)
    results: list[dict[str, Any]] = field(default_factory=list)
    # Each has a batch, its serial, and the tokens and texts of its records' new entries.
    entries: list[tuple[str, str, list[str]]] = field(default_factory=list)
    openings: list[tuple[str, int, str]] = field(default_factory=list)  # Each is a claim, and its record so far.
    progress: list[tuple[str, int, str]] = field(default_factory=list)  # Each is a claim, and the JSON of its report.
    returns: list[Claim] = field(default_factory=list)  # These jobs were claimed, but never started.
    # This lists the queue of each finished job whose resources a child may take at once.
    freed: list[str] = field(default_factory=list)
    # These jobs have ended and left their places under a limit, although their results are still held.
    vacated: list[Claim] = field(default_factory=list)
    # Each has the id of a job under a limit, and how many more like it the agent wants for its places.
    successors: list[tuple[str, int]] = field(default_factory=list)
    jobs: list[Claim] | None = None  # The agent lists all its jobs here when it wants the ledger to check them.
    reserving: str | None = None  # The agent is reserving resources for this queue.
    # Each of these multi-node jobs has ended. The agent asks whether its other nodes have been heard since that time.
    to_confirm: list[tuple[str, int, float]] = field(default_factory=list)
    time_left: float = math.inf  # The agent offers so much time to jobs.
    log_size: int = 0
    closing: bool = False  # The agent takes no more jobs.
    leaving: Reason | None = None  # The agent's last call says here why it is leaving.


class Grant(NamedTuple):
    id: str
    ticket: int
    spec: dict[str, Any]
    context_id: str
    context: dict[str, Any]
    attempt: int
    hosts: list[str]  # These are the hosts of a multi-node job, with this host first.
    cut_before: bool
    files: list[list[str]]  # Each input has a folder under the site's `inputs`, a name in it, and its original folder.
    batch_serial: str = ""  # This tells its batch from an earlier one of the same name.
    shape: str | None = None  # This is given if the job's shape is smaller than that of its work queue.
    override: str = "{}"  # This is the JSON of the fields that differ from those submitted.
    is_limited: bool = False  # It counts against a `max_running` or a pool.
    call: CallData = CallData()


class QueueView(NamedTuple):
    queue: str
    backlog: int
    may_reserve: bool  # This is true while too few other agents are reserving resources for the queue.
    open: bool  # This is false while the block has too few idle nodes for a multi-node job.
    oldest_ticket: int  # Tickets only grow, so no older one can be claimed from the queue. It is 0 if that is empty.
    time: float | None = None  # An agent must have so much time left for its jobs. By default, their shape says it.


class Message(NamedTuple):
    """What a user wants of a running job."""

    claim: Claim
    fields: dict[str, Any]


class Answer(NamedTuple):
    instruction: Instruction
    grants: list[Grant]
    revoked: list[Claim]  # The agent has these, but no longer owns them.
    queues: list[QueueView]
    scheduled: bool  # This is true if a scheduler is active.
    returning: bool  # This is true if the ledger had marked the agent as lost.
    # The ledger has prefetched these children of the finished jobs, each with its queue.
    children: list[tuple[str, Grant]]
    confirmed: Sequence[Claim] = ()  # This answers `Report.to_confirm`.
    messages: Sequence[Message] = ()
    # This answers `Report.successors` with grants, and how many of those already have a place.
    successors: Sequence[tuple[list[Grant], int]] = ()


class AgentLedger:
    def __init__(self, store: Store, agent: str, hello: dict[str, Any]) -> None:
        self._store = store
        self._agent, self._hello = agent, hello
        self._serial, self._calls = 0, CallReader(store)
        self._contexts: dict[str, dict[str, Any]] = {}
        self._messages_read = 0

    def sync(self, report: Report) -> Answer:
        """Sends a report and returns the ledger's answer. If this raises, call it again with the same report."""
        self._serial += 1
        envelope = {"agent": self._agent, "hello": self._hello, "serial": self._serial, "sent": time.monotonic()}
        leaving = {"leaving": report.leaving and report.leaving.to_wire()}
        envelope["messages_read"] = self._messages_read
        reply = self._store.script("agent/sync", vars(report) | envelope | leaving)
        children, messages = reply.get("children", ()), reply.get("messages", ())
        answer = Answer(
            Instruction(reply["instruction"]),
            self._grants(reply.get("grants", ())),
            [(job_id, ticket) for job_id, ticket in reply.get("revoked", ())],
            [QueueView(**queue) for queue in reply.get("queues", ())],
            reply.get("scheduled", False),
            reply.get("returning", False),
            list(
                zip([one["queue"] for one in children], self._grants([one["grant"] for one in children]), strict=True)
            ),
            [(job_id, ticket) for job_id, ticket in reply.get("confirmed", ())],
            [Message((job_id, ticket), fields) for _, job_id, ticket, fields in messages],
            [(self._grants(granted), places) for granted, places in reply.get("successors", ())],
        )
        self._messages_read = messages[-1][0] if messages else self._messages_read
        return answer

    def heartbeat(self) -> None:
        """Only renews the lease. It is safe to call from any thread."""
        self._store.script("agent/heartbeat", {"agent": self._agent})

    def _grants(self, granted: Sequence[Sequence[Any]]) -> list[Grant]:
        grants = [self._grant(*grant) for grant in granted]
        if calls := [(grant.id, grant.spec) for grant in grants if "call" in grant.spec]:
            data = iter(self._calls.data_of(calls))
            return [grant._replace(call=next(data)) if "call" in grant.spec else grant for grant in grants]
        return grants

    def _grant(self, job_id: str, ticket: int, spec: str, digest: str, attempt: int, *rest: Any) -> Grant:
        serial, extras = rest[0], rest[1] if len(rest) > 1 else None
        context = self._contexts.get(digest, {})
        if not context:
            if len(self._contexts) >= _CONTEXTS_KEPT:
                self._contexts.clear()
            if context := Reader(self._store).context(job_id.partition("/")[0], digest):
                self._contexts[digest] = context
        if not extras:
            return Grant(job_id, ticket, json.loads(spec), digest, context, attempt, [], False, [], serial)
        override = extras.get("override", "{}")
        fields, shape = json.loads(spec) | json.loads(override), extras.get("shape")
        hosts, files = extras.get("hosts", "").split(), json.loads(extras.get("files", "[]"))
        was_cut = "cuts" in extras
        more = (hosts, was_cut, files, serial, shape, override, "limited" in extras)
        return Grant(job_id, ticket, fields, digest, context, attempt, *more)
