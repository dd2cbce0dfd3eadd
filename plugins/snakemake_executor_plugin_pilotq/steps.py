"""One run of a workflow, as one batch that grows as its steps become ready."""

import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from pilotq import Job, PilotqError
from pilotq.client.inspect.output.reading import Outputs
from pilotq.client.inspect.watching import OUTAGE_SECONDS
from pilotq.client.inspect.why.blockers import Blockers
from pilotq.client.inspect.why.causes import why
from pilotq.client.sites import effective_settings
from pilotq.client.submit.submitting import batch_name, submit
from pilotq.client.submit.target import SubmitTarget
from pilotq.config.job import spec_of
from pilotq.config.jobs.fields import completed
from pilotq.config.site import HERE
from pilotq.ledger.submitting.spool import NewJob
from pilotq.model.records import JobRecord
from pilotq.model.states import PENDING, JobState

_WAIT_SECONDS = 0.5
_NAME_LETTERS = 100


class Steps:
    def __init__(self, config: str | None, notify: Callable[[str], None]) -> None:
        self._submit_target = SubmitTarget(effective_settings(config), notify)
        self._session = self._submit_target.session
        self._session.attach()
        self._numbers, self._position, self._exists = itertools.count(1), "0", False
        self.batch = batch_name(None, "snakemake")
        self._blockers = Blockers(self._session, self.batch)

    def new_name(self, title: str) -> str:
        """Returns a job name that is unique in the batch, and safe in a file name and in a shell."""
        return f"{next(self._numbers)}-{re.sub(r'[^A-Za-z0-9_.+=-]+', '_', title)[:_NAME_LETTERS]}"

    def submit(self, jobs: Sequence[Job]) -> None:
        """Submits all of the jobs, or raises `BadInput` and submits none."""
        submit_target, defaults = self._submit_target, {"sites": [HERE]} if self._submit_target.here else {}
        new_jobs = [NewJob(completed(spec_of(job), defaults), str(job.name)) for job in jobs]
        submit(lambda: self._session, self._session.with_retry(submit_target.sites), self.batch, new_jobs)
        self._exists = True
        submit_target.open()

    def ended(self) -> list[JobRecord]:
        """Returns the jobs that have ended since the last call. If there are none, it waits briefly for one."""

        def look() -> tuple[str, list[JobRecord]]:
            self._blockers.check()
            self._session.batch(self.batch)  # This raises if the batch has been forgotten.
            return self._session.reader.ended(self.batch, self._position, _WAIT_SECONDS)

        self._submit_target.check()
        self._position, jobs = self._session.with_retry(look, OUTAGE_SECONDS)
        return jobs

    def wait_reason(self) -> str | None:
        """Returns why no step is running, or None if one is running or all have ended."""
        session = self._session
        batch = session.with_retry(lambda: session.batch(self.batch), OUTAGE_SECONDS)
        if batch.counts[JobState.RUNNING] or not batch.unfinished:
            return None
        report = session.with_retry(lambda: why(session, batch, ask_sites=False), OUTAGE_SECONDS)
        causes = [cause["cause"] for cause in report["causes"] if cause["state"] == PENDING]
        return "\n".join(causes)

    def save_log(self, job: JobRecord, folder: Path) -> Path:
        path = folder / f"{job.id}.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            try:
                file.writelines(data for _, data in Outputs(self._session).logged(job))
            except PilotqError as error:
                file.write(f"{job.fields.get('stderr', '')}\n[pilotq: {error}]\n".encode(errors="replace"))
        return path

    def close(self) -> None:
        """Cancels the steps that have not ended, since nobody would check their outputs."""
        if self._exists:
            self._session.with_retry(lambda: self._session.editor.cancel_batch(self.batch))
        self._submit_target.close()
        self._session.close()
