"""The live pages."""

import threading
import time
from typing import Any

from flask import abort, request, url_for

from ..client.inspect import excerpts
from ..client.inspect.dashboard import DashboardReader, sample_jobs
from ..client.inspect.read_only import ThrottledCache
from ..client.inspect.why import why
from ..client.session import Session
from ..model.output import Stream
from ..model.records import BatchRecord
from . import pages
from .batch_history import BatchHistory, BatchHistoryReader

_READING_SECONDS = 1.5
_JOBS_EACH = 15


class Views:
    def __init__(self, session: Session) -> None:
        self._session, self._reader = session, session.reader
        self._dashboards, self._history_reader = DashboardReader(session.reader), BatchHistoryReader(session.reader)
        self._histories, self._whys, self._logs = (
            ThrottledCache[BatchHistory](),
            ThrottledCache[Any](),
            ThrottledCache[Any](),
        )
        self._lock = threading.Lock()

    def overview(self) -> bytes:
        with self._lock:
            dashboard = self._dashboards.look()
            records = [progress.batch for progress in dashboard.batches]
            featured = next((batch for batch in records if batch.unfinished), next(iter(records), None))
            told = self._batch_history(featured) if featured else {}
        return page("overview.html", dashboard=dashboard, now=dashboard.now, featured=featured, **told)

    def batch(self) -> bytes:
        batch = self._reader.batch(request.args.get("name", "")) or abort(404, "There is no such batch.")
        with self._lock:
            told, now = self._batch_history(batch), self._reader.store.now()
            progress = self._dashboards.progress(self._reader.batch(batch.name) or batch, now)
        report = self._whys.get(_version(batch), lambda: why(self._session, batch, ask_sites=False))
        jobs = sample_jobs(self._reader, batch.name, _JOBS_EACH)
        return page("batch.html", progress=progress, now=now, causes=report["causes"], jobs=jobs, **told)

    def job(self) -> bytes:
        job = self._reader.job(request.args.get("id", "")) or abort(404, "There is no such job.")
        (cause,) = why(self._session, job, ask_sites=False)["causes"]
        streams = Stream.STDERR, Stream.STDOUT
        logs = self._logs.get(
            (job.id, job.state), lambda: {one.name.lower(): excerpts.of_job(self._session, job, one) for one in streams}
        )
        return page("job.html", job=job, cause=cause, logs=logs, now=self._reader.store.now())

    def block(self) -> bytes:
        block = self._reader.block(request.args.get("id", "")) or abort(404, "There is no such block.")
        log = self._logs.get(block.id, lambda: excerpts.of_block(self._session, block))
        return page("block.html", record=block, log=log, now=self._reader.store.now())

    def _batch_history(self, batch: BatchRecord) -> dict[str, Any]:
        """A very large batch is read over several requests, so that each is answered quickly."""
        read = self._history_reader.catch_up(batch, time.monotonic() + _READING_SECONDS)
        if read < 1:
            return {"batch_history": None, "read": read}
        return {
            "batch_history": self._histories.get(
                _version(batch), lambda: self._history_reader.batch_history(batch, _job_link)
            )
        }


def page(template: str, **context: Any) -> bytes:
    links = {
        "home": url_for("overview"),
        "batch_link": lambda name: url_for("batch", name=name),
        "block_link": lambda block_id: url_for("block", id=block_id),
        "job_link": _job_link,
    }
    return pages.render(template, live=True, **links, **context)


def _job_link(job_id: str) -> str:
    return url_for("job", id=job_id)


def _version(batch: BatchRecord) -> tuple[object, ...]:
    """Returns a batch's cache key. It changes when the batch finishes, so that cached results are then renewed."""
    return batch.name, batch.number("created"), batch.unfinished == 0
