"""The live pages."""

import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from flask import abort, current_app, redirect, request, url_for
from werkzeug import Response

from ..client.inspect.jobs.search import JobSearch
from ..client.inspect.jobs.selection import Selection
from ..client.inspect.output import excerpts
from ..client.inspect.read_only import ThrottledCache
from ..client.inspect.status.dashboard import DashboardReader, batches_with
from ..client.inspect.why.causes import why
from ..client.inspect.why.waits import Waits
from ..client.session import Session
from ..model.output import Stream
from ..model.records import BatchRecord, JobRecord
from ..model.states import JobState
from ..model.text import counted
from . import pages
from .job_list import JobList, jobs_link, read_number, read_query
from .live_history import LiveHistory


class Views:
    def __init__(self, session: Session) -> None:
        self._session, self._reader = session, session.reader
        self._dashboards, self._dashboards_lock = DashboardReader(session.reader), threading.Lock()
        self._history, self._search, self._waits = LiveHistory(self._reader), JobSearch(self._reader), Waits(session)
        self._logs = ThrottledCache[Any]()

    def overview(self) -> bytes:
        with self._dashboards_lock:
            dashboard = self._dashboards.look()
        records = [progress.batch for progress in dashboard.batches]
        featured = next((batch for batch in records if batch.unfinished), next(iter(records), None))
        waits = self._waits.of_batches(records)
        pictures = self._pictures(featured) if featured else {}
        return page("overview.html", dashboard=dashboard, now=dashboard.now, featured=featured, waits=waits, **pictures)

    def batch(self) -> bytes:
        batch = self._batch("name")
        parts = {"causes": self._waits.causes(batch), "job_list": self._job_list(batch, Selection(), 1)}
        return page("batch.html", **parts, **self._summary(batch), **self._pictures(batch))

    def jobs(self) -> bytes | Response:
        query, number = read_query(request.args), read_number("page", request.args.get("page") or "1")
        if "batch" not in request.args:
            found = batches_with(self._reader, query.job_states or set(JobState))
            if len(found) == 1:
                return redirect(jobs_link(next(iter(found)), query))
            return page("batches.html", query=query, found=found)
        batch = self._batch("batch")
        return page("jobs.html", job_list=self._job_list(batch, query, number), **self._summary(batch))

    def job(self) -> bytes:
        job = self._reader.job(request.args.get("id", "")) or abort(404, "There is no such job.")
        (cause,) = why(self._session, job, ask_sites=False)["causes"]
        latest, asked = int(job.fields.get("attempts", 0)), request.args.get("attempt")
        attempt = read_number("attempt", asked) if asked else latest
        if attempt > latest:
            abort(404, f"There is no such run. This job has had {counted(latest, 'run')}.")
        logs = self._logs.get(
            (job.id, job.state, attempt), lambda: self._output(job, attempt if attempt < latest else None)
        )
        return page("job.html", job=job, cause=cause, attempt=attempt, logs=logs, now=self._reader.store.now())

    def block(self) -> bytes:
        block = self._reader.block(request.args.get("id", "")) or abort(404, "There is no such block.")
        log = self._logs.get(block.id, lambda: excerpts.of_block(self._session, block))
        return page("block.html", record=block, log=log, now=self._reader.store.now())

    def _output(self, job: JobRecord, attempt: int | None) -> dict[str, excerpts.Excerpt]:
        streams = Stream.STDERR, Stream.STDOUT
        return {stream.name.lower(): excerpts.of_job(self._session, job, stream, attempt) for stream in streams}

    def _batch(self, parameter: str) -> BatchRecord:
        return self._reader.batch(request.args.get(parameter, "")) or abort(404, "There is no such batch.")

    def _summary(self, batch: BatchRecord) -> dict[str, Any]:
        now = self._reader.store.now()
        with self._dashboards_lock:
            progress = self._dashboards.progress(batch, now)
        return {"progress": progress, "now": now, "wait": self._waits.of_batches([batch]).get(batch.name)}

    def _job_list(self, batch: BatchRecord, query: Selection, number: int) -> JobList:
        found = self._search.page(batch, query, number)
        return JobList(batch.name, query, found, self._waits.of_jobs(found.jobs))

    def _pictures(self, batch: BatchRecord) -> dict[str, Any]:
        latest = self._history.latest(batch, _job_link())
        return {"batch_history": latest.history, "read": latest.read, "age": latest.age}


def page(template: str, **context: Any) -> bytes:
    links = {
        "home": url_for("overview"),
        "batch_link": lambda name: url_for("batch", name=name),
        "block_link": lambda block_id: url_for("block", id=block_id),
        "job_link": _job_link(),
        "run_link": lambda job_id, attempt: url_for("job", id=job_id, attempt=attempt),
        "jobs_link": jobs_link,
    }
    return pages.render(template, live=True, token=current_app.config["TOKEN"], **links, **context)


def _job_link() -> Callable[[str], str]:
    """Returns a function that gives a job's address. Unlike `url_for`, it also works outside a request."""
    address = url_for("job")
    return lambda job_id: f"{address}&id={quote(job_id, errors='surrogateescape')}"
