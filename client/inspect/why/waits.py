"""Says in one line why a batch or a job waits, and finds the jobs that each of `why`'s causes is about."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ....model.records import BatchRecord, Group, JobRecord
from ....model.states import PENDING, PENDING_STATES, JobState
from ...session import Session
from ..jobs import cause_keys
from ..jobs.selection import Selection
from ..read_only import ThrottledCache
from . import holds
from .causes import why

_MOST_SHAPES = 20  # Each explanation costs a run of the planner.
_AFTER_OTHERS = "they run after jobs that have not ended"
_DURATION = re.compile(r"\b\d[\d.hm]*[hms]\b")


class Wait(NamedTuple):
    cause: str
    advice: str | None = None


class Waits:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._waits, self._causes = ThrottledCache[Wait](), ThrottledCache[list[dict[str, Any]]]()

    def of_batches(self, batches: Sequence[BatchRecord]) -> dict[str, Wait]:
        """Returns, for each batch that is unfinished but runs nothing, why most of its jobs wait."""
        idle = [batch for batch in batches if batch.unfinished and not batch.counts[JobState.RUNNING]]
        groups = self._groups() if idle else []
        waits = {}
        for batch in idle[:_MOST_SHAPES]:
            largest = next((group for group in groups if group.batch == batch.name), None)
            wait = largest and self._of_shape(batch.name, largest.shape_key)
            if batch.paused:
                waits[batch.name] = Wait(f"because {batch.paused}", wait.advice if wait else None)
            elif wait:
                waits[batch.name] = wait
            elif held := holds.of_batch(batch):
                waits[batch.name] = Wait(held[0].cause, held[0].advice)
            elif batch.counts[JobState.WAITING]:
                waits[batch.name] = Wait("its jobs are being stored" if "admitting" in batch.fields else _AFTER_OTHERS)
        return waits

    def of_jobs(self, jobs: Sequence[JobRecord]) -> dict[str, str]:
        """Returns the reason to show beside each job: why it waits, or else the one that the ledger has."""
        shapes = dict.fromkeys((job.batch, job.fields["shape"]) for job in jobs if job.state in PENDING_STATES)
        waits = {key: self._of_shape(*key).cause for key in list(shapes)[:_MOST_SHAPES]}

        def reason(job: JobRecord) -> str:
            stored = job.fields.get("reason", "")
            if job.state is JobState.WAITING:
                held = holds.of_job(job)
                return held.cause if held else "it runs after jobs that have not ended"
            wait = waits.get((job.batch, job.fields["shape"])) if job.state in PENDING_STATES else None
            return f"{wait} (earlier: {stored})" if wait and stored else wait or stored

        return {job.id: reason(job) for job in jobs}

    def causes(self, batch: BatchRecord) -> list[dict[str, Any]]:
        """Returns `why`'s causes, each with the `query` that lists its jobs."""
        # The key changes when the batch finishes, so that the last answer is never out of date.
        key = batch.name, batch.number("created"), batch.unfinished == 0
        return self._causes.get(key, lambda: self._read_causes(batch))

    def _read_causes(self, batch: BatchRecord) -> list[dict[str, Any]]:
        causes = why(self._session, batch, ask_sites=False)["causes"]
        firsts = [cause["examples"][0] for cause in causes if cause["state"] == JobState.FAILED and cause["examples"]]
        failures = {job.id: cause_keys.of_failed_job(job) for job in self._session.reader.jobs(firsts)}
        shapes = self._shapes_by_cause(batch) if sum(cause["state"] == PENDING for cause in causes) > 1 else {}

        def query(cause: Mapping[str, Any]) -> Selection:
            if cause["state"] == PENDING:
                return Selection((PENDING,), causes=tuple(shapes.get(_gist(cause["cause"]), ())))
            failure = failures.get(next(iter(cause["examples"]), ""))
            return Selection(tuple(cause["state"].split(",")), causes=(failure,) if failure else ())

        return [cause | {"query": query(cause)} for cause in causes]

    def _shapes_by_cause(self, batch: BatchRecord) -> dict[str, list[str]]:
        groups = [group for group in self._groups() if group.batch == batch.name]
        shapes: dict[str, list[str]] = {}
        for group in groups if len(groups) <= _MOST_SHAPES else ():
            gist = _gist(self._of_shape(batch.name, group.shape_key).cause)
            shapes.setdefault(gist, []).append(cause_keys.of_shape(group.shape_key))
        return shapes

    def _groups(self) -> list[Group]:
        """Returns the groups that have ready or queued jobs, those with the most first."""
        groups = self._session.reader.snapshot(()).groups
        return sorted((group for group in groups if group.pending), key=lambda group: -group.pending)

    def _of_shape(self, batch: str, shape_key: str) -> Wait:
        def explain() -> Wait:
            # Why a ready job waits depends only on its batch and its shape, so no real job need be found.
            typical = JobRecord(f"{batch}/", {"state": JobState.READY, "shape": shape_key, "spec": "{}"})
            (cause,) = why(self._session, typical, ask_sites=False)["causes"]
            return Wait(cause["cause"], cause["advice"])

        return self._waits.get((batch, shape_key), explain)


def _gist(cause: str) -> str:
    """Returns a cause without its durations, which change from one reading to the next."""
    return _DURATION.sub("", cause)
