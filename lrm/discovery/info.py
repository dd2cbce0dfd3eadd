"""What a batch system says of one of its queues."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...config.queue_limits import QueueLimits
from ...remote.errors import SiteError

DAMAGED = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)  # JSON of another shape
Ask = Callable[[Sequence[str]], str]  # It runs a command and returns its output, or raises SiteError.


class Choice(NamedTuple):
    """What the user has chosen. For the rest, the batch system's defaults are looked at."""

    queue: str | None = None
    project: str | None = None
    qos: str | None = None
    user: str = ""
    context: str | None = None


class Node(NamedTuple):
    cores: int
    mebibytes: int = 0
    gpus: int = 0
    threads: int = 1  # The batch system counts so many CPUs for each core.

    def amounts(self) -> dict[str, int]:
        """Returns what one such node counts against limits, by the names that `QueueInfo` uses."""
        return {"node": 1, "cpu": self.cores * self.threads, "mem": self.mebibytes, "gres/gpu": self.gpus}


@dataclass
class QueueInfo:
    """One queue, as it is for this user. A limit of zero means that there is none, or that it is unknown."""

    lrm: str
    queue: str | None = None
    nodes: Counter[Node] = field(default_factory=Counter)
    seconds: int = 0
    widest: int = 0
    queues: Sequence[str] = ()
    parallel_environment: str | None = None
    least_seconds: int = 0
    narrowest: int = 0
    jobs: int = 0
    grace: int = 0  # A preempted job is warned so many seconds before its end.
    project: str | None = None
    default_project: str | None = None
    other_projects: Sequence[str] = ()
    qos: str | None = None  # This is set only if blocks must name it.
    # These limit the amounts of `Node.amounts`.
    most_per_node: Mapping[str, int] = field(default_factory=dict)
    most_per_job: Mapping[str, int] = field(default_factory=dict)
    least_per_job: Mapping[str, int] = field(default_factory=dict)
    most_in_all: Mapping[str, int] = field(default_factory=dict)
    mebibytes_per_cpu: int = 0
    shared: bool | None = None  # A job may have part of a node, and is charged only for that.
    own_settings: Mapping[str, str] = field(default_factory=dict)  # Only this batch system has these.
    notices: Sequence[str] = ()

    def limits(self, node: Node) -> QueueLimits:
        """Returns the limits on blocks that are made of such nodes."""
        amounts = {name: amount for name, amount in node.amounts().items() if amount}

        def nodes_within(most: Mapping[str, int]) -> list[int]:
            return [most[name] // amount for name, amount in amounts.items() if name in most]

        least = [math.ceil(self.least_per_job.get(name, 0) / amount) for name, amount in amounts.items()]
        narrowest = max(self.narrowest, *least)
        return QueueLimits(
            self.seconds or None,
            self.least_seconds or None,
            min(filter(None, [self.widest, *nodes_within(self.most_per_job)]), default=None),
            narrowest if narrowest > 1 else None,
            min(filter(None, nodes_within(self.most_in_all)), default=None),
            self.jobs or None,
        )


def choose_queue(queues: Sequence[str], defaults: Iterable[str]) -> str:
    if not queues:
        raise SiteError("it lists no open queue")
    return next((name for name in defaults if name in queues), queues[0])


def read_number(text: str) -> int:
    """Returns the whole number that a text starts with, or 0."""
    found = re.match(r"\d{1,12}", text, re.ASCII)
    return int(found[0]) if found else 0


def read_seconds(text: str) -> int:
    """Converts `D-H:M:S`, `H:M:S` or `M:S` to seconds. Returns 0 for anything else, such as `infinite`."""
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text, re.ASCII)
    units = (86400, 3600, 60, 1)
    return sum(read_number(part) * unit for part, unit in zip(found.groups(""), units, strict=True)) if found else 0
