"""The plot of a sweep's results and the curves of its running jobs, as the live pages show them."""

from collections.abc import Sequence
from typing import NamedTuple

from ..client.inspect.jobs.sweep import Sweep, SweepColumn, SweepJob, values_in
from ..config.errors import BadInput
from ..ledger.history import History
from ..model.records import JobRecord
from .pictures import plots
from .pictures.plots import Axes, Plot

MOST_POINTS = 2000


class Asked(NamedTuple):
    """The keys of the columns to plot, as an address has them. Each is empty for the default."""

    x: str = ""
    y: str = ""
    colour: str = ""


class SweepPlot(NamedTuple):
    plot: Plot
    axes: Axes
    choices: list[SweepColumn]
    note: str | None  # This says why it has other axes than were asked for.


def sweep_plot(sweep: Sweep, asked: Asked) -> SweepPlot | None:
    """Returns None if the jobs have neither parameters nor results."""
    if not (sweep.jobs and sweep.columns):
        return None
    try:
        axes, note = plots.choose_axes(sweep, *asked), None
    except BadInput as error:
        # A filter may have left only jobs without that column, which is no reason to hide their list.
        axes, note = plots.choose_axes(sweep), str(error)
    return SweepPlot(plots.scatter(sweep.jobs, axes), axes, plots.choices(sweep), note)


def progress_curves(history: History, jobs: Sequence[JobRecord], axes: Axes | None = None) -> list[Plot]:
    """Returns the charts of those jobs that are running and report their progress."""
    jobs = [job for job in jobs if "reported" in job.fields]
    reports = [
        (SweepJob.of(job), [(seconds, values_in(text, "progress")) for seconds, text in kept])
        for job, kept in zip(jobs, history.reports([job.id for job in jobs]), strict=True)
    ]
    return plots.curves(reports, axes and (axes.colour or axes.x), axes.y.name if axes else "")
