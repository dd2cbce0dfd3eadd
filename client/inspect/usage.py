"""Adds up node-, core- and GPU-hours, busy and idle."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...ledger.reader import Reader
from ...model.records import BatchRecord, BlockRecord, JobRecord

Seconds = Counter[str]  # These are the `node`, `core` and `gpu` seconds.

_KINDS = ("node", "core", "gpu")


class _Use(NamedTuple):
    """The resources that one block held, and how much of them jobs kept busy."""

    site: str
    start: float
    end: float
    held: Seconds
    busy: Seconds


def usage(
    reader: Reader, batch: BatchRecord | None = None, has_site: Callable[[str], bool] = lambda _: True
) -> dict[str, Any]:
    """Returns the busy and idle hours of one batch, or of all at some sites.

    Batches share each block's idle time in proportion to their busy time in it, so their parts sum to the whole.
    """
    now, recent = reader.store.now(), reader.blocks()
    blocks = {block.id: block for block in (*reader.old_blocks(), *recent) if "started" in block.fields}
    blocks = {name: block for name, block in blocks.items() if has_site(block.site)}
    running = [job for job in reader.running_jobs() if job.fields["block"] in blocks]
    so_far = _of_running(running, blocks, now)
    uses = {name: _use(block, so_far[name], now) for name, block in blocks.items()}
    if batch:
        own = _of_running([job for job in running if job.batch == batch.name], blocks, now)
        ended: Any = {kind: batch.number(f"{kind}_seconds") for kind in _KINDS}
        busy = sum(own.values(), +Seconds(ended))
        for name, seconds in _of_ended(reader, batch, uses, now).items():
            own[name] += _seconds(blocks[name], seconds.get("core", 0), seconds.get("gpu", 0))
        used = [uses[name] for name in own if own[name]]
        first, last = min((use.start for use in used), default=0), max((use.end for use in used), default=0)
        uses = {name: use for name, use in uses.items() if use.busy or _overlap(use, first, last)}
        shares = {name: _shares(use, own[name], uses, own) for name, use in uses.items()}
    else:
        busy = sum((use.busy for use in uses.values()), Seconds())
        shares = {name: dict.fromkeys(_KINDS, 1.0) for name in uses}
    report = {}
    for kind in _KINDS:
        idle = sum(max(use.held[kind] - use.busy[kind], 0) * shares[name][kind] for name, use in uses.items())
        hours = {"busy": busy[kind], "idle": idle, "total": busy[kind] + idle}
        report[f"{kind}_hours"] = {name: round(seconds / 3600, 6) for name, seconds in hours.items()}
    return report


def _shares(use: _Use, own: Seconds, uses: Mapping[str, _Use], own_by_block: Mapping[str, Seconds]) -> dict[str, float]:
    """Returns the batch's share of a block's idle time, for each kind."""
    busy = use.busy
    if not busy:
        # A block that ran no job is charged to the batches that ran at its site at the same time.
        beside = [
            name for name, other in uses.items() if other.site == use.site and _overlap(other, use.start, use.end)
        ]
        own = sum((own_by_block[name] for name in beside), Seconds())
        busy = sum((uses[name].busy for name in beside), Seconds())
    bases = {kind: kind if busy[kind] else "core" for kind in _KINDS}
    return {kind: min(own[basis] / busy[basis], 1) if busy[basis] else 0 for kind, basis in bases.items()}


def _of_ended(reader: Reader, batch: BatchRecord, uses: Mapping[str, _Use], now: float) -> dict[str, dict[str, float]]:
    """Returns what the batch's finished runs used in each block."""
    recorded = reader.seconds_by_block(batch.name)
    # Release 0.1.0 kept only a batch's total. That is spread over the blocks that it can have run in.
    sites, until = {site for site, _ in reader.logs(batch.name).values()}, batch.number("last_end") or now
    possible = {name: use for name, use in uses.items() if use.site in sites}
    possible = {name: use for name, use in possible.items() if _overlap(use, batch.number("created"), until)}
    for kind in ("core", "gpu"):
        rest = batch.number(f"{kind}_seconds") - sum(seconds.get(kind, 0) for seconds in recorded.values())
        total = sum(use.busy[kind] for use in possible.values())
        for name, use in possible.items() if rest > 0.01 and total else ():
            seconds = recorded.setdefault(name, {})
            seconds[kind] = seconds.get(kind, 0) + rest * use.busy[kind] / total
    return {name: seconds for name, seconds in recorded.items() if name in uses}


def _of_running(jobs: list[JobRecord], blocks: Mapping[str, BlockRecord], now: float) -> dict[str, Seconds]:
    by_block: dict[str, Seconds] = defaultdict(Seconds)
    for job in jobs:
        name, ran = job.fields["block"], max(now - float(job.fields["started"]), 0)
        by_block[name] += _seconds(blocks[name], ran * job.taken.cores, ran * job.taken.gpus)
    return by_block


def _use(block: BlockRecord, running: Seconds, now: float) -> _Use:
    start, end = block.seconds("started") or now, block.seconds("ended") or now
    node_seconds = max(end - start, 0) * block.nodes + (block.seconds("given_back_seconds") or 0)
    held = _seconds(block, node_seconds * block.count("cores_per_node"), node_seconds * block.count("gpus_per_node"))
    ended = _seconds(block, block.seconds("busy_core_seconds") or 0, block.seconds("busy_gpu_seconds") or 0)
    return _Use(block.site, start, end, held, ended + running)


def _seconds(block: BlockRecord, core: float, gpu: float) -> Seconds:
    amounts: Any = {"node": core * block.share / max(block.count("cores_per_node"), 1), "core": core, "gpu": gpu}
    return Counter(amounts)


def _overlap(use: _Use, start: float, end: float) -> bool:
    return use.start <= end and use.end >= start
