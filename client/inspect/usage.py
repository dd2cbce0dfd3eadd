"""Node-, core- and GPU-hours, busy and idle."""

from collections import Counter
from typing import Any

from ...ledger.reader import Reader
from ...model.records import BatchRecord, BlockRecord

_KINDS = ("node", "core", "gpu")


def usage(reader: Reader, batch: BatchRecord | None = None) -> dict[str, Any]:
    """Blocks are shared, so a batch bears the idle time of those that it overlapped, in proportion to its busy time."""
    now, running = reader.store.now(), reader.running_jobs()
    blocks = {block.id: block for block in reader.blocks() if "started" in block.fields}
    if batch:
        until = now if batch.unfinished else batch.number("last_end")
        blocks = {key: one for key, one in blocks.items() if _overlaps(one, batch.number("created"), until, now)}
    held, busy, own = Counter[str](), Counter[str](), Counter[str]()
    for block in blocks.values():
        seconds = max((block.seconds("ended") or now) - (block.seconds("started") or now), 0) * block.nodes
        _add(held, block, seconds * block.count("cores_per_node"), seconds * block.count("gpus_per_node"))
        _add(busy, block, block.seconds("busy_core_seconds") or 0, block.seconds("busy_gpu_seconds") or 0)
    for job in running:
        if host := blocks.get(job.fields["block"]):
            seconds = (now - float(job.fields["started"])) * job.shape.nodes
            for totals in (busy, own) if batch and job.batch == batch.name else (busy,):
                _add(totals, host, seconds * job.shape.cores, seconds * job.shape.gpus)
    mine = {kind: own[kind] + batch.number(f"{kind}_seconds") if batch else busy[kind] for kind in _KINDS}
    report = {}
    for kind in _KINDS:
        basis = kind if busy[kind] else "core"
        share = min(mine[basis] / busy[basis], 1) if busy[basis] else float(not batch)
        idle = max(held[kind] - busy[kind], 0) * share
        hours = {"busy": mine[kind], "idle": idle, "total": mine[kind] + idle}
        report[f"{kind}_hours"] = {name: round(seconds / 3600, 6) for name, seconds in hours.items()}
    return report


def _overlaps(block: BlockRecord, start: float, end: float, now: float) -> bool:
    return (block.seconds("started") or now) <= end and (block.seconds("ended") or now) >= start


def _add(totals: Any, block: BlockRecord, core_seconds: float, gpu_seconds: float) -> None:
    totals["node"] += core_seconds / max(block.count("cores_per_node"), 1)
    totals["core"] += core_seconds
    totals["gpu"] += gpu_seconds
