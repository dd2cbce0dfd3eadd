"""Works out where each block and node lies in the picture, in pixels from its top."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...model.records import BlockRecord

LABELLED_BLOCKS = 24
_MOST_ROWS = 160
_HEIGHT, _TALLEST_ROW, _LOWEST_LABELLED, _GAP = 520, 96, 14, 10


@dataclass(frozen=True)
class Band:
    """A block's place in the picture. A row shows one node, or several together where there are too many."""

    block: BlockRecord
    submitted: float
    started: float  # This equals `ended` if the block never started.
    ended: float
    nodes: int
    cores: int  # This counts the cores of one node.
    hosts: list[str]  # These are the hosts that ran a job.
    first_row: int
    rows: int
    top: int


@dataclass(frozen=True)
class Layout:
    bands: list[Band]
    nodes_per_row: int
    row_height: int
    row_tops: list[int]
    labelled: bool  # If this is true, each block has its own rows. Otherwise later blocks reuse those of ended ones.

    @property
    def height(self) -> int:
        return self.row_tops[-1] + self.row_height


def lay_out(
    blocks: Sequence[BlockRecord], hosts: Mapping[str, Collection[str]], one_machine: Collection[str], now: float
) -> Layout:
    """`hosts` has each block's hosts. `one_machine` names the sites where one agent offers all of a block's nodes."""
    blocks = sorted(blocks, key=lambda block: block.seconds("submitted") or 0)
    labelled = len(blocks) <= LABELLED_BLOCKS
    nodes = [
        1 if one.site in one_machine else max(one.nodes + one.count("given_back"), len(hosts.get(one.id, ())), 1)
        for one in blocks
    ]
    spans = [_span(block, now) for block in blocks]
    per_row = math.ceil((sum(nodes) if labelled else _peak(spans, nodes)) / _MOST_ROWS)
    rows = [math.ceil(count / per_row) for count in nodes]
    firsts = [sum(rows[:number]) for number in range(len(rows))] if labelled else _packed(spans, rows)
    all_rows = max(first + count for first, count in zip(firsts, rows, strict=True))
    height = min(max(_HEIGHT // all_rows, 1), _TALLEST_ROW)
    tops = [row * height for row in range(all_rows)]
    if labelled:
        tops, top = [], 0
        for count in rows:
            tops += range(top, top + count * height, height)
            top += max(count * height, _LOWEST_LABELLED) + _GAP
    bands = []
    for block, span, count, first, taken in zip(blocks, spans, nodes, firsts, rows, strict=True):
        cores = max(block.count("cores_per_node") * (block.nodes if block.site in one_machine else 1), 1)
        names = sorted(hosts.get(block.id, ()), key=_natural)
        bands.append(Band(block, *span, count, cores, names, first, taken, tops[first]))
    return Layout(bands, per_row, height, tops, labelled)


def _span(block: BlockRecord, now: float) -> tuple[float, float, float]:
    ended = block.seconds("ended") or now
    started = block.seconds("started") or ended
    return min(block.seconds("submitted") or started, started), started, ended


def _peak(spans: Sequence[tuple[float, float, float]], nodes: Sequence[int]) -> int:
    changes = []
    for (submitted, _, ended), count in zip(spans, nodes, strict=True):
        changes += [(submitted, count), (ended, -count)]
    return max(int(np.cumsum([change for _, change in sorted(changes)]).max()), *nodes)


def _packed(spans: Sequence[tuple[float, float, float]], rows: Sequence[int]) -> list[int]:
    """Returns each block's first row. Each block in turn takes the first rows that are free."""
    taken_until, firsts = np.zeros(0), []
    for (submitted, _, ended), count in zip(spans, rows, strict=True):
        padded = np.concatenate([taken_until, np.zeros(count)])
        taken = np.concatenate([[0], np.cumsum(padded > submitted)])
        first = int(np.argmax(taken[count:] == taken[:-count]))
        padded[first : first + count] = ended
        taken_until = padded[: max(len(taken_until), first + count)]
        firsts.append(first)
    return firsts


def _natural(host: str) -> list[str]:
    return [part.zfill(12) if part.isdecimal() else part for part in re.split(r"(\d+)", host)]
