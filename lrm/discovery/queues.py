"""Reads each batch system's description of its queues and nodes.

Each reader takes `ask`, which runs a command and returns its output, and the user's choice of queue.
It raises SiteError if there is no usable answer.
"""

import re
from collections import Counter

from ..adapters.pbs import records
from .info import Ask, Choice, Node, QueueInfo, choose_queue, read_number, read_seconds
from .slurm import slurm

# An HTCondor pool seldom has a whole machine free, so a suggested node has at most this many cores.
_CONDOR_CORES = 8
_KIB = {"kb": 1, "mb": 1 << 10, "gb": 1 << 20, "tb": 1 << 30}


def pbs(ask: Ask, choice: Choice) -> QueueInfo:
    """PBS and Torque have the same commands, and differ in what they call a node's cores."""
    defaults = [server.get("default_queue", "") for _, server in records(ask(["qstat", "-B", "-f"]), "Server")]
    queues = {
        name: queue for name, queue in records(ask(["qstat", "-Q", "-f"]), "Queue") if queue.get("enabled") != "False"
    }
    queue = choose_queue(list(queues), [choice.queue or "", *defaults])
    nodes = [node for _, node in records(re.sub(r"(?m)^(?=\S)", "Node: ", ask(["pbsnodes", "-a"])), "Node")]
    return QueueInfo(
        "torque" if any("np" in node for node in nodes) else "pbs",
        queue,
        Counter(map(_pbs_node, nodes)),
        read_seconds(queues[queue].get("resources_max.walltime", "")),
        read_number(queues[queue].get("resources_max.nodect", "")),
        list(queues),
        least_seconds=read_seconds(queues[queue].get("resources_min.walltime", "")),
        narrowest=read_number(queues[queue].get("resources_min.nodect", "")),
        jobs=_pbs_jobs(queues[queue]),
    )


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
}
WITH_LIMITS = {"slurm": slurm, "pbs": pbs, "torque": pbs, "lsf": lsf, "sge": sge}


def _pbs_jobs(queue: dict[str, str]) -> int:
    """PBS writes a limit for every user as `[u:PBS_GENERIC=N]`. Torque and older PBS have attributes of their own."""
    counts = re.findall(r"u:PBS_GENERIC=(\d+)", queue.get("max_run", "") + queue.get("max_queued", ""))
    counts += [queue.get("max_user_run", ""), queue.get("max_user_queuable", "")]
    return min(filter(None, map(read_number, counts)), default=0)


def _pbs_node(node: dict[str, str]) -> Node:
    memory = node.get("resources_available.mem") or "".join(re.findall(r"physmem=(\w+)", node.get("status", "")))
    return Node(
        read_number(node.get("np") or node.get("resources_available.ncpus", "")),
        read_number(memory) * _KIB.get(memory[-2:].lower(), 0) >> 10,
        read_number(node.get("gpus") or node.get("resources_available.ngpus", "")),
    )


def _sge_settings(text: str) -> dict[str, str]:
    """Returns each setting without its exceptions for single hosts, which follow in brackets."""
    lines = [line.partition("[")[0].partition(" ") for line in text.replace("\\\n", "").splitlines()]
    return {key: value.strip(" ,") for key, _, value in lines}


def _rows(text: str, columns: int) -> list[list[str]]:
    return [row for line in text.splitlines() if len(row := line.split()) >= columns]
