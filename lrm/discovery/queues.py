"""Reads each batch system's description of its queues and nodes.

Each reader takes `ask`, which runs a command and returns its output, and the user's choice of queue.
It raises SiteError if there is no usable answer.
"""

import re
from collections import Counter

from .flux import flux
from .info import Ask, Choice, Node, QueueInfo, choose_queue, read_number, read_seconds
from .kubernetes import kubernetes
from .pbs import pbs
from .slurm import slurm

# An HTCondor pool seldom has a whole machine free, so a suggested node has at most this many cores.
_CONDOR_CORES = 8


def sge(ask: Ask, choice: Choice) -> QueueInfo:
    queues = ask(["qconf", "-sql"]).split()
    queue = choose_queue(queues, [choice.queue or "", "all.q"])
    settings = _sge_settings(ask(["qconf", "-sq", queue]))
    names = [name for name in re.split(r"[\s,]+", settings.get("pe_list", "")) if name not in ("", "NONE")]
    rules = {name: _sge_settings(ask(["qconf", "-sp", name])).get("allocation_rule") for name in names}
    one_host = next((name for name, rule in rules.items() if rule == "$pe_slots"), None)
    slots = re.findall(r"(?m)^\S+@\S* +\S+ +\d+/\d+/(\d+)", ask(["qstat", "-f", "-q", queue]))
    nodes = Counter(Node(read_number(count) if one_host else 1) for count in slots)
    limit = settings.get("h_rt", "")
    return QueueInfo("sge", queue, nodes, read_seconds(limit) or read_number(limit), 0, queues, one_host, shared=True)


def lsf(ask: Ask, choice: Choice) -> QueueInfo:
    defaults = " ".join(re.findall(r"Default Queues?: *(.*)", ask(["bparams"]))).split()
    limits = {row[0]: row[1] for row in _rows(ask(["bqueues", "-o", "queue_name runlimit"]), 2)[1:]}
    queue = choose_queue(list(limits), [choice.queue or "", *defaults])
    nodes = Counter(Node(read_number(row[3])) for row in _rows(ask(["bhosts", "-w"]), 4)[1:])
    return QueueInfo("lsf", queue, nodes, read_number(limits[queue]) * 60, 0, list(limits))


def htcondor(ask: Ask, choice: Choice) -> QueueInfo:
    listing = ask(["condor_status", "-constraint", "DynamicSlot =!= true", "-af", "TotalSlotCpus", "TotalSlotMemory"])
    info = QueueInfo("htcondor", shared=True)
    for row in _rows(listing, 2):
        if cores := read_number(row[0]):
            part = min(cores, _CONDOR_CORES)
            info.nodes[Node(part, read_number(row[1]) * part // cores)] += cores // part
    return info


def cobalt(ask: Ask, choice: Choice) -> QueueInfo:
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
    "flux": flux,
    "kubectl": kubernetes,
}
WITH_LIMITS = {
    "slurm": slurm,
    "pbs": pbs,
    "torque": pbs,
    "lsf": lsf,
    "sge": sge,
    "flux": flux,
    "kubernetes": kubernetes,
}


def _sge_settings(text: str) -> dict[str, str]:
    """Returns each setting without its exceptions for single hosts, which follow in brackets."""
    lines = [line.partition("[")[0].partition(" ") for line in text.replace("\\\n", "").splitlines()]
    return {key: value.strip(" ,") for key, _, value in lines}


def _rows(text: str, columns: int) -> list[list[str]]:
    return [row for line in text.splitlines() if len(row := line.split()) >= columns]
