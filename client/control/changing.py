"""Cancels and retries jobs, and forgets batches."""

import fnmatch
import itertools
import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from ...config.errors import BadInput
from ...config.jobs.fields import Spec, completed
from ...config.jobs.placement import ShapeClassifier
from ...ledger.editor import RetryRequest
from ...ledger.reader import PAGE
from ...model.records import BatchRecord, JobRecord
from ...model.states import (
    UNSUCCESSFUL,
    JobState,
)
from ..session import Session

RESOURCES = ("cores", "memory", "gpus", "nodes", "time", "timeout", "priority", "retries", "sites")


@dataclass(frozen=True)
class Filter:
    states: Collection[str] = UNSUCCESSFUL
    exit_codes: Collection[int] = ()
    name: str | None = None  # This is a glob pattern.
    reason: str | None = None  # This text must occur in the job's reason, or in the last lines of its stderr.

    def admits(self, job: JobRecord) -> bool:
        get = job.fields.get
        return (
            job.state in self.states
            and (not self.exit_codes or get("exit_code", "") in map(str, self.exit_codes))
            and (self.name is None or fnmatch.fnmatchcase(job.id.partition("/")[2], self.name))
            and (self.reason is None or self.reason.casefold() in f"{get('reason')}\n{get('stderr', '')}".casefold())
        )


def cancel(session: Session, target: BatchRecord | JobRecord) -> int:
    if isinstance(target, JobRecord):
        return session.editor.cancel_jobs([target.id])
    return session.editor.cancel_batch(target.name)


def retry(session: Session, target: BatchRecord | JobRecord, chosen: Filter, resources: Spec) -> int:
    """Retries jobs, and returns how many will run again, including skipped jobs whose parents are retried."""
    batch = target.batch if isinstance(target, JobRecord) else target.name
    session.editor.finish_deferred_steps()
    before = session.batch(batch)
    classifier = ShapeClassifier(session.reader.sites().values())

    def requests() -> Iterator[RetryRequest]:
        jobs: Iterable[JobRecord] = [target] if isinstance(target, JobRecord) else []
        for job in jobs or session.reader.batch_jobs(batch, chosen.states):
            # A skipped job never ran with its resources, so it keeps them unless the user selected it explicitly.
            follows = job.state is JobState.SKIPPED and not jobs and set(chosen.states) != {JobState.SKIPPED}
            if chosen.admits(job) and not follows:
                yield _retry_request(job, resources, classifier)

    for _ in requests():  # This first pass raises if any job fits no site, before anything is changed.
        pass
    retried, pending = 0, requests()
    while page := list(itertools.islice(pending, PAGE)):
        retried += session.editor.retry(batch, page, last=False)
    session.editor.retry(batch, [], last=True)
    session.editor.finish_deferred_steps()
    return retried + max(before.counts[JobState.SKIPPED] - session.batch(batch).counts[JobState.SKIPPED], 0)


def forget(session: Session, batch: BatchRecord) -> None:
    logs = session.reader.logs(batch.name)
    session.editor.forget(batch.name)
    from .log_cleanup import remove_unused_logs

    remove_unused_logs(session, logs)


def _retry_request(job: JobRecord, resources: Spec, classifier: ShapeClassifier) -> RetryRequest:
    override = json.loads(job.fields.get("override", "{}")) | resources
    spec = job.spec | resources
    try:
        shape_key = classifier.shape_key(completed(spec, {}))
    except BadInput as error:
        raise BadInput(f"{job.id}: {error}") from None
    return RetryRequest(job.id, int(job.fields.get("life", 0)), shape_key, json.dumps(override) if override else None)
