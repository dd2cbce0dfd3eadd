"""Reads a Slurm partition, with the limits that its QOS, the user's QOS and the user's association add."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ...remote.errors import SiteError
from .info import Ask, Choice, Node, QueueInfo, choose_queue, read_number, read_seconds

Record = dict[str, str]

# Each key is this module's name for a limit, and each value is sacctmgr's.
_OF_ASSOCIATION = {
    "account": "Account",
    "partition": "Partition",
    "qos": "QOS",
    "default_qos": "DefaultQOS",
    "wall": "MaxWall",
    "running": "MaxJobs",
    "submitted": "MaxSubmit",
    "per_job": "MaxTRES",
    "per_node": "MaxTRESPerNode",
    "in_all": "GrpTRES",
}
_OF_QOS = {
    "name": "Name",
    "flags": "Flags",
    "grace": "GraceTime",
    "least": "MinTRES",
    "wall": "MaxWall",
    "running": "MaxJobsPU",
    "submitted": "MaxSubmitPU",
    "per_job": "MaxTRES",
    "per_node": "MaxTRESPerNode",
    "in_all": "MaxTRESPU",
}
_MEBIBYTES = {"": 1, "M": 1, "G": 1 << 10, "T": 1 << 20, "P": 1 << 30}


def slurm(ask: Ask, choice: Choice) -> QueueInfo:
    listing = ask(["sinfo", "--noheader", "--exact", "--format=%P|%a|%l|%s|%D|%c|%m|%G"])
    rows = [row for line in listing.splitlines() if len(row := line.split("|")) == 8 and row[1] == "up"]
    queues = list(dict.fromkeys(row[0].rstrip("*") for row in rows))
    queue = choose_queue(queues, [choice.queue or "", *(row[0][:-1] for row in rows if row[0].endswith("*"))])
    info = QueueInfo("slurm", queue, queues=queues, project=choice.project, qos=choice.qos)
    for name, _, limit, sizes, count, cores, memory, gres in rows:
        if name.rstrip("*") == queue:
            info.seconds, info.narrowest = read_seconds(limit), read_number(sizes)
            info.widest = read_number(sizes.rpartition("-")[2])
            info.nodes[Node(read_number(cores), read_number(memory), _gpus(gres))] += read_number(count)
    # A centre may keep these commands from its users, and a small cluster has no accounting.
    with contextlib.suppress(SiteError):
        partition = _record(ask(["scontrol", "--oneliner", "show", "partition", queue]))
        _add_partition(info, partition, ask)
        config = dict(re.findall(r"(?m)^(\w+) *= *(.*)", ask(["scontrol", "show", "config"])))
        is_exclusive = partition.get("OverSubscribe") == "EXCLUSIVE" or partition.get("ExclusiveUser") == "YES"
        is_exclusive |= partition.get("Exclusive", "NO") not in ("NO", "NONE")  # Slurm 26.05 says it here.
        info.shared = "cons_" in config.get("SelectType", "") and not is_exclusive
        if config.get("AccountingStorageEnforce", "none") != "none":
            _add_accounting(info, partition, config.get("ClusterName", ""), choice, ask)
    return info


def _add_partition(info: QueueInfo, partition: Record, ask: Ask) -> None:
    info.grace = read_number(partition.get("GraceTime", ""))
    info.mebibytes_per_cpu = read_number(partition.get("MaxMemPerCPU", ""))
    most = {
        "cpu": read_number(partition.get("MaxCPUsPerNode", "")),
        "mem": read_number(partition.get("MaxMemPerNode", "")),
    }
    info.most_per_node = {name: amount for name, amount in most.items() if amount}
    lines = ask(["scontrol", "--oneliner", "show", "node", partition.get("Nodes", "")]).splitlines()
    info.nodes = Counter(_node(_record(line)) for line in lines if line.startswith("NodeName=")) or info.nodes


def _node(record: Record) -> Node:
    """Hardware threads are not cores, and jobs can't have the cores and memory that are kept for the system."""

    def number(name: str) -> int:
        return read_number(record.get(name, ""))

    cpus, threads = number("CPUTot"), max(number("ThreadsPerCore"), 1)
    if cpus <= number("Sockets") * number("CoresPerSocket"):
        threads = 1  # This cluster counts whole cores as its CPUs.
    usable = number("CPUEfctv") or cpus - number("CoreSpecCount") * threads
    return Node(
        usable // threads, number("RealMemory") - number("MemSpecLimit"), _gpus(record.get("Gres", "")), threads
    )


def _add_accounting(info: QueueInfo, partition: Record, cluster: str, choice: Choice, ask: Ask) -> None:
    where = ["association", f"user={choice.user}", f"cluster={cluster}"]
    usable = [
        row
        for row in _table(ask, where, _OF_ASSOCIATION)
        if row["partition"] in ("", info.queue) and _allows(partition, "Accounts", row["account"])
    ]
    default = ask(["sacctmgr", "-nP", "show", "user", choice.user, "format=DefaultAccount"]).strip()
    # An association for this very partition wins over one for all.
    ranked = sorted(usable, key=lambda row: (row["account"] != (choice.project or default), not row["partition"]))
    if not ranked or choice.project not in (None, ranked[0]["account"]):
        return
    association = ranked[0]
    info.project, info.default_project = association["account"], default
    info.other_projects = sorted({row["account"] for row in usable} - {info.project})
    own = association["qos"].split(",")
    default = association["default_qos"] or (own[0] if len(own) == 1 else "normal")
    if not choice.qos and not (default in own and _allows(partition, "Qos", default)):
        info.qos = next((name for name in own if _allows(partition, "Qos", name)), None)
    by_name = {row["name"]: row for row in _table(ask, ["qos"], _OF_QOS)}
    of_partition, of_job = by_name.get(partition.get("QoS", ""), {}), by_name.get(info.qos or default, {})
    order = [of_job, of_partition] if "OverPartQOS" in of_job.get("flags", "") else [of_partition, of_job]
    _add_limits(info, [*order, association])


def _add_limits(info: QueueInfo, sources: Sequence[Record]) -> None:
    """For each limit, the first source that sets it counts. The partition's own hold too, unless a QOS lifts them."""

    def values(name: str) -> Iterable[str]:
        return (source[name] for source in sources if source.get(name))

    def amounts(name: str) -> dict[str, int]:
        return dict(pair for text in reversed([*values(name)]) for pair in _tres(text))

    flags = ",".join(values("flags"))
    lengths = [read_seconds(next(iter(values("wall")), "")), 0 if "PartitionTimeLimit" in flags else info.seconds]
    info.seconds = min(filter(None, lengths), default=0)
    info.widest = 0 if "PartitionMaxNodes" in flags else info.widest
    info.narrowest = 0 if "PartitionMinNodes" in flags else info.narrowest
    counts = (read_number(next(iter(values(name)), "")) for name in ("running", "submitted"))
    info.jobs = min(filter(None, counts), default=0)
    info.grace = max([info.grace, *map(read_seconds, values("grace"))])
    info.most_per_job, info.least_per_job, info.most_in_all = amounts("per_job"), amounts("least"), amounts("in_all")
    info.shared = info.shared and not any(amount > 1 for amount in info.least_per_job.values())
    per_node = amounts("per_node")
    info.most_per_node = per_node | {
        name: min(most, per_node.get(name, most)) for name, most in info.most_per_node.items()
    }


def _allows(partition: Record, kind: str, name: str) -> bool:
    allowed = partition.get(f"Allow{kind}", "ALL").split(",")
    return bool({name, "ALL"} & set(allowed)) and name not in partition.get(f"Deny{kind}", "").split(",")


def _table(ask: Ask, what: Sequence[str], columns: dict[str, str]) -> list[Record]:
    lines = ask(["sacctmgr", "-nP", "show", *what, f"format={','.join(columns.values())}"]).splitlines()
    return [dict(zip(columns, row, strict=True)) for line in lines if len(row := line.split("|")) == len(columns)]


def _record(line: str) -> Record:
    return dict(reversed(re.findall(r"(?:^|\s)(\w+)=(\S*)", line)))


def _tres(text: str) -> list[tuple[str, int]]:
    """Reads a list such as `cpu=64,mem=1.50T,gres/gpu=4`. Memory comes out in MiB."""
    pairs = re.findall(r"([\w/:-]+)=(\d+(?:\.\d+)?)([MGTP]?)(?=,|$)", text)
    return [(name, int(float(amount) * _MEBIBYTES[unit])) for name, amount, unit in pairs]


def _gpus(gres: str) -> int:
    return sum(map(read_number, re.findall(r"\bgpu:(?:[^:,(]+:)?(\d+)(?=[(,]|$)", gres)))
