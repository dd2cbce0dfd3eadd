"""The charts beside the block picture."""

from collections.abc import Mapping, Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, FixedLocator, FuncFormatter, MaxNLocator, NullLocator
from numpy.typing import NDArray

from ...client.inspect.status.dashboard import Sample
from ...model.text import format_duration
from . import drawing
from .drawing import COLOURS, THEME
from .runs import Outcome

_WIDTH, _HEIGHT, _LEFT, _PLOT = 530, 250, 44, 466
_BARS = 40
_TICKS = (0.001, 0.01, 0.1, 0.3, 1, 3, 10, 30, 60, 180, 600, 1800, 3600, 10800, 36000, 86400, 259200, 864000)


def draw_queue(samples: Sequence[Sample], start: float, end: float) -> Markup:
    """Draws pending jobs and cores over time. They may differ a thousandfold, so each has its own axis."""
    times = np.linspace(start, end, _PLOT)
    samples_so_far = np.searchsorted([at for at, _ in samples], times, side="right")

    def series(name: str) -> NDArray[np.int64]:
        return np.array([0, *(sample.get(name, 0) for _, sample in samples)])[samples_so_far]

    with drawing.figure(_WIDTH, _HEIGHT) as figure:
        jobs, cores = drawing.axes(figure, _LEFT, 8, _PLOT, 92), drawing.axes(figure, _LEFT, 126, _PLOT, 96)
        jobs.fill_between(times - start, series("pending"), color=THEME["wait"], linewidth=0)
        jobs.plot(times - start, series("pending"), color=COLOURS[Outcome.CANCELLED], linewidth=1.5)
        cores.fill_between(times - start, series("cores"), color=THEME["idle"], linewidth=0)
        cores.fill_between(times - start, series("busy_cores"), color=COLOURS[Outcome.RUNNING], linewidth=0)
        for plot, most in ((jobs, series("pending").max()), (cores, series("cores").max())):
            drawing.time_axis(plot, end - start, 5)
            _count_axis(plot, most, 3)
        jobs.tick_params(labelbottom=False)
        return drawing.to_svg(figure, "Pending jobs, and busy and idle cores, over time")


def draw_run_times(run_times: Mapping[Outcome, NDArray[np.float64]]) -> Markup:
    lengths = {outcome: np.maximum(each, _TICKS[0]) for outcome, each in run_times.items() if len(each)}
    least, most = min(each.min() for each in lengths.values()) / 1.5, max(each.max() for each in lengths.values()) * 1.5
    edges, below = np.geomspace(least, most, _BARS + 1), np.zeros(_BARS)
    with drawing.figure(_WIDTH, _HEIGHT) as figure:
        plot = drawing.axes(figure, _LEFT, 8, _PLOT, 214)
        for outcome, each in lengths.items():
            above = below + np.histogram(each, edges)[0]
            plot.stairs(above, edges, baseline=below, fill=True, color=COLOURS[outcome], linewidth=0)
            below = above
        plot.vlines(edges, 0, below.max(), THEME["card"], linewidth=1)
        plot.set(xscale="log", xlim=(least, most))
        ticks = [tick for tick in _TICKS if least <= tick <= most]
        ticks = ticks if len(ticks) > 1 else [float(f"{tick:.2g}") for tick in edges[5::10]]
        plot.xaxis.set_major_locator(FixedLocator(ticks, 5))
        plot.xaxis.set_minor_locator(NullLocator())
        plot.xaxis.set_major_formatter(FuncFormatter(lambda value, _: run_time(value)))
        _count_axis(plot, below.max(), 5)
        return drawing.to_svg(figure, "How many runs took how long")


def run_time(seconds: float) -> str:
    return f"{seconds * 1000:.0f}ms" if seconds < 0.1 else format_duration(seconds)


def _count_axis(plot: Axes, most: float, ticks: int) -> None:
    plot.set_ylim(0, max(most, 1) * 1.08)
    plot.yaxis.set_major_locator(MaxNLocator(ticks, integer=True, steps=[1, 2, 4, 5, 10]))
    plot.yaxis.set_major_formatter(EngFormatter(sep=""))
    plot.grid(axis="y")
