"""Looks for a batch's stale jobs in the background, since that reads files, and so may take long or hang."""

import concurrent.futures
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ....config.errors import PilotqError
from ....ledger.reader import PAGE
from ....model.records import BatchRecord, JobRecord
from ....model.states import JobState
from ...provenance.staleness import Staleness
from ...session import Session
from ..read_only import recently_used

_WAIT_SECONDS = 0.3
_REST_PER_WORK, _LONGEST_REST = 20, 600.0
_BATCHES_KEPT = 8


class StaleJobs(NamedTuple):
    reasons: Mapping[str, str] = {}
    ids: frozenset[str] = frozenset()
    at: float | None = None  # The look began then, by the ledger's clock. It is None until the first one has ended.
    error: str | None = None

    def count_in(self, batch: BatchRecord) -> int:
        """Returns 0 if a retry or an update may have changed the number since."""
        return len(self.ids) if batch.number("edits") <= (self.at or 0) else 0

    def reason(self, job: JobRecord) -> str | None:
        """What was found does not hold for a job that has run again since."""
        is_same_run = job.state is JobState.DONE and float(job.fields.get("ended", 0)) <= (self.at or 0)
        return self.reasons.get(job.id) if is_same_run else None


@dataclass
class _Watched:
    found: StaleJobs = StaleJobs()  # noqa: RUF009
    look: concurrent.futures.Future[None] | None = None
    expires: float = 0.0
    is_slow: bool = False


class LiveStaleness:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._watched: dict[tuple[str, float], _Watched] = {}
        self._lock = threading.Lock()

    def latest(self, batch: BatchRecord) -> StaleJobs:
        """Starts a look if one is due, and returns the last one if that has not ended in a moment."""
        if not batch.counts[JobState.DONE]:
            return StaleJobs(at=self._session.store.now())
        with self._lock:
            watched = recently_used(self._watched, (batch.name, batch.number("created")), _Watched, _BATCHES_KEPT)
            if (not watched.look or watched.look.done()) and time.monotonic() >= watched.expires:
                watched.look = concurrent.futures.Future()
                threading.Thread(target=self._look, args=[watched, watched.look, batch.name], daemon=True).start()
            look = watched.look
        if look and not watched.is_slow:
            watched.is_slow = not concurrent.futures.wait([look], _WAIT_SECONDS).done
        return watched.found

    def _look(self, watched: _Watched, look: concurrent.futures.Future[None], batch: str) -> None:
        began = time.monotonic()
        try:
            at = self._session.store.now()
            reasons = Staleness(self._session).reasons(batch)
            ids, reader = list(reasons), self._session.reader
            pages = (reader.job_fields(ids[start : start + PAGE], ()) for start in range(0, len(ids), PAGE))
            done = frozenset(job.id for page in pages for job in page if job.state is JobState.DONE)
            watched.found = StaleJobs(reasons, done, at)
        except (PilotqError, OSError) as error:
            watched.found = StaleJobs(error=str(error))
        finally:
            work = time.monotonic() - began
            watched.expires = time.monotonic() + min(_REST_PER_WORK * work, _LONGEST_REST)
            watched.is_slow = work > _WAIT_SECONDS
            look.set_result(None)
