"""Stores jobs so that they appear all together or not at all."""

import contextlib
import hashlib
import json
import secrets
import time
from collections.abc import Collection
from typing import Any, NamedTuple

from ..config.errors import Unreachable
from .connection import Store, pack
from .editor import Editor

CHUNK = 500
_LOCK_SECONDS = 15


class Entry(NamedTuple):
    name: str
    spec: str
    shape: str
    parents: int
    reply: str | None = None


class Submission:
    """A context in which the batch is locked. Add jobs, then barriers, then links, each at most `CHUNK` at a time."""

    def __init__(self, store: Store, batch: str, context: dict[str, Any]) -> None:
        self._store = store
        self._context = json.dumps(context, sort_keys=True)
        self._digest = hashlib.sha256(self._context.encode()).hexdigest()[:10]
        self._batch, self.token = batch, secrets.token_hex(8)
        self._lock = {"batch": batch, "token": self.token, "seconds": _LOCK_SECONDS}
        self._chunks = self._jobs = 0
        self._sealed = False
        self.known = 0  # This is the number of jobs that the batch already has.

    def __enter__(self) -> "Submission":
        while not (answer := self._store.script("client/open_submission", self._lock))["taken"]:
            if not Editor(self._store).run_deferred_step():
                time.sleep(0.01)
        self.known = answer["known"]
        return self

    def __exit__(self, *_: object) -> None:
        if not self._sealed:
            with contextlib.suppress(Unreachable):
                self._store.script("client/stage", self._lock | {"seconds": 0})

    def stored_specs(self, ids: list[str]) -> list[str | None]:
        """Returns each job's stored spec, or None if the job doesn't exist."""
        self.keep_lock()
        return self._store.get_each("hget", [f"job:{job_id}" for job_id in ids], "spec")

    def depend_on(self, batches: Collection[str]) -> set[str]:
        """Keeps those batches from being forgotten until the jobs are linked. Returns the ones that exist."""
        return set(self._store.script("client/depend_on", self._lock | {"parents": list(batches)}))

    def keep_lock(self) -> None:
        self._expect(self._store.script("client/stage", self._lock))

    def add_jobs(self, jobs: list[Entry]) -> None:
        self._stage({"context": self._digest, "jobs": jobs})
        self._jobs += len(jobs)

    def add_barriers(self, barriers: list[tuple[str, int]]) -> None:
        """Adds barriers as pairs of id and number of parents. A barrier is a hidden job, done when its parents are."""
        self._stage({"gates": barriers})

    def add_links(self, links: list[tuple[str, str]]) -> None:
        """Adds dependencies as pairs of child id and parent id."""
        self._stage({"links": links})

    def seal(self, *, max_fails: str | None = None) -> None:
        """Accepts all the jobs at once. After this they stay accepted, even if this process dies."""
        totals = {"chunks": self._chunks, "jobs": self._jobs, "digest": self._digest, "context": self._context}
        self._expect(self._store.script("client/seal", self._lock | totals | {"max_fails": max_fails}))
        self._sealed = True

    def _stage(self, chunk: dict[str, Any]) -> None:
        self._expect(self._store.script("client/stage", self._lock | {"index": self._chunks}, pack(chunk)))
        self._chunks += 1

    def _expect(self, accepted: bool) -> None:
        if not accepted:
            raise Unreachable(f"the submission to {self._batch} stalled for too long and stored nothing; submit again")
