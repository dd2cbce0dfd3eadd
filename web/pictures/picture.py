"""Draws the block picture, with time on the horizontal axis and nodes on the vertical one.

Its shapes stretch to the page's width while its text keeps its size, which a Matplotlib figure can't do.
"""

import base64
import io
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.colors import to_rgba
from matplotlib.image import imsave

from ...client.inspect.status.dashboard import block_spans
from ...model.records import BlockRecord
from ...model.text import counted, format_duration
from .. import pages
from . import drawing, filling
from .drawing import COLOURS
from .filling import Box
from .layout import Band, Layout, lay_out
from .runs import NAMED_RUNS, Outcome, Runs

_WIDTH, _TALLEST = 1000, 900
_NOTED_BLOCKS = 400
_NARROWEST_JOB = 1.5

RunLink = Callable[[str, int | None], str | None]  # It takes a job's id and an attempt, and returns that run's address.


class Scene(NamedTuple):
    start: float
    end: float
    now: float
    blocks: Sequence[BlockRecord]
    one_machine: Collection[str]
    runs: Runs  # These are only the runs in `blocks`.


class Picture(NamedTuple):
    svg: Markup
    outcomes: list[Outcome]  # These outcomes appear in the picture.
    job_by_job: bool
    nodes_per_row: int
    labelled: bool


class _Shape(NamedTuple):
    path: str
    tone: str  # This is the CSS class that gives its colour.
    tooltip: str | None = None
    link: str | None = None


class _Label(NamedTuple):
    middle: float
    name: str
    size: str | None  # This is None if there is no room for a second line.


def draw_blocks(scene: Scene, link: RunLink) -> Picture:
    runs, hosts, seconds = scene.runs, defaultdict(set), scene.end - scene.start
    for place in np.unique(runs.rows[:, 2]).astype(int):
        hosts[runs.places[place][0]].add(runs.places[place][1])
    layout = lay_out(scene.blocks, hosts, scene.one_machine, scene.now)
    height, step = min(layout.height, _TALLEST), drawing.time_step(seconds, 12)
    job_by_job = runs.jobs is not None and len(runs.rows) <= NAMED_RUNS and layout.nodes_per_row == 1
    svg = pages.fragment(
        "picture.html",
        description=f"{counted(len(layout.bands), 'block')} over time, filled with their jobs",
        width=_WIDTH,
        height=height,
        full_height=layout.height,
        ticks=[(100 * at / seconds, drawing.time_label(at)) for at in np.arange(0, seconds, step).tolist()],
        labels=[_label(band, layout, height) for band in layout.bands] if layout.labelled else [],
        shapes=[*_bands(scene, layout), *(_jobs(scene, layout, link) if job_by_job else ())],
        bitmap=None if job_by_job else _shares(scene, layout),
        borders=_path(scene, _borders(layout)),
    )
    outcomes = [Outcome(int(number)) for number in np.unique(runs.rows[:, 4])]
    return Picture(svg, outcomes, job_by_job, layout.nodes_per_row, layout.labelled)


def _bands(scene: Scene, layout: Layout) -> Iterator[_Shape]:
    waits = [_box(band, layout, band.submitted, band.started) for band in layout.bands]
    lives = [_box(band, layout, band.started, band.ended) for band in layout.bands]
    for tone, boxes in (("wait", waits), ("idle", lives)):
        if len(boxes) > _NOTED_BLOCKS:
            yield _Shape(_path(scene, boxes), tone)  # One path with no tooltips makes the SVG much smaller.
        else:
            for band, box in zip(layout.bands, boxes, strict=True):
                yield _Shape(_path(scene, [box]), tone, _describe(band, scene.now))


def _jobs(scene: Scene, layout: Layout, link: RunLink) -> Iterator[_Shape]:
    runs, pixel = scene.runs, (scene.end - scene.start) / _WIDTH
    # The rare outcomes are drawn last, so that nothing covers them.
    for number, box in sorted(filling.boxes(layout, runs), key=lambda pair: -runs.rows[pair[0], 4]):
        (job, attempt), outcome = (runs.jobs or [])[number], Outcome(int(runs.rows[number, 4]))
        how = "another batch" if outcome is Outcome.OTHER else outcome.name.lower()
        host = runs.places[int(runs.rows[number, 2])][1]
        tooltip = f"{job}\n{how}, {format_duration(box.right - box.left)} on {host}"
        # A small gap on each side separates one job from the next.
        inset = min((box.bottom - box.top) / 10, 0.5)
        right = max(box.right - pixel, box.left + _NARROWEST_JOB * pixel)
        path = _path(scene, [Box(box.left, right, box.top + inset, box.bottom - inset)])
        yield _Shape(path, outcome.name.lower(), tooltip, link(job, attempt))


def _shares(scene: Scene, layout: Layout) -> str:
    """Returns the busy share of each row over time, as a PNG in base 64."""
    palette = (np.array([*map(to_rgba, COLOURS.values()), (0, 0, 0, 0)]) * 255).round().astype(np.uint8)
    file = io.BytesIO()
    imsave(
        file, palette[filling.pixels(layout, scene.runs, scene.start, scene.end, _WIDTH)], format="png", origin="upper"
    )
    return base64.b64encode(file.getvalue()).decode()


def _borders(layout: Layout) -> list[Box]:
    """Returns lines between nodes or touching blocks. They avoid a row's top, where its failures are drawn."""
    if layout.labelled and layout.row_height >= 8:
        tops = [(band, band.top + row * layout.row_height) for band in layout.bands for row in range(1, band.rows)]
        return [Box(band.submitted, band.ended, top - 1, top) for band, top in tops]
    if not layout.labelled and len(layout.bands) <= _NOTED_BLOCKS and layout.row_height >= 3:
        boxes = [_box(band, layout, band.submitted, band.ended) for band in layout.bands]
        return [box._replace(top=box.bottom - 1) for box in boxes]
    return []


def _label(band: Band, layout: Layout, picture_height: int) -> _Label:
    size = (
        counted(band.cores, "core") if band.nodes == 1 else f"{band.nodes:,} \N{MULTIPLICATION SIGN} {band.cores} cores"
    )
    height, scale = band.rows * layout.row_height, picture_height / layout.height
    second_line = f"{_shortened(band.block.site, 9)}, {size}" if height * scale >= 28 else None
    return _Label((band.top + height / 2) * scale, _shortened(band.block.id, 18), second_line)


def _path(scene: Scene, boxes: Iterable[Box]) -> str:
    def across(at: float) -> str:
        return f"{min(max((at - scene.start) / (scene.end - scene.start), 0), 1) * _WIDTH:.2f}"

    return "".join(
        f"M{across(box.left)} {box.top:.2f}H{across(box.right)}V{box.bottom:.2f}H{across(box.left)}z" for box in boxes
    )


def _box(band: Band, layout: Layout, left: float, right: float) -> Box:
    return Box(left, right, band.top, band.top + band.rows * layout.row_height)


def _describe(band: Band, now: float) -> str:
    block, (waited, ran) = band.block, block_spans(band.block, now)
    times = f"waited {format_duration(waited)}" + ("" if ran is None else f", ran {format_duration(ran)}")
    reason = (block.to_json()["reason"] or "").replace("`", "")[:200]
    return f"{block.id} at {block.site}: {counted(block.nodes, 'node')}, {times}\n{block.state}: {reason}"


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"…{text[1 - most :]}"
