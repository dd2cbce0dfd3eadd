"""A batch's history as pictures and figures, for the live page and the report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from ..client.inspect.status.dashboard import within_capacity
from ..client.inspect.usage import usage
from ..config.jobs.fit import eligible
from ..ledger.history import History
from ..ledger.reader import Reader
from ..model.records import BatchRecord, BlockRecord
from ..model.shape import parse_shape
from ..model.states import BlockState
from .pictures import charts
from .pictures.picture import Picture, RunLink, Scene, draw_blocks
from .pictures.runs import Outcome, Place, RunLog, RunName, Runs
from .time_used import time_used, working_spans

_TAIL = 0.2  # A batch's blocks are shown past its end for at most this fraction of its length.
_SPARE_LOGS = 8


@dataclass(frozen=True)
class BatchHistory:
    blocks: list[BlockRecord]
    picture: Picture | None
    queue: Markup
    run_times: Markup | None
    quantiles: dict[str, str]
    usage: dict[str, Any]
    time_used: dict[str, float]  # Unlike `usage`, this leaves out the time in which the batch had nothing to run.
    is_final: bool  # The batch and its blocks have ended, so the pictures will not change.


class BatchHistoryReader:
    """Keeps the runs that it has read, so that the next call reads only new ones. It is not thread-safe."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._history = reader, History(reader.store)
        self._logs: dict[tuple[str, float], tuple[float, RunLog]] = {}

    def catch_up(self, batch: BatchRecord, deadline: float = math.inf) -> float:
        """Reads ended jobs until the deadline, on the monotonic clock. Returns the fraction that has been read."""
        batches = self._overlapping_batches(batch)
        logs = [self._log(one) for one in batches]
        for key in list(self._logs)[: -len(logs) - _SPARE_LOGS]:
            del self._logs[key]
        if all(log.catch_up(deadline) for log in logs):
            return 1.0
        ended = sum(one.total - one.unfinished for one in batches)
        return min(sum(log.jobs_read for log in logs) / max(ended, 1), 0.99)

    def batch_history(self, batch: BatchRecord, link: RunLink) -> BatchHistory:
        reader, now = self._reader, self._reader.store.now()
        start, end = batch.number("created"), _end(batch, now)
        spans, own = working_spans(batch, end), self._log(batch).runs(now)
        all_blocks = [one for one in reader.blocks() if _overlap(start, end, *_life(one, now))]
        sites = self._sites_of(batch, own, all_blocks)
        blocks = [one for one in all_blocks if one.site in sites]
        end = max(min(max((_life(one, now)[1] for one in blocks), default=0), _with_tail(batch, now)), end, start + 1)
        picture, shares = None, {}
        if blocks:
            others = [self._log(one).runs(now) for one in self._overlapping_batches(batch)[1:]]
            runs = _together([own, *others], blocks, start, end)
            shares = time_used(runs, blocks, spans)
            local = {name for name, site in reader.all_sites().items() if site.traits.one_machine}
            picture = draw_blocks(Scene(start, end, now, blocks, local, runs), link)
        times = self._log(batch).run_times()
        done, names = times[Outcome.DONE], {"median": 0.5, "95th percentile": 0.95, "longest": 1}
        return BatchHistory(
            blocks,
            picture,
            charts.draw_queue(within_capacity(self._history.timeline(start, end), all_blocks), start, end),
            charts.draw_run_times(times) if any(map(len, times.values())) else None,
            {name: charts.run_time(float(np.quantile(done, share))) for name, share in names.items() if len(done)},
            usage(reader, batch),
            shares,
            not batch.unfinished and end < now and all(block.state is BlockState.ENDED for block in blocks),
        )

    def _sites_of(self, batch: BatchRecord, runs: Runs, blocks: Sequence[BlockRecord]) -> set[str]:
        """Returns the sites where the batch has run, and those where any of its jobs can."""
        groups = self._reader.snapshot(()).groups if batch.unfinished else []
        shapes = self._log(batch).shapes | {group.shape_key for group in groups if group.batch == batch.name}
        sites, used = list(self._reader.sites().values()), {block for block, _ in runs.places}
        possible = {name for shape in shapes for name in eligible(parse_shape(shape), sites)}
        return possible | {block.site for block in blocks if block.id in used}

    def _overlapping_batches(self, batch: BatchRecord) -> list[BatchRecord]:
        """Returns the batch, then those that may have shared its blocks, so that their cores aren't drawn as idle."""
        now = self._reader.store.now()
        start, end = batch.number("created"), _with_tail(batch, now)
        others = (one for one in self._reader.batches() if one.name != batch.name)
        return [batch, *(one for one in others if _overlap(start, end, one.number("created"), _end(one, now)))]

    def _log(self, batch: BatchRecord) -> RunLog:
        key = batch.name, batch.number("created")  # A batch can be forgotten, and its name used again.
        edits, log = self._logs.pop(key, (0, None))
        # An edit can forget a job or run a done one again, so what was read before it may be wrong.
        if not log or edits < batch.number("edits"):
            edits, log = batch.number("edits"), RunLog(self._history, batch.name)
        self._logs[key] = edits, log
        return log


def _end(batch: BatchRecord, now: float) -> float:
    return now if batch.unfinished else max(batch.number("last_end"), batch.number("created"))


def _with_tail(batch: BatchRecord, now: float) -> float:
    return min(_end(batch, now) + _TAIL * (_end(batch, now) - batch.number("created")), now)


def _life(block: BlockRecord, now: float) -> tuple[float, float]:
    return block.seconds("submitted") or now, block.seconds("ended") or now


def _overlap(start: float, end: float, other_start: float, other_end: float) -> bool:
    return other_start <= end and other_end >= start


def _together(parts: Sequence[Runs], blocks: Sequence[BlockRecord], start: float, end: float) -> Runs:
    """Merges the runs that lie within the picture. Those of all batches but the first get the outcome OTHER."""
    shown, places = {block.id for block in blocks}, dict[Place, int]()
    tables: list[NDArray[np.float64]] = []
    jobs: list[RunName] | None = []
    for part in parts:
        numbers = [places.setdefault(place, len(places)) if place[0] in shown else -1 for place in part.places]
        renumbered = np.array(numbers, int)[part.rows[:, 2].astype(int)]
        inside = (renumbered >= 0) & (part.rows[:, 0] <= end) & (part.rows[:, 1] >= start)
        rows = part.rows[inside]
        rows[:, 2] = renumbered[inside]
        if tables:
            rows[:, 4] = Outcome.OTHER
        tables.append(rows)
        if jobs is not None and len(rows):
            jobs = None if part.jobs is None else jobs + [part.jobs[number] for number in np.flatnonzero(inside)]
    return Runs(np.concatenate(tables), list(places), jobs)
