"""Adds up node-, core- and GPU-hours, busy and idle."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ...config.errors import BadInput
from ...config.site import Site
from ...config.units import parse_moment
from ...ledger.reader import Reader
from ...model.records import BatchRecord, BlockRecord, JobRecord
from ...model.text import declared_name

Seconds = Counter[str]  # These are the `node`, `core` and `gpu` seconds.

_KINDS = ("node", "core", "gpu")
_RUN_FIELDS = ("block", "started", "ended", "history", "shape", "taken_cores", "holder")


class _Use(NamedTuple):
    """The resources that one block held, and how much of them jobs kept busy."""

    site: str
    start: float
    end: float
    held: Seconds
    busy: Seconds


class Period(NamedTuple):
    since: float = -math.inf
    until: float = math.inf

    def part_of(self, start: float, end: float) -> float:
        """Returns how much of the time between these lies within it."""
        if end <= start:
            return float(self.since <= start < self.until)
        return max(min(end, self.until) - max(start, self.since), 0) / (end - start)


ALWAYS = Period()


def period(since: str | None, until: str | None, now: float) -> Period:
    start = -math.inf if since is None else parse_moment(since, now)
    end = math.inf if until is None else parse_moment(until, now)
    if start >= end:
        raise BadInput("--since must be before --until; for one day, give that date and the next")
    return Period(start, end)


def usage(reader: Reader, batch: BatchRecord | None = None) -> dict[str, Any]:
    return Hours(reader).of(batch)


class _Part(NamedTuple):
    busy: Seconds
    idle: Seconds


class Hours:
    """Holds one reading of the blocks of some sites.

    Batches share each block's idle time in proportion to their busy time in it, so their parts sum to the whole.
    A block that reaches over an end of the period is divided by the times of its jobs' runs.
    """

    def __init__(self, reader: Reader, has_site: Callable[[str], bool] = lambda _: True, span: Period = ALWAYS) -> None:
        self._reader, self._period = reader, span
        self._now, recent = reader.store.now(), reader.blocks()
        blocks = (block for block in (*reader.old_blocks(), *recent) if "started" in block.fields)
        self._blocks = {block.id: block for block in blocks if has_site(block.site)}
        self._running = [job for job in reader.running_jobs() if job.fields["block"] in self._blocks]
        so_far = _of_running(self._running, self._blocks, self._now)
        self._uses = {name: _use(block, so_far[name], self._now) for name, block in self._blocks.items()}
        self._within = {name: span.part_of(use.start, use.end) for name, use in self._uses.items()}
        # For each divided block, this has each batch's busy seconds in all, and the part of them within the period.
        self._divided: dict[str, dict[str, tuple[Seconds, float]]] = {
            name: {} for name, part in self._within.items() if 0 < part < 1
        }
        for batch in reader.batches() if self._divided else ():
            own = {name: busy for name, busy in self._busy_of(batch).items() if name in self._divided and +busy}
            parts = _parts_of_runs(reader, batch.name, span, self._now) if own else {}
            for name, busy in own.items():
                self._divided[name][batch.name] = busy, parts.get(name, self._within[name])

    def of(self, batch: BatchRecord | None = None) -> dict[str, Any]:
        """Returns the busy and idle hours of one batch, or of all."""
        return _report(self._parts(batch).values())

    def by(self, column: str, batch: BatchRecord | None, batches: Sequence[BatchRecord]) -> list[dict[str, Any]]:
        """Returns a row for each account, site or batch. That of None has what belongs to no known one."""
        parts: dict[str | None, list[_Part]] = defaultdict(list)
        if column == "batch":
            parts |= {one.name: [*self._parts(one).values()] for one in ([batch] if batch else batches)}
            if not batch:
                whole, known = _sum(self._parts(None).values()), _sum(part for own in parts.values() for part in own)
                parts[None] = [_Part(whole.busy - known.busy, whole.idle - known.idle)]
        else:
            sites = self._reader.all_sites()
            for name, part in self._parts(batch).items():
                parts[_label(column, self._blocks.get(name), sites)].append(part)
        rows: list[dict[str, Any]] = [{column: name} | _report(own) for name, own in parts.items()]
        used = [row for row in rows if row["core_hours"]["total"]]
        return sorted(used, key=lambda row: row["core_hours"]["total"], reverse=True)

    def _parts(self, batch: BatchRecord | None) -> dict[str, _Part]:
        """Returns the seconds in each block."""
        uses, parts = self._uses, {}
        own = self._busy_of(batch) if batch else {name: use.busy for name, use in uses.items()}
        if batch:
            used = [uses[name] for name in own if own[name]]
            first, last = min((use.start for use in used), default=0), max((use.end for use in used), default=0)
            uses = {name: use for name, use in uses.items() if own.get(name) or _is_unused(use, first, last)}
        for name, use in uses.items():
            shares = _shares(use, own[name], self._uses, own) if batch else dict.fromkeys(_KINDS, 1.0)
            within = self._within[name]
            in_block = self._busy_within(name)
            if batch and batch.name in self._divided.get(name, ()):
                within = self._divided[name][batch.name][1]
            busy: Any = {kind: own[name][kind] * within for kind in _KINDS} if batch else in_block
            unused = {kind: max(use.held[kind] * self._within[name] - in_block[kind], 0) for kind in _KINDS}
            idle: Any = {kind: unused[kind] * shares[kind] for kind in _KINDS}
            parts[name] = _Part(Counter(busy), Counter(idle))
        if batch and self._period == ALWAYS:  # Its blocks' records may be gone.
            ended: Any = {kind: batch.number(f"{kind}_seconds") for kind in _KINDS}
            in_all = sum(self._running_of(batch).values(), +Seconds(ended))
            parts[""] = _Part(in_all - _sum(parts.values()).busy, Seconds())
        return parts

    def _busy_within(self, block: str) -> dict[str, float]:
        """The runs of a batch that has been forgotten count as spread over the block's time."""
        busy, even, known = self._uses[block].busy, self._within[block], self._divided.get(block, {}).values()
        return {kind: busy[kind] * even + sum(own[kind] * (part - even) for own, part in known) for kind in _KINDS}

    def _running_of(self, batch: BatchRecord) -> dict[str, Seconds]:
        return _of_running([job for job in self._running if job.batch == batch.name], self._blocks, self._now)

    def _busy_of(self, batch: BatchRecord) -> dict[str, Seconds]:
        own = self._running_of(batch)
        for name, seconds in _of_ended(self._reader, batch, self._uses, self._now).items():
            own[name] += _seconds(self._blocks[name], seconds.get("core", 0), seconds.get("gpu", 0))
        return own


def _parts_of_runs(reader: Reader, batch: str, span: Period, now: float) -> dict[str, float]:
    """Returns, for each block, which part of the batch's core time there lies within the period."""
    whole: dict[str, float] = defaultdict(float)
    within: dict[str, float] = defaultdict(float)
    for ids in reader.member_pages(batch):
        for job in reader.job_fields(ids, _RUN_FIELDS):
            runs = {(run.block, run.started): run.ended for run in job.earlier_runs}
            if "block" in job.fields and (elapsed := job.elapsed(now)) is not None:
                started = float(job.fields["started"])
                runs.setdefault((job.fields["block"], started), started + elapsed)
            for (block, start), end in runs.items():
                whole[block] += (end - start) * job.taken.cores
                within[block] += (end - start) * job.taken.cores * span.part_of(start, end)
    return {block: within[block] / seconds for block, seconds in whole.items() if seconds > 0}


def _is_unused(use: _Use, first: float, last: float) -> bool:
    """Says whether the block ran no job, and was held at some time between these."""
    return not use.busy and _overlap(use, first, last)


def _label(column: str, block: BlockRecord | None, sites: Mapping[str, Site]) -> str | None:
    if not block or column == "site":
        return declared_name(block.site) if block else None
    # Earlier releases did not record a block's account, so the site's present one is taken.
    site = None if block.is_manual else sites.get(block.site)
    return block.fields.get("account", site.account if site else None) or None


def _sum(parts: Iterable[_Part]) -> _Part:
    busy, idle = Seconds(), Seconds()
    for part in parts:
        busy.update(part.busy)
        idle.update(part.idle)
    return _Part(busy, idle)


def _report(parts: Iterable[_Part]) -> dict[str, Any]:
    (busy, idle), report = _sum(parts), {}
    for kind in _KINDS:
        hours = {"busy": busy[kind], "idle": idle[kind], "total": busy[kind] + idle[kind]}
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
        own = sum((own_by_block.get(name, Seconds()) for name in beside), Seconds())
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
