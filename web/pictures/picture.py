"""Draws the block picture, with time on the horizontal axis and nodes on the vertical one."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from ...client.inspect.dashboard import block_spans
from ...model.records import BlockRecord
from ...model.text import counted, format_duration
from . import drawing, filling
from .drawing import COLOURS, THEME, Note
from .filling import Box
from .layout import Band, Layout, lay_out
from .runs import NAMED_RUNS, Outcome, Runs

_WIDTH, _TALLEST, _LABELS, _MARGIN, _AXIS = 1120, 900, 150, 22, 26
_NOTED_BLOCKS = 400
_NARROWEST_JOB = 1.5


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


def draw_blocks(scene: Scene, link: Callable[[str], str | None]) -> Picture:
    """Draws the block picture. `link` returns the URL of a job."""
    runs, hosts, notes = scene.runs, defaultdict(set), list[Note]()
    for place in np.unique(runs.rows[:, 2]).astype(int):
        hosts[runs.places[place][0]].add(runs.places[place][1])
    layout = lay_out(scene.blocks, hosts, scene.one_machine, scene.now)
    left, height = _LABELS if layout.labelled else _MARGIN, min(layout.height, _TALLEST)
    width = _WIDTH - left - _MARGIN
    job_by_job = runs.jobs is not None and len(runs.rows) <= NAMED_RUNS and layout.nodes_per_row == 1
    with drawing.figure(_WIDTH, height + 12 + _AXIS) as figure:
        plot = drawing.axes(figure, left, 6, width, height + 6)
        _draw_bands(plot, scene, layout, notes)
        if job_by_job:
            _draw_jobs(plot, scene, layout, notes, link, (scene.end - scene.start) / width)
        else:
            _draw_shares(plot, scene, layout, width)
        _draw_borders(plot, scene, layout)
        if layout.labelled:
            for band in layout.bands:
                _label(plot, band, band.rows * layout.row_height)
        plot.set(ylim=(layout.height * (height + 6) / height, 0), yticks=[])
        plot.grid(axis="x")
        drawing.time_axis(plot, scene.end - scene.start, 12)
        svg = drawing.to_svg(figure, f"{counted(len(layout.bands), 'block')} over time, filled with their jobs", notes)
    outcomes = [Outcome(int(number)) for number in np.unique(runs.rows[:, 4])]
    return Picture(svg, outcomes, job_by_job, layout.nodes_per_row, layout.labelled)


def _draw_bands(plot: Axes, scene: Scene, layout: Layout, notes: list[Note]) -> None:
    told = [Note(_describe(band, scene.now)) for band in layout.bands] if len(layout.bands) <= _NOTED_BLOCKS else []
    waits = [_box(band, layout, band.submitted, band.started) for band in layout.bands]
    lives = [_box(band, layout, band.started, band.ended) for band in layout.bands]
    _fill(plot, scene, waits, told, notes, facecolor=THEME["wait"], linewidth=0)
    _fill(plot, scene, lives, told, notes, facecolor=THEME["idle"], linewidth=0)


def _draw_jobs(
    plot: Axes, scene: Scene, layout: Layout, notes: list[Note], link: Callable[[str], str | None], pixel: float
) -> None:
    runs, shapes = scene.runs, defaultdict(list)
    for number, box in filling.boxes(layout, runs):
        job, outcome = (runs.jobs or [])[number], Outcome(int(runs.rows[number, 4]))
        how = "another batch" if outcome is Outcome.OTHER else outcome.name.lower()
        host = runs.places[int(runs.rows[number, 2])][1]
        note = Note(f"{job}\n{how}, {format_duration(box.right - box.left)} on {host}", link(job))
        # A small gap on each side separates one job from the next.
        inset = min((box.bottom - box.top) / 10, 0.5)
        right = max(box.right - pixel, box.left + _NARROWEST_JOB * pixel)
        shapes[outcome].append((Box(box.left, right, box.top + inset, box.bottom - inset), note))
    for outcome in sorted(shapes, reverse=True):
        boxes, told = zip(*shapes[outcome], strict=True)
        _fill(plot, scene, boxes, told, notes, facecolor=COLOURS[outcome], linewidth=0, zorder=2)


def _draw_shares(plot: Axes, scene: Scene, layout: Layout, width: int) -> None:
    palette = (np.array([*map(to_rgba, COLOURS.values()), (0, 0, 0, 0)]) * 255).round().astype(np.uint8)
    image = palette[filling.pixels(layout, scene.runs, scene.start, scene.end, width)]
    extent = 0, scene.end - scene.start, layout.height, 0
    plot.imshow(image, extent=extent, aspect="auto", interpolation="none", zorder=2)


def _draw_borders(plot: Axes, scene: Scene, layout: Layout) -> None:
    """Draws lines between nodes or touching blocks. They avoid a row's top, where its failures are drawn."""
    lines = []
    if layout.labelled and layout.row_height >= 8:
        tops = [(band, band.top + row * layout.row_height) for band in layout.bands for row in range(1, band.rows)]
        lines = [Box(band.submitted, band.ended, top - 1, top) for band, top in tops]
    elif not layout.labelled and len(layout.bands) <= _NOTED_BLOCKS and layout.row_height >= 3:
        boxes = [_box(band, layout, band.submitted, band.ended) for band in layout.bands]
        lines = [box._replace(top=box.bottom - 1) for box in boxes]
    _fill(plot, scene, lines, [], [], facecolor=THEME["card"], linewidth=0, zorder=3)


def _label(plot: Axes, band: Band, height: float) -> None:
    size = (
        counted(band.cores, "core") if band.nodes == 1 else f"{band.nodes:,} \N{MULTIPLICATION SIGN} {band.cores} cores"
    )
    site, name = _shortened(band.block.site, 9), _shortened(band.block.id, 18)
    style: dict[str, Any] = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points", "ha": "right"}
    at, roomy = (0, band.top + height / 2), height >= 28
    plot.annotate(name, at, (-10, 3 if roomy else -4), annotation_clip=False, **style)
    if roomy:
        plot.annotate(f"{site}, {size}", at, (-10, -11), color=THEME["muted"], size=11, annotation_clip=False, **style)


def _fill(
    plot: Axes, scene: Scene, boxes: Sequence[Box], told: Sequence[Note], notes: list[Note], **style: Any
) -> None:
    """Draws the boxes. Boxes with no notes become one path, which makes the SVG much smaller."""
    if not boxes:
        return
    corners = (np.array(boxes) - (scene.start, scene.start, 0, 0))[:, [0, 2, 1, 2, 1, 3, 0, 3]].reshape(-1, 4, 2)
    if told:
        urls = [str(number) for number in range(len(notes), len(notes) + len(told))]
        plot.add_collection(PolyCollection(list(corners), urls=urls, **style), autolim=False)
        notes += told
    else:
        plot.add_artist(PathPatch(Path.make_compound_path_from_polys(corners), snap=False, **style))


def _box(band: Band, layout: Layout, left: float, right: float) -> Box:
    return Box(left, right, band.top, band.top + band.rows * layout.row_height)


def _describe(band: Band, now: float) -> str:
    block, (waited, ran) = band.block, block_spans(band.block, now)
    times = f"waited {format_duration(waited)}" + ("" if ran is None else f", ran {format_duration(ran)}")
    reason = (block.to_json()["reason"] or "")[:200]
    return f"{block.id} at {block.site}: {counted(block.nodes, 'node')}, {times}\n{block.state}: {reason}"


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"…{text[1 - most :]}"
