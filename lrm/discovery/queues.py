"""Reads each batch system's description of its queues and nodes.

Each reader takes `ask`, which runs a command and returns its output, and optionally the name of a queue to describe
instead of the default one. It raises SiteError if there is no usable answer.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...remote.errors import SiteError
from ..adapters.pbs import records

Ask = Callable[[Sequence[str]], str]

# An HTCondor pool seldom has a whole machine free, so a suggested node has at most this many cores.
_CONDOR_CORES = 8
_KIB = {"kb": 1, "mb": 1 << 10, "gb": 1 << 20, "tb": 1 << 30}


class Node(NamedTuple):
    cores: int
    mebibytes: int = 0
    gpus: int = 0


@dataclass
class QueueInfo:
    """One queue. A limit of zero means that there is none, or that it is unknown."""

    lrm: str
    queue: str | None = None
    nodes: Counter[Node] = field(default_factory=Counter)
    seconds: int = 0
    widest: int = 0
    queues: Sequence[str] = ()
    parallel_environment: str | None = None


def slurm(ask: Ask, wanted: str = "") -> QueueInfo:
    listing = ask(["sinfo", "--noheader", "--exact", "--format=%P|%a|%l|%s|%D|%c|%m|%G"])
    rows = [row for line in listing.splitlines() if len(row := line.split("|")) == 8 and row[1] == "up"]
    queues = list(dict.fromkeys(row[0] for row in rows))
    queue = _choose(queues, [wanted, *(name for name in queues if name.endswith("*"))])
    info = QueueInfo("slurm", queue.rstrip("*"), queues=[name.rstrip("*") for name in queues])
    for name, _, limit, sizes, count, cores, memory, gres in rows:
        if name == queue:
            info.seconds, info.widest = _seconds(limit), _number(sizes.rpartition("-")[2])
            gpus = sum(map(_number, re.findall(r"\bgpu:(?:[^:,(]+:)?(\d+)(?=[(,]|$)", gres)))
            info.nodes[Node(_number(cores), _number(memory), gpus)] += _number(count)
    return info


def pbs(ask: Ask, wanted: str = "") -> QueueInfo:
    """PBS and Torque have the same commands, and differ in what they call a node's cores."""
    defaults = [server.get("default_queue", "") for _, server in records(ask(["qstat", "-B", "-f"]), "Server")]
    queues = {
        name: queue for name, queue in records(ask(["qstat", "-Q", "-f"]), "Queue") if queue.get("enabled") != "False"
    }
    queue = _choose(list(queues), [wanted, *defaults])
    nodes = [node for _, node in records(re.sub(r"(?m)^(?=\S)", "Node: ", ask(["pbsnodes", "-a"])), "Node")]
    return QueueInfo(
        "torque" if any("np" in node for node in nodes) else "pbs",
        queue,
        Counter(map(_pbs_node, nodes)),
        _seconds(queues[queue].get("resources_max.walltime", "")),
        _number(queues[queue].get("resources_max.nodect", "")),
        list(queues),
    )


def sge(ask: Ask, wanted: str = "") -> QueueInfo:
    queues = ask(["qconf", "-sql"]).split()
    queue = _choose(queues, [wanted, "all.q"])
    settings = _sge_settings(ask(["qconf", "-sq", queue]))
    names = [name for name in re.split(r"[\s,]+", settings.get("pe_list", "")) if name not in ("", "NONE")]
    rules = {name: _sge_settings(ask(["qconf", "-sp", name])).get("allocation_rule") for name in names}
    one_host = next((name for name, rule in rules.items() if rule == "$pe_slots"), None)
    slots = re.findall(r"(?m)^\S+@\S* +\S+ +\d+/\d+/(\d+)", ask(["qstat", "-f", "-q", queue]))
    nodes = Counter(Node(_number(count) if one_host else 1) for count in slots)
    limit = settings.get("h_rt", "")
    return QueueInfo("sge", queue, nodes, _seconds(limit) or _number(limit), 0, queues, one_host)


def lsf(ask: Ask, wanted: str = "") -> QueueInfo:
    defaults = " ".join(re.findall(r"Default Queues?: *(.*)", ask(["bparams"]))).split()
    limits = {row[0]: row[1] for row in _rows(ask(["bqueues", "-o", "queue_name runlimit"]), 2)[1:]}
    queue = _choose(list(limits), [wanted, *defaults])
    nodes = Counter(Node(_number(row[3])) for row in _rows(ask(["bhosts", "-w"]), 4)[1:])
    return QueueInfo("lsf", queue, nodes, _number(limits[queue]) * 60, 0, list(limits))


def htcondor(ask: Ask, wanted: str = "") -> QueueInfo:
    listing = ask(["condor_status", "-constraint", "DynamicSlot =!= true", "-af", "TotalSlotCpus", "TotalSlotMemory"])
    info = QueueInfo("htcondor")
    for row in _rows(listing, 2):
        if cores := _number(row[0]):
            part = min(cores, _CONDOR_CORES)
            info.nodes[Node(part, _number(row[1]) * part // cores)] += cores // part
    return info


def cobalt(ask: Ask, wanted: str = "") -> QueueInfo:
    """Cobalt does not say what a node has."""
    ask(["cqstat", "-q"])
    return QueueInfo("cobalt")


# Each key is a command that only that batch system has. qstat would not do, because several have one.
DESCRIBERS = {
    "sinfo": slurm,
    "pbsnodes": pbs,
    "bqueues": lsf,
    "qconf": sge,
    "cqstat": cobalt,
    "condor_status": htcondor,
}
WITH_LIMITS = {"slurm": slurm, "pbs": pbs, "torque": pbs, "lsf": lsf, "sge": sge}


def _choose(queues: Sequence[str], defaults: Iterable[str]) -> str:
    if not queues:
        raise SiteError("it lists no open queue")
    return next((name for name in defaults if name in queues), queues[0])


def _pbs_node(node: dict[str, str]) -> Node:
    memory = node.get("resources_available.mem") or "".join(re.findall(r"physmem=(\w+)", node.get("status", "")))
    return Node(
        _number(node.get("np") or node.get("resources_available.ncpus", "")),
        _number(memory) * _KIB.get(memory[-2:].lower(), 0) >> 10,
        _number(node.get("gpus") or node.get("resources_available.ngpus", "")),
    )


def _sge_settings(text: str) -> dict[str, str]:
    """Returns each setting without its exceptions for single hosts, which follow in brackets."""
    lines = [line.partition("[")[0].partition(" ") for line in text.replace("\\\n", "").splitlines()]
    return {key: value.strip(" ,") for key, _, value in lines}


def _rows(text: str, columns: int) -> list[list[str]]:
    return [row for line in text.splitlines() if len(row := line.split()) >= columns]


def _number(text: str) -> int:
    """Returns the whole number that a text starts with, or 0."""
    found = re.match(r"\d{1,12}", text, re.ASCII)
    return int(found[0]) if found else 0


def _seconds(text: str) -> int:
    """Converts `D-H:M:S`, `H:M:S` or `M:S` to seconds. Returns 0 for anything else, such as `infinite`."""
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text, re.ASCII)
    units = (86400, 3600, 60, 1)
    return sum(_number(part) * unit for part, unit in zip(found.groups(""), units, strict=True)) if found else 0
