"""A pilotq job, as Slurm would describe it."""

import itertools
import json
import os
import signal
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from ...batch_scripts.directives.choices import ALL_SITES
from ...batch_scripts.directives.dialect import HOST
from ...batch_scripts.directives.request import ranges
from ...batch_scripts.directives.slurm import filled
from ...client.submit.scripts.entries import ScriptJob
from ...model.reasons import Why
from ...model.states import JobState

CLUSTER = PARTITION = ALL_SITES
MIN_JOB_AGE = 300  # An ended job stays this many seconds in squeue, as by Slurm's default.


class State(StrEnum):
    """Each value is the state's short form."""

    PENDING = "PD"
    RUNNING = "R"
    COMPLETED = "CD"
    FAILED = "F"
    CANCELLED = "CA"
    TIMEOUT = "TO"
    OUT_OF_MEMORY = "OOM"
    NODE_FAIL = "NF"


_STATES = {
    JobState.RUNNING: State.RUNNING,
    JobState.DONE: State.COMPLETED,
    JobState.FAILED: State.FAILED,
    **dict.fromkeys((JobState.CANCELLED, JobState.SKIPPED), State.CANCELLED),
}
_FAILURES: dict[object, State] = {
    **dict.fromkeys((Why.TIMED_OUT, Why.TOO_LONG), State.TIMEOUT),
    **dict.fromkeys((Why.OVER_MEMORY, Why.KILLED_FOR_MEMORY), State.OUT_OF_MEMORY),
    **dict.fromkeys((Why.AGENTS_DIED, Why.NOT_REQUEUED), State.NODE_FAIL),
}
_REASONS = {State.TIMEOUT: "TimeLimit", State.OUT_OF_MEMORY: "OutOfMemory", State.NODE_FAIL: "NodeDown"}
_EXITS = {State.TIMEOUT: (0, 0), State.OUT_OF_MEMORY: (0, 125), State.CANCELLED: (0, 0)}


@dataclass
class Job:
    """With `indexes`, it stands for several pending jobs of one array."""

    source: ScriptJob
    now: float
    indexes: list[int] | None = None

    def __post_init__(self) -> None:
        self.entry, self.identity, self.record = self.source
        self.state = _STATES.get(self.record.state, State.PENDING)
        if self.state is State.FAILED and (reason := self.record.reason):
            self.state = _FAILURES.get(reason.code, State.FAILED)

    @property
    def is_over(self) -> bool:
        return self.state not in (State.PENDING, State.RUNNING)

    @property
    def is_purged(self) -> bool:
        return self.now - (self.ended or self.now) > MIN_JOB_AGE

    @property
    def raw_id(self) -> int:
        return self.identity.script_id if self.indexes else self.identity.id

    @property
    def task(self) -> str | None:
        if self.indexes:
            return ranges(self.indexes) + (f"%{self.entry.limit}" if self.entry.limit else "")
        return None if self.identity.array_index is None else str(self.identity.array_index)

    @property
    def id(self) -> str:
        task = f"[{self.task}]" if self.indexes else self.task
        return str(self.raw_id) if task is None else f"{self.identity.script_id}_{task}"

    @property
    def partition(self) -> str:
        return self.entry.labels.get("partition", PARTITION)

    @property
    def started(self) -> float | None:
        return None if self.state is State.PENDING else self.number("started")

    @property
    def ended(self) -> float | None:
        return self.number("ended") if self.is_over else None

    @property
    def elapsed(self) -> int:
        return max(int((self.ended or self.now) - self.started), 0) if self.started else 0

    @property
    def time_limit(self) -> int | None:
        return self.entry.resources.get("timeout")

    @property
    def expected_end(self) -> float | None:
        return self.ended or (self.started and self.time_limit and self.started + self.time_limit) or None

    @property
    def nodes(self) -> int:
        return int(self.entry.resources["nodes"])

    @property
    def cpus(self) -> int:
        return int(self.entry.resources["cores"]) * self.nodes

    @property
    def tasks(self) -> int:
        return int(self.entry.resources.get("tasks", 1))

    @property
    def memory(self) -> int:
        """Returns the bytes on each node."""
        return int(self.entry.resources["memory"])

    @property
    def gpus(self) -> int:
        """Returns the GPUs on each node."""
        return int(self.entry.resources["gpus"])

    @property
    def hosts(self) -> str:
        fields = self.record.fields
        return ",".join((fields.get("hosts") or fields.get("host", "")).split()) if self.started else ""

    @property
    def exit(self) -> tuple[int, int]:
        """Returns the exit code and the signal."""
        if self.state is not State.FAILED:
            return _EXITS.get(self.state, (0, 0))
        reason = self.record.reason
        if reason and reason.code is Why.SIGNALLED:
            return 0, int(reason.fields["number"])
        return int(self.number("exit_code") or 1), 0

    @property
    def exit_text(self) -> str:
        return "{}:{}".format(*self.exit)

    @property
    def reason(self) -> str:
        fields = self.record.fields
        if self.record.state is JobState.WAITING and "held" in fields:
            return "JobHeldUser"
        if self.record.state is JobState.WAITING and "awaits" in fields and not json.loads(fields["awaits"])["starts"]:
            return "BeginTime"
        if self.record.state in (JobState.WAITING, JobState.SKIPPED):
            return "DependencyNeverSatisfied" if self.is_over else "Dependency"
        if self.state is State.FAILED:
            number = self.exit[1]
            return f"RaisedSignal:{number}({signal.strsignal(number)})" if number else "NonZeroExitCode"
        return "Resources" if self.state is State.PENDING else _REASONS.get(self.state, "None")

    @property
    def resources(self) -> dict[str, object]:
        """Returns what Slurm calls its trackable resources."""
        amounts = {"cpu": self.cpus, "gres/gpu": self.gpus * self.nodes}
        amounts_and_memory = amounts | {"mem": self.memory and size(self.memory * self.nodes), "node": self.nodes}
        return {name: amount for name, amount in amounts_and_memory.items() if amount}

    def path(self, stream: str) -> str:
        streams = self.entry.streams
        pattern = streams.get(stream) or ("/dev/null" if stream == "stdin" else streams["stdout"])
        path = filled(pattern, self.identity, self.entry.name).replace(HOST, self.hosts.partition(",")[0] or "%N")
        return os.path.join(self.entry.folder, path)

    def number(self, name: str) -> float | None:
        return float(text) if (text := self.record.fields.get(name)) else None


def with_pending_joined(jobs: Iterable[Job]) -> Iterator[Job]:
    """Slurm shows an array's pending jobs in one line."""
    for _, group in itertools.groupby(jobs, lambda job: job.entry.id):
        pending = []
        for job in group:
            if job.state is State.PENDING and job.identity.array_index is not None:
                pending.append(job)
            else:
                yield job
        if pending:
            yield Job(pending[0].source, pending[0].now, [job.identity.array_index or 0 for job in pending])


def clock(seconds: float | None, *, short: bool = False) -> str:
    if seconds is None:
        return "UNLIMITED"
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days or not short:
        return f"{f'{days}-' if days else ''}{hours:02}:{minutes:02}:{rest:02}"
    return f"{hours}:{minutes:02}:{rest:02}" if hours else f"{minutes}:{rest:02}"


def date(when: float | None, missing: str) -> str:
    form = os.environ.get("SLURM_TIME_FORMAT", "")
    return time.strftime(form if "%" in form else "%Y-%m-%dT%H:%M:%S", time.localtime(when)) if when else missing


def size(amount: int, unit: str = "") -> str:
    """Without a unit, it takes the largest that leaves a whole number."""
    if unit:
        value = amount / 1024 ** ("KMGTP".index(unit) + 1)
        return f"{value:.0f}{unit}" if value == int(value) else f"{value:.2f}{unit}"
    power = max((power for power in range(1, 5) if not amount % 1024**power), default=1)
    return f"{amount >> 10 * power}{'KMGT'[power - 1]}" if amount else "0"
