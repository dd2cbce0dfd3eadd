"""The live pages."""

import io
import tempfile
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from flask import abort, current_app, redirect, request, send_file, url_for
from werkzeug import Response

from ..client.inspect.jobs.export import write_csv
from ..client.inspect.jobs.listing import Listing
from ..client.inspect.jobs.relatives import relatives
from ..client.inspect.jobs.search import count_named
from ..client.inspect.jobs.selection import Selection
from ..client.inspect.jobs.stale import LiveStaleness, StaleJobs
from ..client.inspect.output import excerpts
from ..client.inspect.read_only import ThrottledCache
from ..client.inspect.status.dashboard import DashboardReader, batches_with
from ..client.inspect.why.causes import why
from ..client.inspect.why.waits import Waits
from ..client.session import Session
from ..ledger.history import History
from ..model.records import BatchRecord
from ..model.states import JobState
from ..model.text import counted
from . import pages
from .job_list import jobs_link, read_asked, read_number, read_query
from .job_page import job_details, staleness_of
from .live_history import LiveHistory
from .selected_jobs import SelectedJobs
from .sweep_plots import progress_curves

_NAME_SEARCH_SECONDS = 3.0


class Views:
    def __init__(self, session: Session) -> None:
        self._session, self._reader = session, session.reader
        self._dashboards = DashboardReader(session.reader)
        self._history, self._waits, self._staleness = LiveHistory(self._reader), Waits(session), LiveStaleness(session)
        self._selected, self._answers = SelectedJobs(self._reader, self._waits, self._staleness), ThrottledCache[Any]()

    def overview(self) -> bytes:
        dashboard = self._dashboards.look()
        records = [progress.batch for progress in dashboard.batches]
        featured = next((batch for batch in records if batch.unfinished), next(iter(records), None))
        waits = self._waits.of_batches(records)
        pictures = self._pictures(featured) if featured else {}
        return page("overview.html", dashboard=dashboard, now=dashboard.now, featured=featured, waits=waits, **pictures)

    def batch(self) -> bytes:
        batch = self._batch("name")
        parts = {"causes": self._waits.causes(batch), **self._job_list(batch, Selection(), 1)}
        return page("batch.html", **parts, **self._summary(batch), **self._pictures(batch))

    def jobs(self) -> bytes | Response:
        query, number = read_query(request.args), read_number("page", request.args.get("page") or "1")
        if "/" in query.search and self._reader.job(query.search):
            return redirect(url_for("job", id=query.search))
        if "batch" not in request.args:
            return self._in_any_batch(query)
        batch = self._batch("batch")
        return page("jobs.html", **self._job_list(batch, query, number), **self._summary(batch))

    def csv(self) -> Response:
        """The file is complete before any of it is sent, so that an error can't leave a table that looks whole."""
        batch = self._batch("batch")
        listing = Listing(self._session, [batch], read_query(request.args))
        text = io.TextIOWrapper(tempfile.TemporaryFile(), encoding="utf-8", newline="")  # noqa: SIM115
        write_csv(listing, text)
        size, file = text.tell(), text.detach()
        file.seek(0)
        response = send_file(file, "text/csv", as_attachment=True, download_name=f"{batch.name}.csv")
        response.content_length = size
        return response

    def job(self) -> bytes:
        job = self._reader.job(request.args.get("id", "")) or abort(404, "There is no such job.")
        batch = self._reader.batch(job.batch) or abort(404, "There is no such job.")
        (cause,) = why(self._session, job, ask_sites=False)["causes"]
        latest, asked = int(job.fields.get("attempts", 0)), request.args.get("attempt")
        attempt = read_number("attempt", asked) if asked else None
        if attempt and attempt > latest:
            abort(404, f"There is no such run. This job has had {counted(latest, 'run')}.")
        version = job.id, attempt, hash(frozenset(job.fields.items()))
        details = self._answers.get(version, lambda: job_details(self._session, job, attempt))
        stale = self._staleness.latest(batch) if job.state is JobState.DONE else StaleJobs()
        return page(
            "job.html",
            job=job,
            cause=cause,
            details=details,
            is_stale=bool(stale.reason(job)),
            staleness=staleness_of(job, stale),
            relatives=self._answers.get(("relatives", job.id), lambda: relatives(self._reader, job)),
            curves=[] if details.is_of_past_run else progress_curves(History(self._session.store), [job]),
        )

    def block(self) -> bytes:
        block = self._reader.block(request.args.get("id", "")) or abort(404, "There is no such block.")
        log = self._answers.get(block.id, lambda: excerpts.of_block(self._session, block))
        return page("block.html", record=block, log=log, now=self._reader.store.now())

    def _in_any_batch(self, query: Selection) -> bytes | Response:
        """Lists the batches that have such jobs, or leads to the only one."""
        owner, slash, _ = query.search.partition("/")
        if owner and self._reader.batch(owner):
            return redirect(jobs_link(owner, query) if slash else url_for("batch", name=owner))
        found, unread = batches_with(self._reader, query.job_states or set(JobState)), 0
        alike = [name for name in found if query.search and query.name_test()(name)]
        if query.search:
            found, unread = self._answers.get(("named", query), lambda: self._count_named(list(found), query))
        if len(found) == 1 and not (unread or alike):
            return redirect(jobs_link(next(iter(found)), query))
        return page("batches.html", query=query, found=found, alike=alike, unread=unread)

    def _count_named(self, batches: list[str], query: Selection) -> tuple[dict[str, int], int]:
        """Returns the batches' counts, and for how many batches no time was left."""
        deadline, found = time.monotonic() + _NAME_SEARCH_SECONDS, {}
        while batches and time.monotonic() < deadline:
            name = batches.pop(0)
            if count := count_named(self._reader, name, query):
                found[name] = count
        return found, len(batches)

    def _batch(self, parameter: str) -> BatchRecord:
        return self._reader.batch(request.args.get(parameter, "")) or abort(404, "There is no such batch.")

    def _summary(self, batch: BatchRecord) -> dict[str, Any]:
        now = self._reader.store.now()
        progress = self._dashboards.progress(batch)
        return {"progress": progress, "now": now, "wait": self._waits.of_batches([batch]).get(batch.name)}

    def _job_list(self, batch: BatchRecord, query: Selection, number: int) -> dict[str, Any]:
        return self._selected.read(batch, query, number, read_asked(request.args))

    def _pictures(self, batch: BatchRecord) -> dict[str, Any]:
        latest = self._history.latest(batch, _job_link())
        return {"batch_history": latest.history, "read": latest.read, "age": latest.age}


def page(template: str, **context: Any) -> bytes:
    links = {
        "home": url_for("overview"),
        "batch_link": lambda name: url_for("batch", name=name),
        "block_link": lambda block_id: url_for("block", id=block_id),
        "job_link": _job_link(),
        "jobs_link": jobs_link,
    }
    return pages.render(template, live=True, token=current_app.config["TOKEN"], **links, **context)


def _job_link() -> Callable[..., str]:
    """Returns a function that gives the address of a job or a run. Unlike `url_for`, it works outside a request."""
    address = url_for("job")

    def link(job_id: str, attempt: int | None = None) -> str:
        return f"{address}&id={quote(job_id, errors='surrogateescape')}" + (f"&attempt={attempt}" if attempt else "")

    return link
