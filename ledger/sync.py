"""An agent's side of the ledger: one call carries all that it has to say."""

import json
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..model.reasons import Reason
from ..model.states import Instruction
from .connection import Store
from .reader import Reader

Claim = tuple[str, int]  # a job's id and ticket

_CONTEXTS_KEPT = 64


@dataclass
class Report:
    """Times are on the agent's monotonic clock."""

    claims: list[tuple[str, int, bool]] = field(default_factory=list)  # True: it starts now; False: claimed ahead
    starts: list[tuple[str, int, float, int]] = field(default_factory=list)  # of jobs claimed ahead: when, log offset
    results: list[dict[str, Any]] = field(default_factory=list)
    returns: list[Claim] = field(default_factory=list)  # claimed, but never started
    freed: list[str] = field(default_factory=list)  # the queue of each result whose room a child may take at once
    jobs: list[Claim] | None = None  # all that it has, when it wants them reconciled
    reserving: str | None = None  # the queue that it keeps room free for
    log_size: int = 0
    closing: bool = False  # it takes no more jobs
    leaving: Reason | None = None  # why this is its last call


class Grant(NamedTuple):
    id: str
    ticket: int
    spec: dict[str, Any]
    context_id: str
    context: dict[str, Any]
    attempt: int
    hosts: list[str]  # of a multi-node job, this one first
    cut_before: bool
    files: list[list[str]]  # its inputs, each as a folder under the site's `inputs` and a name there


class QueueView(NamedTuple):
    queue: str
    backlog: int
    may_reserve: bool  # too few agents keep room for its jobs yet
    open: bool  # false while the block has too few idle nodes for a multi-node job


class Answer(NamedTuple):
    instruction: Instruction
    grants: list[Grant]
    revoked: list[Claim]  # The agent has these, but no longer owns them.
    queues: list[QueueView]
    scheduled: bool  # a scheduler is active
    returning: bool  # the agent had been given up for lost
    children: list[tuple[str, Grant]]  # children of its results, with their queues, claimed ahead for it


class AgentLedger:
    def __init__(self, store: Store, agent: str, hello: dict[str, Any]) -> None:
        self._store = store
        self._agent, self._hello = agent, hello
        self._serial = 0
        self._contexts: dict[str, dict[str, Any]] = {}

    def sync(self, report: Report) -> Answer:
        """If this raises, call it again with the same report."""
        self._serial += 1
        envelope = {"agent": self._agent, "hello": self._hello, "serial": self._serial, "sent": time.monotonic()}
        leaving = {"leaving": report.leaving and report.leaving.to_wire()}
        reply = self._store.script("agent/sync", vars(report) | envelope | leaving)
        return Answer(
            Instruction(reply["instruction"]),
            [self._grant(*grant) for grant in reply.get("grants", ())],
            [(job_id, ticket) for job_id, ticket in reply.get("revoked", ())],
            [QueueView(**queue) for queue in reply.get("queues", ())],
            reply.get("scheduled", False),
            reply.get("returning", False),
            [(child["queue"], self._grant(*child["grant"])) for child in reply.get("children", ())],
        )

    def heartbeat(self) -> None:
        """Only renews the lease. It is safe to call from any thread."""
        self._store.script("agent/heartbeat", {"agent": self._agent})

    def _grant(self, job_id: str, ticket: int, spec: str, digest: str, attempt: int, extras: Any = None) -> Grant:
        context = self._contexts.get(digest, {})
        if not context:
            if len(self._contexts) >= _CONTEXTS_KEPT:
                self._contexts.clear()
            if context := Reader(self._store).context(job_id.partition("/")[0], digest):
                self._contexts[digest] = context
        if not extras:
            return Grant(job_id, ticket, json.loads(spec), digest, context, attempt, [], False, [])
        fields = json.loads(spec) | json.loads(extras.get("override", "{}"))
        hosts, files = extras.get("hosts", "").split(), json.loads(extras.get("files", "[]"))
        return Grant(job_id, ticket, fields, digest, context, attempt, hosts, "cuts" in extras, files)
