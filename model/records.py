"""The ledger's records, as Python reads them."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from . import format1
from .budget import FIELDS, Budget
from .reasons import Reason, Why
from .resources import BUILT_IN, Resources
from .shape import Shape, parse_shape
from .stage import Runs, Stage
from .states import STARTED, UNFINISHED, BlockState, JobState, RunOutcome, SiteHealth, shown_counts
from .text import declared_name

# A job's `holder` is this prefix plus the site's name while its outputs are copied back.
STAGE_OUT_HOLDER = "collector:"
WAITS_KEPT = 9  # A site remembers how long so many of its latest blocks waited in the queue.

# A job's JSON is made of these fields.
JSON_FIELDS = (
    *("state", "spec", "override", "result", "exit_code", "attempts", "requeues", "site", "block", "host", "holder"),
    *("started", "ended", "max_rss", "cpu_time", "reason", "progress"),
)
_ASKED_FOR = {"cores": 1, "memory": None, "gpus": 0, "nodes": 1, "time": None, "priority": 0}


def stored_reason(fields: Mapping[str, str], name: str = "reason") -> Reason | None:
    if name not in fields:
        return None
    if f"{name}_code" not in fields:
        return format1.reason_from_words(fields[name])
    return Reason.from_wire(json.loads(fields[f"{name}_code"]) | {"text": fields[name]})


def _float(text: str | None) -> float | None:
    return None if text is None else float(text)


def _recorded(text: str) -> int | None:
    return None if text == "-" else int(text)


def _int(text: str | None) -> int | None:
    return None if text is None else int(float(text))


def run_length(state: str, started: str | None, ended: str | None, now: float | None) -> float | None:
    """Takes a job's fields. The length of a running job's run is known only if `now` is given."""
    end = now if state == JobState.RUNNING else ended
    if not (started and end and state in STARTED):
        return None
    return round(max(float(end) - float(started), 0), 3)


class Run(NamedTuple):
    """An earlier start of a job."""

    block: str
    agent: str
    host: str
    started: float
    ended: float
    outcome: RunOutcome
    attempt: int | None = None  # Release 0.1.0 recorded neither this nor the fields below.
    ticket: int | None = None
    log_from: int | None = None
    log_last: int | None = None


@dataclass(frozen=True)
class JobRecord:
    id: str
    fields: Mapping[str, str]

    @property
    def batch(self) -> str:
        return self.id.partition("/")[0]

    @property
    def state(self) -> JobState:
        return JobState(self.fields["state"])

    @property
    def reason(self) -> Reason | None:
        return stored_reason(self.fields)

    @property
    def is_staging_out(self) -> bool:
        """Says whether it has run, and its outputs are still being copied back."""
        return self.fields.get("holder", "").startswith(STAGE_OUT_HOLDER)

    @property
    def taken(self) -> Resources:
        """Returns the resources that its latest run occupied, summed over all its nodes."""
        taken = self.shape.resources.times(self.shape.nodes)
        return taken._replace(cores=int(self.fields.get("taken_cores", taken.cores)))

    @property
    def shape(self) -> Shape:
        return parse_shape(self.fields["shape"])

    @property
    def spec(self) -> dict[str, Any]:
        """Returns the job's own fields, including any changes made by `retry` or `change`."""
        return {**json.loads(self.fields["spec"]), **json.loads(self.fields.get("override", "{}"))}

    @property
    def earlier_runs(self) -> list[Run]:
        rows = (line.split() for line in self.fields.get("history", "").splitlines())
        return [
            Run(block, agent, host, float(start), float(end), RunOutcome(how), *map(_recorded, more))
            for block, agent, host, start, end, how, *more in rows
        ]

    @property
    def has_current_run(self) -> bool:
        """Says whether it has started, and has not been made to wait again since it succeeded."""
        return "agent" in self.fields and "outdated" not in self.fields

    def is_past(self, attempt: int) -> bool:
        """Says whether that run is over and is not the job's outcome, as the job has run again or waits to."""
        if attempt < int(self.fields.get("attempts", 0)) or self.state not in (*STARTED, JobState.CANCELLED):
            return attempt > 0
        return any(run.attempt == attempt for run in self.earlier_runs)

    def at_attempt(self, attempt: int) -> "JobRecord | None":
        """Returns a record from which that run's output can be read, or None if the run is not recorded."""
        if attempt == int(self.fields.get("attempts", 0)) and self.has_current_run:
            return self
        if not (run := next((run for run in reversed(self.earlier_runs) if run.attempt == attempt), None)):
            return None
        where = {"agent": run.agent, "run": run.ticket, "log_from": run.log_from, "log_last": run.log_last}
        state = JobState.DONE if run.outcome is RunOutcome.DONE else JobState.FAILED
        fields = where | {"state": state, "attempts": attempt, "block": run.block, "host": run.host}
        kept = {name: self.fields[name] for name in ("spec", "override", "shape", "context") if name in self.fields}
        return JobRecord(self.id, kept | {name: str(value) for name, value in fields.items() if value is not None})

    def folder_in(self, context: Mapping[str, Any]) -> str:
        return job_folder(self.spec, context)

    def elapsed(self, now: float | None) -> float | None:
        fields = self.fields
        state = JobState.DONE if self.is_staging_out else self.state
        return run_length(state, fields.get("started"), fields.get("ended"), now)

    def to_json(self, now: float | None = None) -> dict[str, Any]:
        get, spec = self.fields.get, self.spec if "spec" in self.fields else {}
        return {
            "id": self.id,
            "name": self.id.partition("/")[2],
            "state": self.state.value,
            "exit_code": _int(get("exit_code")),
            "attempts": int(get("attempts", 0)),
            "requeues": int(get("requeues", 0)),
            "site": declared_name(get("site", "")) or None,
            "block": get("block"),
            "host": get("host"),
            "started": _float(get("started")),
            "ended": None if self.state in UNFINISHED else _float(get("ended")),
            "max_rss": _int(get("max_rss")),
            "reason": get("reason"),
            "cpu_time": _float(get("cpu_time")),
            "elapsed": self.elapsed(now),
            "command": spec.get("command"),
            **{name: spec.get(name, default) for name, default in _ASKED_FOR.items()},
            "uses": spec.get("uses", {}),
            "params": dict(spec.get("params", ())),
            "result": json.loads(get("result", "null")),
            "progress": json.loads(get("progress") or get("result", "null")),
        }


@dataclass(frozen=True)
class BatchRecord:
    name: str
    fields: Mapping[str, str]

    @property
    def counts(self) -> dict[str, int]:
        """Returns the number of jobs in each state. The keys are plain strings, because users get this dict."""
        return {state.value: int(self.fields.get(state, 0)) for state in JobState}

    @property
    def shown_counts(self) -> dict[str, int]:
        return shown_counts(self.counts)

    @property
    def project(self) -> int | None:
        """Returns its project's number. A batch from before format 3 has none, until it is submitted to."""
        return _int(self.fields.get("project"))

    @property
    def total(self) -> int:
        return int(self.fields.get("total", 0))

    @property
    def unfinished(self) -> int:
        return sum(self.counts[state] for state in UNFINISHED)

    @property
    def stopping(self) -> int:
        """Returns how many of its runs were told to stop, and may still have processes."""
        return int(self.fields.get("stopping", 0))

    @property
    def rests(self) -> list[tuple[float, float]]:
        """Returns the latest spans of time in which it had finished, before it got more to run."""
        lines = map(str.split, self.fields.get("rests", "").splitlines())
        return [(float(start), float(end)) for start, end in lines]

    @property
    def paused(self) -> str | None:
        return self.fields.get("paused")

    @property
    def is_paused_by_user(self) -> bool:
        reason = stored_reason(self.fields, "paused")
        return reason is not None and reason.code is Why.PAUSED_BY_USER

    @property
    def spent_budget(self) -> str | None:
        """Returns `core` or `gpu` if that cap has paused it."""
        reason = stored_reason(self.fields, "paused")
        return reason.fields["kind"] if reason and reason.code is Why.OVER_BUDGET else None

    @property
    def settled(self) -> bool:
        """Says whether the batch has finished, or is paused with no job running, and is not being changed."""
        if "admitting" in self.fields or self.stopping:
            return False
        return not self.unfinished or bool(self.paused and not self.counts[JobState.RUNNING])

    def number(self, name: str) -> float:
        return float(self.fields.get(name, 0))

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "total": self.total,
            "jobs": self.counts,
            "requeues": int(self.number("requeues")),
            "paused": self.paused,
            "max_running": _int(self.fields.get("max_running")),
            **{name: _float(self.fields.get(name)) for name in FIELDS},
            "created": self.number("created"),
            "ended": None if self.unfinished else _float(self.fields.get("last_end")),
        }


@dataclass(frozen=True)
class BlockRecord:
    id: str
    fields: Mapping[str, str]

    @property
    def site(self) -> str:
        return self.fields["site"]

    @property
    def state(self) -> BlockState:
        return BlockState(self.fields["state"])

    @property
    def reason(self) -> Reason | None:
        return stored_reason(self.fields)

    @property
    def lrm_reason(self) -> Reason | None:
        """Returns why it has not started, which is usually in the batch system's own words."""
        return stored_reason(self.fields, "lrm_reason")

    @property
    def last_agent_left(self) -> Reason | None:
        return stored_reason(self.fields, "farewell")

    @property
    def is_manual(self) -> bool:
        """Says whether it is the user's own allocation, which pilotq did not submit."""
        return "manual" in self.fields

    @property
    def lrm_id(self) -> str | None:
        return self.fields.get("lrm_id")

    @property
    def nodes(self) -> int:
        return self.count("nodes")

    def held(self, resource: str) -> int:
        """Returns how much of a resource, such as `cores`, it has on all its nodes."""
        return self.nodes * self.count(f"{resource}_per_node")

    @property
    def share(self) -> float:
        """Returns how much of each node it has."""
        return float(self.fields.get("share", 1))

    @property
    def part(self) -> Resources | None:
        """Returns what it has of a node, if that is less than all."""
        return Resources(*(self.count(f"{name}_per_node") for name in BUILT_IN)) if "share" in self.fields else None  # type: ignore[arg-type]

    def count(self, name: str) -> int:
        return _int(self.fields.get(name)) or 0

    def seconds(self, name: str) -> float | None:
        return _float(self.fields.get(name))

    def to_json(self) -> dict[str, Any]:
        walltime = self.seconds("walltime")
        return {
            "id": self.id,
            "site": self.site,
            "lrm_id": self.lrm_id,
            "state": self.state.value,
            "nodes": self.nodes,
            "walltime": None if walltime is None else round(walltime),
            "reason": self.fields.get("lrm_reason") or self.fields.get("reason"),
            "agents": self.count("agents"),
            "busy_cores": self.count("busy_cores"),
            **{name: self.seconds(name) for name in ("submitted", "started", "ended")},
            "cores": self.held("cores"),
        }


class Activity(StrEnum):
    """A kind of work that the scheduler does for a site. The value is the field that holds its last error."""

    BLOCKS = "error"
    STAGE_IN = "sending_error"
    STAGE_OUT = "fetching_error"

    @property
    def permanent_field(self) -> str:
        """Returns the name of the field that is set when a retry can't fix the error."""
        return f"{self}_is_permanent"


@dataclass(frozen=True)
class SiteRecord:
    fields: Mapping[str, str]

    @property
    def health(self) -> SiteHealth:
        return SiteHealth(self.fields.get("health", SiteHealth.OK))

    @property
    def error(self) -> str | None:
        return next((self.fields[activity] for activity in Activity if activity in self.fields), None)

    @property
    def is_unreachable(self) -> bool:
        return "trouble" in self.fields

    def permanent_error(self, activity: Activity) -> str | None:
        return self.fields.get(activity) if activity.permanent_field in self.fields else None


@dataclass(frozen=True)
class Group:
    """The unfinished jobs of one batch, shape and height."""

    batch: str
    shape_key: str  # This is the shape in the form that the ledger stores.
    waiting: int = 0
    ready: int = 0
    queued: Mapping[str, int] = field(default_factory=dict)  # The keys are site names.
    running: Mapping[str, int] = field(default_factory=dict)
    run_time: float | None = None
    paused: bool = False
    max_running: int | None = None  # This limits the whole batch.
    budgets: tuple[Budget, ...] = ()  # So do these.
    paused_by_user: bool = False
    height: int = 0  # So many jobs, one after another, wait for each of these.
    # These divide the same jobs by their stage. Each of them has a `stage` and its `runs`.
    by_stage: tuple["Group", ...] = ()
    stage: Stage = field(default_factory=Stage)
    runs: Runs = field(default_factory=Runs)

    @property
    def key(self) -> str:
        """Returns what tells the group from the batch's others. `group_key` in jobs.lua must agree with this."""
        return f"{self.shape_key}|{self.height}" if self.height else self.shape_key

    @property
    def pending(self) -> int:
        return self.ready + sum(self.queued.values())

    @property
    def placed(self) -> int:
        """Returns how many of the jobs are queued or running."""
        return sum(self.queued.values()) + sum(self.running.values())

    @property
    def shape(self) -> Shape:
        return parse_shape(self.shape_key)


class Backlog(NamedTuple):
    """A queue's published jobs that nobody has claimed."""

    jobs: int
    oldest_ticket: int
    claimed_ticket: int = 0  # This is the latest that an agent has claimed from the queue.
    time: float | None = None  # An agent must have so much time left for its jobs. By default, their shape says it.


@dataclass(frozen=True)
class Capacity:
    """The sum of what a site's working agents offer."""

    agents: int = 0
    offered: Resources = field(default_factory=Resources)
    node_memory: int = 0  # This is the memory of the agent that joined last.
    queues: Mapping[str, Backlog] = field(default_factory=dict)
    longest_time: float = 0.0  # A job can get so much time in a new block. It is zero if pilotq has no say in that.

    def taken_by(self, shape: Shape) -> Resources:
        """Returns the resources that one job of this shape occupies here, assuming that all nodes are alike."""
        return shape.takes(self.offered.divided(max(self.agents, 1))).times(shape.nodes)


@dataclass(frozen=True)
class Snapshot:
    now: float
    groups: list[Group]
    sites: Mapping[str, Capacity]
    deferred_steps: int = 0
    submissions: int = 0  # This rises with every submission.
    hooks: int = 0  # So many `--on-end` commands are due.
    last_ticket: int = 0
    settings_digest: str | None = None
    # These runs were told to stop, and still count against a limit. The keys are a batch and a shape.
    stopping: Mapping[tuple[str, str], int] = field(default_factory=dict)


def job_folder(spec: Mapping[str, Any], context: Mapping[str, Any]) -> str:
    """Returns a job's `cwd` on the host that it was submitted from."""
    stated = os.path.expanduser(spec.get("cwd", ""))
    return str(os.path.normpath(os.path.join(context.get("cwd", "/"), stated)))
