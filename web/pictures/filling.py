"""Works out how runs fill their blocks: as one box each if they are few, and otherwise as the share of busy cores."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .layout import Band, Layout
from .runs import Outcome, Runs

_SLACK_SECONDS = 0.05  # An agent's times are slightly inexact when they reach the ledger.
_MOST_CELLS = 500_000
_RARE = Outcome.FAILED, Outcome.REQUEUED
IDLE = len(Outcome)


class Box(NamedTuple):
    left: float
    right: float
    top: float
    bottom: float


def boxes(layout: Layout, runs: Runs) -> Iterator[tuple[int, Box]]:
    """Yields each run's index and box. The ledger doesn't record a job's cores, so each takes the first free ones."""
    nodes = _nodes(layout)
    order = np.lexsort((runs.rows[:, 0], runs.rows[:, 2])).tolist()
    for place, group in itertools.groupby(order, lambda number: int(runs.rows[number, 2])):
        band, node = nodes[runs.places[place]]
        free_at, seats = np.zeros(band.cores), []
        for number in group:
            started, ended, _, cores = runs.rows[number, :4]
            if (short := int(cores) - int((free_at <= started + _SLACK_SECONDS).sum())) > 0:
                free_at = np.concatenate([free_at, np.zeros(short)])  # The node had more cores than its site declares.
            rows = np.sort(np.argsort(np.maximum(free_at, started), kind="stable")[: int(cores)])
            free_at[rows] = ended
            seats += [(number, part) for part in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)]
        height = band.rows * layout.row_height / band.nodes
        top, row_height = band.top + node * height, height / len(free_at)
        for number, part in seats:
            yield (
                number,
                Box(
                    runs.rows[number, 0],
                    runs.rows[number, 1],
                    top + part[0] * row_height,
                    top + (part[-1] + 1) * row_height,
                ),
            )


def pixels(layout: Layout, runs: Runs, start: float, end: float, width: int) -> NDArray[np.uint8]:
    """Returns each pixel's outcome, or IDLE. A row fills from its top, and a rare outcome gets at least a pixel."""
    row_count, nodes = len(layout.row_tops), _nodes(layout)
    width = max(min(width, _MOST_CELLS // row_count), 1)
    row_of, cores_of = np.zeros(len(runs.places), int), np.ones(len(runs.places))
    for number, place in enumerate(runs.places):
        if place in nodes:
            band, node = nodes[place]
            row = node // layout.nodes_per_row
            row_of[number] = band.first_row + row
            cores_of[number] = band.cores * min(layout.nodes_per_row, band.nodes - row * layout.nodes_per_row)
    shares = np.zeros((len(Outcome), row_count, width))
    for outcome in Outcome:
        rows = runs.rows[runs.rows[:, 4] == outcome]
        places, edges = rows[:, 2].astype(int), np.clip((rows[:, :2] - start) * width / (end - start), 0, width)
        shares[outcome] = _coverage(row_of[places], edges, rows[:, 3] / cores_of[places], row_count, width)
    heights, least = shares * layout.row_height, 2 if layout.row_height >= 8 else 1
    for outcome in _RARE:
        heights[outcome] = np.where(shares[outcome] > 1e-9, np.maximum(heights[outcome], least), 0)
    bottoms = np.cumsum(heights, axis=0)
    image = np.full((layout.height, width), IDLE, np.uint8)
    for line in range(layout.row_height):
        image[np.array(layout.row_tops) + line] = (bottoms < line + 0.5).sum(axis=0)
    return image


def _coverage(
    rows: NDArray[np.int64], edges: NDArray[np.float64], weights: NDArray[np.float64], row_count: int, width: int
) -> NDArray[np.float64]:
    """Returns how much of each column the weighted intervals cover, by summing a step at each start and end."""
    steps = np.zeros(row_count * (width + 2))
    for side, sign in ((0, 1), (1, -1)):
        columns, within = np.divmod(edges[:, side], 1)
        cells = rows * (width + 2) + columns.astype(int)
        steps += np.bincount(cells, sign * weights * (1 - within), len(steps))
        steps += np.bincount(cells + 1, sign * weights * within, len(steps))
    return np.cumsum(steps.reshape(row_count, -1), axis=1)[:, :width]


def _nodes(layout: Layout) -> dict[tuple[str, str], tuple[Band, int]]:
    return {
        (band.block.id, host): (band, min(node, band.nodes - 1))
        for band in layout.bands
        for node, host in enumerate(band.hosts)
    }
