"""Writes a batch's report as one HTML file."""

from pathlib import Path

from ..client.inspect.jobs.search import JobSearch
from ..client.inspect.jobs.sweep import Sweep
from ..client.inspect.status.dashboard import Progress
from ..client.inspect.why.causes import why
from ..client.inspect.why.waits import Waits
from ..client.session import Session
from ..config.errors import BadInput
from ..model.records import BatchRecord
from .batch_history import BatchHistoryReader
from .pages import render
from .pictures import plots

_FAILED_JOBS = 200
_CAUSES = 30
_ROWS = 1000
_PLOTTED_RESULTS, _PLOTTED_PARAMS = 4, 3


def write_report(session: Session, batch: BatchRecord, path: Path) -> int:
    """Writes the report, and returns its size in bytes."""
    if path.is_dir() or not path.parent.is_dir():
        raise BadInput(f"can't write {path}: " + ("it is a folder" if path.is_dir() else "its folder does not exist"))
    history_reader = BatchHistoryReader(session.reader)
    page = session.with_retry(lambda: _page(session, history_reader, batch.name))
    path.write_bytes(page)
    return len(page)


def _page(session: Session, history_reader: BatchHistoryReader, name: str) -> bytes:
    reader = session.reader
    history_reader.catch_up(session.batch(name))
    batch = session.batch(name)
    causes = why(session, batch, ask_sites=False)["causes"]
    examples = reader.jobs([job for cause in causes[:_CAUSES] for job in cause["examples"]])
    failed = {job.id: job for job in (*examples, *reader.failed_jobs(name, _FAILED_JOBS))}
    jobs = sorted(list(failed.values())[:_FAILED_JOBS], key=lambda job: (len(job.id), job.id))
    anchors = {job.id: f"#job-{number}" for number, job in enumerate(jobs, 1)}
    attempts = {job.id: int(job.fields.get("attempts", 0)) for job in jobs}
    sweep = Sweep.read(reader, JobSearch(reader).sample(batch, None, _ROWS))

    def run_link(job_id: str, attempt: int | None) -> str | None:
        """The report has only the latest run of a failed job."""
        return anchors.get(job_id) if attempt == attempts.get(job_id) else None

    return render(
        "report.html",
        live=False,
        now=reader.store.now(),
        progress=Progress(batch),
        batch_history=history_reader.batch_history(batch, run_link),
        sweep=sweep,
        plots=_plots(sweep) if sweep.columns else [],
        row_link={job.id: f"#row-{number}" for number, job in enumerate(sweep.jobs, 1)}.get,
        age=0,
        wait=Waits(session).of_batches([batch]).get(name),
        causes=causes,
        jobs=jobs,
        job_link=anchors.get,
        jobs_link=lambda *_, **__: None,
        block_link=lambda _: None,
    )


def _plots(sweep: Sweep) -> list[plots.Plot]:
    """A report can't redraw, so it has the default plot, and then those of other results and parameters."""
    first = plots.choose_axes(sweep)
    results = list(dict.fromkeys([first.y, *sweep.varying(sweep.results)]))[:_PLOTTED_RESULTS]
    params = list(dict.fromkeys([first.x, *sweep.varying(sweep.params)]))[:_PLOTTED_PARAMS]
    drawn = (plots.scatter(sweep.jobs, plots.choose_axes(sweep, x.key, y.key)) for y in results for x in params)
    return [plot for plot in drawn if plot.marks]
