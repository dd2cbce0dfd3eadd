"""The Python interface to batches of commands."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from ..config.errors import BadInput, unknown
from ..config.job import Job, spec_of
from ..config.jobs.fields import check_fields, completed
from ..config.site import HERE
from ..ledger.spool import NewJob
from ..model.output import Stream
from ..model.records import JobRecord
from ..model.states import (
    UNSUCCESSFUL,
    JobState,
)
from .control import changing
from .inspect.output import Outputs
from .inspect.watching import watch
from .session import Session
from .settings import effective_settings
from .submit.submitting import batch_name, submit
from .submit.target import SubmitTarget

log = logging.getLogger("pilotq")

_TO_RETRY = tuple(state.value for state in UNSUCCESSFUL)


@dataclass(frozen=True)
class Result:
    """A job as it stood when it was read. Times are epoch seconds."""

    id: str
    name: str
    state: str
    exit_code: int | None
    attempts: int
    requeues: int
    site: str | None
    block: str | None
    host: str | None
    started: float | None
    ended: float | None
    max_rss: int | None
    reason: str | None
    _job: JobRecord = field(repr=False, compare=False)
    _outputs: Outputs = field(repr=False, compare=False)
    cpu_time: float | None = None

    def stdout(self) -> bytes:
        return b"".join(self._outputs.read(self._job, Stream.STDOUT))

    def stderr(self) -> bytes:
        return b"".join(self._outputs.read(self._job, Stream.STDERR))


class Batch:
    """A named set of jobs. It lives in the ledger, so it outlasts this process."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self._outputs = session, Outputs(session)
        self.name = name

    def __repr__(self) -> str:
        return f"<Batch {self.name}>"

    def status(self) -> dict[str, int]:
        """How many jobs are in each state."""
        return self._session.with_retry(lambda: self._session.batch(self.name).counts)

    def as_completed(self, timeout: float | None = None) -> Iterator[Result]:
        """Yields each job as it ends, those already ended first. Raises `TimeoutError` after `timeout` seconds."""
        self._session.with_retry(self._session.resume)
        for _, jobs in watch(self._session, self.name, "0", timeout=timeout):
            yield from map(self._result, jobs)

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until every job has ended or the batch is paused, and returns whether all jobs succeeded."""
        session = self._session
        session.with_retry(session.resume)
        position = session.with_retry(lambda: session.reader.end_position(self.name))
        for _ in watch(session, self.name, position, notable=True, timeout=timeout):
            pass
        counts = self.status()
        return counts[JobState.DONE] == sum(counts.values())

    def results(self) -> Iterator[Result]:
        """Every job as it stands now, in the order submitted."""
        self.status()
        return map(self._result, self._session.reader.batch_jobs(self.name))

    def cancel(self) -> int:
        """Cancels the unfinished jobs, and returns how many there were."""
        return self._session.with_retry(lambda: changing.cancel(self._session, self._session.batch(self.name)))

    def retry(
        self,
        *,
        states: Sequence[str] = _TO_RETRY,
        exit_codes: Sequence[int] = (),
        name: str | None = None,
        reason: str | None = None,
        **resources: Any,
    ) -> int:
        """Reruns unsuccessful jobs, optionally with other resources such as `memory="8G"`, and returns how many."""
        for state in set(states).difference(UNSUCCESSFUL):
            raise unknown("state to retry", state, _TO_RETRY)
        for key in resources.keys() - changing.RESOURCES:
            raise unknown("resource", key, changing.RESOURCES)
        session, chosen = self._session, changing.Filter(states, exit_codes, name, reason)
        session.with_retry(session.resume)
        return changing.retry(session, session.batch(self.name), chosen, check_fields(resources))

    def forget(self) -> None:
        """Frees a finished batch's state and output."""
        changing.forget(self._session, self._session.with_retry(lambda: self._session.batch(self.name)))

    def _result(self, job: JobRecord) -> Result:
        return Result(**job.to_json(), _job=job, _outputs=self._outputs)


class Client:
    """Starts the servers and the scheduler if need be. Closing it leaves its batches running."""

    def __init__(self, config: str | os.PathLike[str] | None = None, *, here: bool | None = None) -> None:
        self._submit_target = SubmitTarget(effective_settings(config), log.info, here, warn=log.warning)
        self._session = self._submit_target.session

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(
        self, jobs: Job | Iterable[Job], batch: str | None = None, *, max_fails: int | str | None = None
    ) -> Batch:
        """Stores all the jobs, or raises `BadInput` and stores none. Jobs that the batch already has are skipped."""
        session, submit_target, name = self._session, self._submit_target, batch_name(batch, "python")
        session.with_retry(session.resume)
        new_jobs = _new_jobs([jobs] if isinstance(jobs, Job) else jobs, {"sites": [HERE]} if submit_target.here else {})
        submit(lambda: session, submit_target.sites(), name, new_jobs, max_fails=max_fails)
        submit_target.open()
        return Batch(session, name)

    def batch(self, name: str) -> Batch:
        return Batch(self._session, self._session.with_retry(lambda: self._session.batch(name)).name)

    def close(self) -> None:
        self._submit_target.close()
        self._session.close()


def _new_jobs(jobs: Iterable[Job], defaults: dict[str, Any]) -> Iterator[NewJob]:
    for number, job in enumerate(jobs, 1):
        if not isinstance(job, Job):
            raise BadInput(f"job {number} is a {type(job).__name__}; wrap each command in Job(...)")
        yield NewJob(completed(spec_of(job), defaults), f"job {number}")
