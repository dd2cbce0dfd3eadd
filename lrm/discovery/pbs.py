"""Reads a queue of PBS or Torque. They have the same commands, and differ in what they call a node's cores."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from ..adapters.pbs import records
from .info import Ask, Choice, Node, QueueInfo, choose_queue, read_number, read_seconds

Record = Mapping[str, str]

_KIB = {"kb": 1, "mb": 1 << 10, "gb": 1 << 20, "tb": 1 << 30}


def pbs(ask: Ask, choice: Choice) -> QueueInfo:
    server = next((server for _, server in records(ask(["qstat", "-B", "-f"]), "Server")), {})
    listed = records(ask(["qstat", "-Q", "-f"]), "Queue")
    queues = {name: queue for name, queue in listed if queue.get("enabled") != "False"}
    offered = [name for name, queue in queues.items() if queue.get("from_route_only") != "True"]
    queue = choose_queue(offered, [choice.queue or "", server.get("default_queue", "")])
    # A routing queue passes a job on to any destination that takes it, so only a single one's limits hold.
    destinations = [name for name in queues[queue].get("route_destinations", "").split(",") if name in queues]
    nodes = [node for _, node in records(re.sub(r"(?m)^(?=\S)", "Node: ", ask(["pbsnodes", "-a"])), "Node")]
    own = [node for node in nodes if node.get("queue") in (queue, *destinations)]
    usable = own or [node for node in nodes if "queue" not in node]
    info = QueueInfo("torque" if any("np" in node for node in nodes) else "pbs", queue, queues=offered)
    info.nodes = Counter(map(_node, usable))
    only_destination = [queues[name] for name in destinations if len(destinations) == 1]
    _add_limits(info, [queues[queue], *only_destination], server)
    return info


def _add_limits(info: QueueInfo, queues: Sequence[Record], server: Record) -> None:
    def values(name: str) -> list[str]:
        """The server's limit on a resource holds where no queue has one."""
        return [queue[name] for queue in queues if name in queue] or [server.get(name, "")]

    info.seconds = min(map(read_seconds, values("resources_max.walltime")))
    info.widest = min(map(read_number, values("resources_max.nodect")))
    info.least_seconds = max(map(read_seconds, values("resources_min.walltime")))
    info.narrowest = max(map(read_number, values("resources_min.nodect")))
    info.jobs = min(filter(None, map(_jobs, [*queues, server])), default=0)
    most = {
        "cpu": min(map(read_number, values("resources_max.ncpus"))),
        "mem": min(map(_mebibytes, values("resources_max.mem"))),
        "gres/gpu": min(map(read_number, values("resources_max.ngpus"))),
    }
    info.most_per_job = {name: amount for name, amount in most.items() if amount}


def _jobs(record: Record) -> int:
    """PBS writes a limit for every user as `[u:PBS_GENERIC=N]`. Torque and older PBS have attributes of their own."""
    counts = re.findall(r"u:PBS_GENERIC=(\d+)", record.get("max_run", "") + record.get("max_queued", ""))
    counts += [record.get("max_user_run", ""), record.get("max_user_queuable", "")]
    return min(filter(None, map(read_number, counts)), default=0)


def _node(node: Record) -> Node:
    memory = node.get("resources_available.mem") or "".join(re.findall(r"physmem=(\w+)", node.get("status", "")))
    return Node(
        read_number(node.get("np") or node.get("resources_available.ncpus", "")),
        _mebibytes(memory),
        read_number(node.get("gpus") or node.get("resources_available.ngpus", "")),
    )


def _mebibytes(size: str) -> int:
    return read_number(size) * _KIB.get(size[-2:].lower(), 0) >> 10
