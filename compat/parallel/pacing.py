"""Releases a batch's held jobs one by one, for --delay."""

import functools
import threading
from concurrent.futures import Future

from ...client.session import Session
from ...ledger.submitting.editing import edit_jobs
from ...ledger.submitting.submission import Edit
from ...model.states import UNFINISHED, JobState

_LOOK_SECONDS = 0.02


class Pacer:
    """The delay counts from a job's start, so jobs that had to wait for a node still start apart."""

    def __init__(self, session: Session, batch: str, delay: float) -> None:
        self._session, self._batch, self._delay = session, batch, delay
        self._closed, self._outcome = threading.Event(), Future[None]()
        threading.Thread(target=self._run, daemon=True).start()

    def check(self) -> None:
        """Raises what has stopped the releases, if anything has."""
        if self._outcome.done():
            self._outcome.result()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        session = self._session
        try:
            for page in session.with_retry(lambda: list(session.reader.member_pages(self._batch))):
                for job_id in filter(self._has_yet_to_start, page):
                    session.with_retry(functools.partial(edit_jobs, session.store, Edit.RELEASE, [job_id]))
                    while self._has_yet_to_start(job_id) and not self._closed.wait(_LOOK_SECONDS):
                        pass
                    if self._closed.wait(self._delay):
                        return
        except Exception as error:
            self._outcome.set_exception(error)

    def _has_yet_to_start(self, job_id: str) -> bool:
        job = self._session.with_retry(functools.partial(self._session.reader.job, job_id))
        return job is not None and job.state in UNFINISHED and job.state is not JobState.RUNNING
