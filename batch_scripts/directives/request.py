"""What a batch script asks for, in terms that all batch systems share."""

import itertools
import math
import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple

from ...config import limits
from ...config.errors import BadInput
from ...model.states import Reach

# Slurm's own ids stay below 2**26, so a script's `scancel $SLURM_JOB_ID` can't reach a job of the real cluster.
FIRST_ID = 100_000_001
# A job without a script takes its id from its ticket. These ids lie above those of scripts, and fit in 31 bits.
_FIRST_PLAIN_ID, _PLAIN_IDS = 2_000_000_000, 147_000_000

_SPAN = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", re.ASCII)
_SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,9})?)(?:([kmgt])i?b?|(b))?", re.ASCII | re.I)


class Array(NamedTuple):
    indexes: list[int]  # These rise, and none is repeated.
    limit: int | None = None  # At most this many run at once.
    step: int = 1


class Per(Enum):
    NODE = auto()
    TASK = auto()
    CORE = auto()
    GPU = auto()
    JOB = auto()


class Amount(NamedTuple):
    size: int
    per: Per


class Wait(StrEnum):
    """What a dependency waits for."""

    SUCCESS = "success"
    END = "end"
    FAILURE = "failure"
    START = "start"
    SAME_INDEX = "same index"  # It waits for the success of the other array's job that has this index.
    SAME_NAME = "same name"  # It waits for the end of every earlier job of this name.


class Dependency(NamedTuple):
    wait: Wait
    target: str = ""  # This is an id or a name.
    array_index: int | None = None
    delay: int = 0  # It waits so many seconds more after a start.


class Whole(StrEnum):
    """Why a job has its nodes to itself."""

    CORES = "cores"  # It gets all their cores and GPUs.
    MEMORY = "memory"


class WarningSignal(NamedTuple):
    """A signal that comes before the time limit."""

    number: int
    seconds: int
    reach: Reach


class Choice(NamedTuple):
    """An option that chooses among a cluster's nodes or accounts. Only a site can do that, so it chooses the site."""

    kind: str  # This is `queue`, `project`, or a pattern for the option in a site's `directives`.
    value: str
    option: str  # Messages show this, with its origin.
    is_required: bool = False  # The result may depend on it.


class Identity(NamedTuple):
    """One job of a script. Outside an array its two ids are the same."""

    id: int
    script_id: int
    array_index: int | None = None


@dataclass
class Request:
    name: str = ""
    array: Array | None = None
    nodes: int | None = None
    tasks: int | None = None
    tasks_per_node: int | None = None
    tasks_per_gpu: int | None = None
    tasks_are_slots: bool = False  # The batch system counts cores, and does not say what runs on them.
    cores_per_task: int | None = None
    cores_per_gpu: int | None = None
    memory: Amount | None = None
    gpus: Amount | None = None
    time_limit: int | None = None
    dependencies: list[Dependency] = field(default_factory=list)
    streams: dict[str, str] = field(default_factory=dict)  # The paths are patterns in the batch system's own syntax.
    merged_into: str | None = None  # Both stdout and stderr go to this stream's file.
    append: bool = False
    cwd: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    export: bool = True
    shell: str | None = None
    whole: Whole | None = None
    overcommits: bool = False  # All of a node's tasks share one core.
    may_requeue: bool = True
    warning: WarningSignal | None = None
    is_held: bool = False
    begin: float | None = None
    choices: list[Choice] = field(default_factory=list)
    uses: dict[str, int] = field(default_factory=dict)  # A site must declare these resources.
    licences: dict[str, int] = field(default_factory=dict)  # These are counted if the settings declare them.
    variables: dict[str, str] = field(default_factory=dict)  # The batch system passes these options on to the job.
    least_cores: int = 1  # This counts for each node.
    labels: dict[str, str] = field(default_factory=dict)  # These are only shown again, such as the account.
    notes: list[str] = field(default_factory=list)  # These name what does not apply.

    def identities(self, script_id: int) -> Iterator[Identity]:
        return identities(script_id, self.array.indexes if self.array else None)

    def resources(self, cores_per_node: int | None) -> dict[str, Any]:
        """Returns a job's fields. Tasks that may run anywhere get the fewest nodes that hold them."""
        nodes = self.nodes or self._nodes_needed(cores_per_node)
        nodes = min(nodes, self.tasks or nodes)
        tasks = self.tasks or nodes * (self.tasks_per_node or 1)
        gpus = _on_each_node(self.gpus, nodes, {Per.TASK: math.ceil(tasks / nodes)})
        if self.tasks_per_gpu and gpus and not self.tasks:
            tasks = self.tasks_per_gpu * gpus * nodes
        tasks = nodes if self.overcommits else tasks
        each = math.ceil(tasks / nodes)
        cores = max(self.cores_per_gpu * gpus, each) if self.cores_per_gpu and gpus else each * self._cores_per_task
        cores = max(cores, self.least_cores)
        memory = _on_each_node(self.memory, nodes, {Per.TASK: each, Per.CORE: cores, Per.GPU: gpus})
        fields = {"nodes": nodes, "cores": cores, "gpus": gpus, "memory": memory}
        limit = {"time": self.time_limit, "timeout": self.time_limit} if self.time_limit else {}
        return fields | limit | ({} if self.tasks_are_slots else {"tasks": tasks})

    @property
    def unasked(self) -> list[str]:
        """Returns what the script leaves to the batch system, which then has no variable for it."""
        has_tasks = (self.tasks or self.tasks_per_node or self.tasks_per_gpu) and not self.overcommits
        return [name for name, is_asked in (("tasks", has_tasks), ("threads", self.cores_per_task)) if not is_asked]

    @property
    def _cores_per_task(self) -> int:
        return self.cores_per_task or 1

    def _nodes_needed(self, cores_per_node: int | None) -> int:
        tasks = self.tasks or 1
        if self.tasks and self.tasks_per_node:
            return math.ceil(tasks / self.tasks_per_node)
        if not cores_per_node or cores_per_node < self._cores_per_task or self.overcommits:
            return 1
        return math.ceil(tasks / (cores_per_node // self._cores_per_task))


def _on_each_node(amount: Amount | None, nodes: int, counts: dict[Per, float]) -> int:
    return math.ceil(amount.size * ({Per.NODE: 1, Per.JOB: 1 / nodes} | counts)[amount.per]) if amount else 0


def identities(script_id: int, indexes: list[int] | None) -> Iterator[Identity]:
    """An array takes one id for each job. As in Slurm, its last job has the array's own id."""
    if indexes is None:
        yield Identity(script_id, script_id)
    for number, index in enumerate(indexes or (), 1):
        yield Identity(script_id + number % len(indexes or ()), script_id, index)


def plain_id(ticket: int) -> int:
    """Returns the Slurm id of one run of a job that has no Slurm script."""
    return _FIRST_PLAIN_ID + ticket % _PLAIN_IDS


def read_signal(text: str) -> int:
    name = "SIG" + text.upper().removeprefix("SIG")
    if name in signal.Signals.__members__:
        return signal.Signals[name].value
    if not re.fullmatch(r"\d\d?", text, re.ASCII) or not 0 < int(text) < signal.NSIG:
        raise BadInput(f"Unknown job signal: {text[:20]}")
    return int(text)


def read_array(text: str) -> Array:
    """Reads a list of ranges such as `1-9:2,20%3`."""
    listed, percent, limit = text.partition("%")
    spans = []
    for part in listed.strip("[]").split(","):
        match = _SPAN.fullmatch(part.strip())
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))):
            raise BadInput(f"Invalid job array specification {text[:40]!r}; write it like 1-100, 0-99:10 or 1,5-8%2")
        spans.append(span)
    if sum(map(len, spans)) > limits.BATCH_JOBS:
        raise BadInput(f"an array may have at most {limits.BATCH_JOBS:,} jobs")
    indexes = sorted({index for span in spans for index in span})
    most = read_number(limit, least=0) if percent else 0
    return Array(indexes, most or None, spans[0].step if len(spans) == 1 else 1)


def ranges(indexes: list[int]) -> str:
    """Returns rising numbers in the form that `read_array` reads."""
    runs = ([index for _, index in run] for _, run in itertools.groupby(enumerate(indexes), lambda at: at[1] - at[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def read_number(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"\d{1,9}", text, re.ASCII) or int(text) < least:
        raise BadInput(f'Invalid numeric value "{text[:40]}"; write a whole number of at least {least}')
    return int(text)


def read_size(text: str, unit: str) -> int:
    """Returns bytes. `unit` is the one that the batch system gives to a bare number."""
    if not (match := _SIZE.fullmatch(text)):
        raise BadInput(f"Invalid memory specification {text[:40]!r}; write it like 500M or 8G")
    return int(float(match[1]) * 1024 ** "BKMGT".index((match[2] or match[3] or unit).upper()))


def read_clock(text: str) -> int:
    """Returns the seconds in `[[H:]M:]S`."""
    if not text.strip(":") or not re.fullmatch(r"\d{0,9}(:\d{0,9}){0,2}", text, re.ASCII):
        raise BadInput(f"Invalid time specification {text[:40]!r}; write it like 1:30:00")
    return sum(int(part or 0) * int(60**power) for power, part in enumerate(reversed(text.split(":"))))
