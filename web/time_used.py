"""Works out how much of its blocks a batch kept busy while it had jobs to run. It does no I/O."""

from collections.abc import Sequence

import numpy as np

from ..model.records import BatchRecord, BlockRecord
from .pictures.runs import Outcome, Runs

Span = tuple[float, float]

_COLUMNS = {"core": 3, "gpu": 5}


def working_spans(batch: BatchRecord, end: float) -> list[Span]:
    edges = [batch.number("created"), *(edge for rest in batch.rests for edge in rest), end]
    return list(zip(edges[::2], edges[1::2], strict=True))


def time_used(runs: Runs, blocks: Sequence[BlockRecord], spans: Sequence[Span]) -> dict[str, float]:
    """Returns the busy share of the `core` and the `gpu` time, of those that the batch has used.

    As in `usage`, batches share a block's idle time in proportion to their busy time in it.
    """
    numbers = {block.id: number for number, block in enumerate(blocks)}
    block_of = np.array([numbers.get(block, 0) for block, _ in runs.places], int)[runs.rows[:, 2].astype(int)]
    seconds = np.zeros(len(runs.rows))
    for start, end in spans:
        seconds += np.maximum(np.minimum(runs.rows[:, 1], end) - np.maximum(runs.rows[:, 0], start), 0)
    is_own, shares = runs.rows[:, 4] != Outcome.OTHER, {}
    for kind, column in _COLUMNS.items():
        busy = np.bincount(block_of, seconds * runs.rows[:, column], len(blocks))
        own = np.bincount(block_of, seconds * runs.rows[:, column] * is_own, len(blocks))
        if not own.any():
            continue
        held = np.array([_node_seconds(block, spans) * block.count(f"{kind}s_per_node") for block in blocks])
        charged = np.divide(own, busy, out=np.zeros(len(blocks)), where=busy > 0)
        # A block that ran nothing is shared as the others of its site are.
        for site in {block.site for block in blocks}:
            is_there = np.array([block.site == site for block in blocks])
            if busy[is_there].any():
                charged[is_there & (busy == 0)] = own[is_there].sum() / busy[is_there].sum()
        shares[kind] = float(own.sum() / (charged * np.maximum(held, busy)).sum())
    return shares


def _node_seconds(block: BlockRecord, spans: Sequence[Span]) -> float:
    if (started := block.seconds("started")) is None:
        return 0.0
    ended = block.seconds("ended") or float("inf")
    seconds = sum(max(min(ended, end) - max(started, start), 0) for start, end in spans)
    given_back = min(block.seconds("given_back_seconds") or 0, seconds * block.count("given_back"))
    return seconds * block.nodes + given_back
