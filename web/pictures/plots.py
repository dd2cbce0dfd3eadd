"""Lays out the plot of a sweep's results, and the curves of running jobs. It does no I/O."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...client.inspect.jobs.columns import as_text
from ...client.inspect.jobs.sweep import ELAPSED, NAME, Sweep, SweepColumn, SweepJob
from ...config.errors import BadInput
from ...model.states import JobState, shown_state
from .scales import PALETTE, Colours, Scale, colours_for, number_in, scale_for, time_scale

NO_COLOUR = "-"
_MOST_CHARTS = 6
_COUNTERS = ("epoch", "step", "iteration")  # These say how far a job has got, and not how well it does.
_TOOLTIP_LETTERS = 60

Reports = Sequence[tuple[float, Mapping[str, Any]]]  # Each has the seconds into the run, and the values.


class Axes(NamedTuple):
    x: SweepColumn
    y: SweepColumn
    colour: SweepColumn | None


class Mark(NamedTuple):
    """A job's point, or its curve with the point at its end. Places are shares of the axes."""

    job: str
    places: list[tuple[float, float]]
    colour: str
    tooltip: str
    is_final: bool


class Plot(NamedTuple):
    x_title: str
    y_title: str
    x: Scale
    y: Scale
    marks: list[Mark]
    colour_title: str | None
    legend: list[tuple[str, str]]


def choices(sweep: Sweep) -> list[SweepColumn]:
    return [*sweep.results, *sweep.params, NAME, ELAPSED]


def choose_axes(sweep: Sweep, x: str = "", y: str = "", colour: str = "") -> Axes:
    """By default the first numeric result stands against the parameter with the most values, coloured by the next."""
    known = {column.key: column for column in choices(sweep)}
    for key in (x, y, "" if colour == NO_COLOUR else colour):
        if key and key not in known:
            raise BadInput(f"These jobs have no column {key[:60]!r} to plot.")
    params = sweep.varying(sweep.params)
    varying = sweep.varying(sweep.results)
    results = sorted(sweep.results, key=lambda one: (one.name.lower() in _COUNTERS, one not in varying))
    numeric = (one for one in results if any(number_in(one.value(job)) is not None for job in sweep.jobs))
    across = known[x] if x else next(iter([*params, *sweep.params]), NAME)
    up = known[y] if y else next(numeric, next(iter(results), ELAPSED))
    other = next((one for one in params if one not in (across, up)), None)
    return Axes(across, up, known.get(colour) if colour else other)


def scatter(jobs: Sequence[SweepJob], axes: Axes) -> Plot:
    jobs = [job for job in jobs if as_text(axes.x.value(job)) and as_text(axes.y.value(job))]
    across, up = (scale_for([column.value(job) for job in jobs]) for column in (axes.x, axes.y))
    colours, marks = _colours(jobs, axes.colour), []
    for job in jobs:
        x, y = across.place(axes.x.value(job)), up.place(axes.y.value(job))
        if x is not None and y is not None:
            colour = colours.of(axes.colour.value(job) if axes.colour else None)
            tooltip = _tooltip(job, [column for column in axes if column])
            marks.append(Mark(job.id, [(x, y)], colour, tooltip, job.state is JobState.DONE))
    return Plot(axes.x.title, axes.y.title, across, up, marks, axes.colour and axes.colour.title, colours.legend)


def curves(reports: Sequence[tuple[SweepJob, Reports]], colour: SweepColumn | None, first: str = "") -> list[Plot]:
    """Returns a chart for each number that the jobs report, beginning with the one called `first`."""
    series: dict[str, dict[int, list[tuple[float, float]]]] = {}
    for number, (_, of_job) in enumerate(reports):
        for seconds, values in of_job:
            for name, value in values.items():
                if type(value) is not str and (height := number_in(value)) is not None:
                    series.setdefault(name, {}).setdefault(number, []).append((seconds, height))
    jobs, colour = [job for job, _ in reports], colour or NAME
    colours, plots = _colours(jobs, colour), []
    for name in sorted(series, key=lambda name: name != first)[:_MOST_CHARTS]:
        points = [point for line in series[name].values() for point in line]
        across, up = time_scale(max(seconds for seconds, _ in points)), scale_for([height for _, height in points])
        marks = []
        for number, line in series[name].items():
            job, places = jobs[number], [(across.place(x) or 0, up.place(y) or 0) for x, y in line]
            tooltip = f"{_tooltip(job, [colour])}\n{name} = {line[-1][1]:g}"
            marks.append(Mark(job.id, places, colours.of(colour.value(job)), tooltip, is_final=False))
        legend = colours.legend if len(jobs) > 1 else []
        plots.append(Plot("time run", name, across, up, marks, colour.title, legend))
    return plots


def _colours(jobs: Sequence[SweepJob], column: SweepColumn | None) -> Colours:
    return colours_for([column.value(job) for job in jobs]) if column else Colours(lambda _: PALETTE[0], [])


def _tooltip(job: SweepJob, columns: Sequence[SweepColumn]) -> str:
    lines = [f"{one.title} = {as_text(one.value(job))[:_TOOLTIP_LETTERS]}" for one in columns if one != NAME]
    heading = job.id if job.state is JobState.DONE else f"{job.id} ({shown_state(job.state)})"
    return "\n".join([heading, *dict.fromkeys(lines)])
