"""Stores new jobs, and changes to a batch's jobs, so that they take effect all together or not at all."""

import contextlib
import fnmatch
import functools
import hashlib
import itertools
import json
import random
import secrets
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntEnum, StrEnum
from typing import Any, Literal, NamedTuple

from ...config import limits
from ...config.errors import BadInput, Unreachable
from ...config.projects import Project
from ...model.stage import Stage
from .. import environments
from ..editor import Editor
from ..groups import description_of
from ..projects import refuse_other_project
from ..store.connection import Store, pack
from ..store.fields import Fields, as_text
from .dependencies.names import is_glob

CHUNK = 500
_LOCK_SECONDS = 15
_BYTES_PER_CALL = 1 << 19


class Entry(NamedTuple):
    name: str
    spec: str
    shape: str
    parents: int
    reply: str | None = None
    stage: str = ""


class Refresh(NamedTuple):
    """New values for a stored job whose parents stay. False leaves its shape as it is, and removes its override."""

    name: str
    spec: str
    shape: str | Literal[False]
    override: str | Literal[False] = False
    takes_context: bool = True
    runs_again: bool = False


class NewScript(NamedTuple):
    """A batch script that the submission's jobs run."""

    id: int
    key: str  # This tells it from the batch's other scripts.
    description: str


class Hold(NamedTuple):
    """What a submission's jobs wait for, besides their parents."""

    is_held: bool = False  # They wait until the user releases them.
    begin: float = 0.0
    starts: Sequence[tuple[str, int]] = ()  # Each is a job or a batch, and the seconds to wait after its start.

    def to_fields(self) -> dict[str, Any] | None:
        awaits = bool(self.begin or self.starts) and json.dumps({"begin": self.begin, "starts": self.starts})
        return {"held": self.is_held, "awaits": awaits} if self.is_held or awaits else None


class Needs(IntEnum):
    """How a job's parent must end."""

    SUCCESS = 0
    ANY_END = 1
    FAILURE = 2


class Edit(StrEnum):
    """The kinds of chunk that act on stored jobs. lua/library/edits.lua has a function for each."""

    CANCEL = "cancel"
    RETRY = "retry"
    RESTART = "restart"
    HOLD = "hold"
    RELEASE = "release"
    CHANGE = "change"
    FORGET = "forget"


class JobEdit(NamedTuple):
    id: str
    generation: int
    shape: str | None = None
    override: str | None = None  # This is the JSON of the fields that differ from those submitted.
    position: int | None = None  # This is its place in the list of the batch's members.
    ticket: int | None = None


class Contended(Exception):
    """Two submissions may be waiting for each other, so this one must let go of its batch and start again."""


class Submission:
    """A context in which the batch is locked. Add barriers, then jobs and replacements, then links.

    With a `project`, the batch must be its own, and the entries' shapes are those of its declared sites.
    """

    def __init__(
        self,
        store: Store,
        batch: str,
        context: dict[str, Any] | None = None,
        stages: Mapping[str, Stage] | None = None,
        project: Project | None = None,
    ) -> None:
        self._project, self.project_number = project, project.number if project else 0
        self.shape_key = functools.cache((project or Project()).shape_key)
        self._stages = {name: (name, stage.height, description_of(stage)) for name, stage in (stages or {}).items()}
        self.store, self.batch, self.token = store, batch, secrets.token_hex(8)
        text = "" if context is None else json.dumps(context, sort_keys=True)
        self.digest = hashlib.sha256(text.encode()).hexdigest()[:10]
        self._context, self._pieces = environments.split(context or {}, text)
        self._lock = {"batch": batch, "token": self.token, "seconds": _LOCK_SECONDS}
        self._unsent: list[bytes] = []
        self._chunks = self._jobs = 0
        self._sealed, self._renewed = False, time.monotonic()
        self.shared: dict[str, str] = {}  # Jobs refer to these texts by their keys. They are kept with the contexts.
        self.script: NewScript | None = None
        self.hold = Hold()
        self.serial: str | None = None  # This tells the batch from an earlier one of the same name.
        self._watched: set[str] = set()
        self.known = 0  # This is the number of jobs that the batch already has.
        self.members = 0  # This also counts those that were forgotten.

    def __enter__(self) -> "Submission":
        while not (answer := self.store.script("client/open_submission", self._lock))["taken"]:
            if not Editor(self.store).run_deferred_step():
                time.sleep(0.01)
        self.known, self.members, self.serial = answer["known"], answer["members"], answer["serial"]
        self._renewed, self.project_number = time.monotonic(), int(answer.get("project", self.project_number))
        try:
            if self._project and "project" in answer:
                refuse_other_project(self.store, self.batch, int(answer["project"]), self._project)
        except BadInput:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if not self._sealed:
            with contextlib.suppress(Unreachable):
                self.store.script("client/stage", self._lock | {"seconds": 0})

    def store_at_once(self, jobs: Sequence[Entry], fields: Fields) -> bool:
        """Stores up to `CHUNK` jobs with no parents in one call, without the lock.

        Returns False, and stores nothing, unless the jobs are all new and no other job could be waiting for them.
        """
        simple = {"names": [job[0] for job in jobs], "jobs": len(jobs), "most_jobs": limits.BATCH_JOBS}
        return self._seal(fields, simple, self._packed_jobs(jobs))

    def stored_specs(self, ids: list[str]) -> list[str | None]:
        """Returns each job's stored spec, or None if the job doesn't exist."""
        self.keep_lock()
        return self.store.get_each("hget", [f"job:{job_id}" for job_id in ids], "spec")

    def depend_on(self, batches: Collection[str]) -> set[str]:
        """Keeps those batches from being forgotten until the jobs are linked. Returns the ones that exist."""
        return set(self.store.script("client/depend_on", self._lock | {"parents": list(batches)}))

    def watch(self, batches: str) -> None:
        """Keeps jobs from joining the batches that match until the seal. Raises `Contended` if that takes long."""
        request = self._lock | {"wanted": "*" if is_glob(batches) else batches}
        deadline = time.monotonic() + random.uniform(0.2, 2)
        while batches not in self._watched and fnmatch.filter(self.store.script("client/watch", request), batches):
            if time.monotonic() > deadline:
                raise Contended
            if not Editor(self.store).run_deferred_step():
                time.sleep(0.01)
        self._watched.add(batches)

    def keep_lock(self) -> None:
        """Call this often during slow work."""
        if time.monotonic() - self._renewed > _LOCK_SECONDS / 5:
            self._stage()

    def add_jobs(self, jobs: Sequence[Entry]) -> None:
        for start in range(0, len(jobs), CHUNK):
            self._add_chunk(self._packed_jobs(jobs[start : start + CHUNK]))
        self._jobs += len(jobs)

    def replace_jobs(self, jobs: Iterable[Entry]) -> None:
        self._add("replace", ((name, spec, self.shape_key(shape), parents) for name, spec, shape, parents, *_ in jobs))

    def refresh_jobs(self, jobs: Iterable[Refresh]) -> None:
        self._add("refresh", jobs)

    def rerun_jobs(self, ids: Iterable[str]) -> None:
        self._add("rerun", ids)

    def add_barriers(self, barriers: Iterable[tuple[Any, ...]]) -> None:
        """Takes what `Barrier.to_entry` returns. A barrier is a hidden job that only waits."""
        self._add("gates", barriers)

    def add_links(self, links: Iterable[tuple[str, str, int]]) -> None:
        """Takes each child's id, its parent's id, and its `Needs`."""
        self._add("links", links)

    def add_edits(self, kind: Edit, edits: Iterable[JobEdit]) -> None:
        self._add(kind, (edit._asdict() for edit in edits))

    def seal(self, fields: Fields | None = None, *, resume: bool = False) -> None:
        """Accepts it all at once, and applies it. If this process dies meanwhile, the scheduler applies the rest.

        `fields` are set on the batch. With `resume`, a batch that has paused itself goes on.
        """
        self._expect(self._seal(fields or {}, {"jobs": self._jobs, "resume": resume}, *self._unsent))

    def edited(self) -> int:
        """Returns how many jobs the sealed edits have changed."""
        return int(self.store.get("get", f"sealed:{self.token}") or 0)

    def _seal(self, fields: Fields, request: dict[str, Any], *chunks: bytes) -> bool:
        if self._project:
            fields = {**fields, "project": self._project.number}
        whole: dict[str, Any] = {
            "index": self._chunks,
            "digest": self.digest,
            "context": self._context or None,
            "pieces": self._pieces,
            "fields": as_text(fields),
        }
        whole |= {"serial": self.serial, "shared": self.shared, "script": self.script and self.script._asdict()}
        answer = self.store.script("client/seal", self._lock | whole | request, *chunks)
        self._sealed = bool(answer)
        if answer and answer["more"]:
            Editor(self.store).finish_deferred_steps(self.batch, "admitting")
        return self._sealed

    def _add(self, kind: str, entries: Iterable[Any]) -> None:
        entries = iter(entries)
        while page := list(itertools.islice(entries, CHUNK)):
            self._add_chunk(pack({"context": self.digest, "hold": self.hold.to_fields(), kind: page}))

    def _packed_jobs(self, jobs: Sequence[Entry]) -> bytes:
        """Redis unpacks a few columns much faster than many rows."""
        names, specs, shapes, parents, replies, stages = zip(*jobs, strict=True)
        keys = list(map(self.shape_key, shapes[:1] if len(set(shapes)) == 1 else shapes))
        rest = (keys, parents * any(parents), replies * any(replies))
        described = [self._stages[name] for name in dict.fromkeys(stages) if name in self._stages]
        columns = (names, specs, *rest, stages[:1] if len(set(stages)) == 1 else stages)
        return pack({"context": self.digest, "columns": columns, "stages": described, "hold": self.hold.to_fields()})

    def _add_chunk(self, chunk: bytes) -> None:
        self._unsent.append(chunk)
        if sum(map(len, self._unsent)) > _BYTES_PER_CALL:
            self._stage()
        self.keep_lock()

    def _stage(self) -> None:
        self._expect(self.store.script("client/stage", self._lock | {"index": self._chunks}, *self._unsent))
        self._chunks, self._unsent, self._renewed = self._chunks + len(self._unsent), [], time.monotonic()

    def _expect(self, accepted: bool) -> None:
        if not accepted:
            raise Unreachable(f"the change to {self.batch} stalled for too long and stored nothing; try it again")
