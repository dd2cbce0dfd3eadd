"""Barriers, which stand for all the jobs of some batches, or for those that match a glob."""

import fnmatch
import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ....model.states import UNFINISHED
from ...editor import Editor
from ...reader import PAGE, Reader
from ..submission import Submission
from .names import NameIndex, is_glob


class Seen(NamedTuple):
    """How much of one batch a barrier has looked at."""

    serial: str | None = None  # This tells the batch from a later one of the same name.
    members: int = 0
    forgotten: int = 0  # This rises each time that a matching job is forgotten.


class Target(NamedTuple):
    glob: str | None = None
    any_outcome: bool = False
    batches: Mapping[str, Seen] = {}
    has_lost_jobs: bool = False  # It still counts jobs that have been forgotten.
    has_matched: bool = True

    @classmethod
    def read(cls, text: str, batch: str) -> "Target":
        stored = json.loads(text)
        if "batches" not in stored:  # Before format 3, a barrier had only one batch.
            stored["batches"] = {batch: (stored.pop("serial"), stored.pop("seen"), stored.pop("forgotten"))}
        return cls(**stored | {"batches": {name: Seen(*seen) for name, seen in stored["batches"].items()}})


@dataclass
class Barrier:
    id: str  # This is "@OWNER/TOKEN/BATCH", where BATCH is the one that it waits for, or a glob of their names.
    target: Target
    parents: list[str] = field(default_factory=list)  # These are the matching jobs that it does not wait for yet.
    # While its glob has matched nothing, it waits for these jobs to end, as they may add some that match.
    others: list[str] = field(default_factory=list)
    joined: list[tuple[str, NameIndex]] = field(default_factory=list)  # Each is a batch, and its names that are new.
    afresh: bool = False  # `parents` replace all that it has.

    @property
    def batch(self) -> str:
        return self.id.rpartition("/")[2]

    @property
    def gains_parents(self) -> bool:
        return bool(self.parents or self.others)

    def links(self) -> Iterator[tuple[str, str, bool]]:
        yield from ((self.id, parent, self.target.any_outcome) for parent in self.parents)
        yield from ((self.id, other, True) for other in self.others)

    def to_entry(self, *, catches_up: bool) -> tuple[Any, ...]:
        """With `catches_up`, the jobs after it run again if they have started without some of its parents."""
        target = self.target._replace(has_matched=self.target.has_matched or bool(self.parents))
        unmatched = not target.has_matched and f"{self.batch}/{target.glob or '*'}"
        parents = len(self.parents) + len(self.others)
        return self.id, parents, json.dumps(target._asdict()), self.afresh, catches_up, unmatched


class Barriers:
    """`new_names` are those of the jobs that the submission adds to its own batch."""

    def __init__(self, submission: Submission, new_names: Iterable[str]) -> None:
        self._submission, self._reader, self._unread_names = submission, Reader(submission.store), new_names
        self._forgotten = functools.cache(self._read_forgotten)
        self._members = functools.cache(self._read_members)
        self._serial = functools.cache(self._read_serial)
        self._existing = functools.cache(self._read_existing)
        self._is_of_project = functools.cache(self._read_is_of_project)
        self._numbers = itertools.count(1)

    def new(self, batch: str, glob: str | None, any_outcome: bool) -> Barrier:
        """`batch` may be a glob."""
        submission = self._submission
        if batch != submission.batch:
            submission.watch(batch)
        name = f"@{submission.batch}/{submission.token}-{next(self._numbers)}/{batch}"
        return self._grown(name, Target(glob, any_outcome, has_matched=glob is None and not is_glob(batch)))

    def stored(self, others: Iterable[str] = (), *, afresh: bool) -> Iterator[Barrier]:
        """Yields those that are not up to date, of this batch's barriers, those for this batch, and the others.

        With `afresh`, those that have lost jobs wait for the jobs that match now.
        """
        submission, store = self._submission, self._submission.store
        own = submission.batch
        globs = [glob for glob in store.get("smembers", "batch_globs") if fnmatch.fnmatchcase(own, glob)]
        for_own = store.get_each("smembers", [f"barriers:{name}" for name in (own, *globs)])
        ids = sorted(set(store.get("lrange", f"gates:{own}", 0, -1)).union(others, *for_own))
        for name, target, is_behind in self._targets(ids):
            barrier = self._grown(name, target)
            if afresh and barrier.target.has_lost_jobs:
                barrier = self._grown(name, target._replace(batches={}, has_lost_jobs=False))
                barrier.afresh = True
            is_open = not target.has_matched and any(index.names for _, index in barrier.joined)
            # Looking at many names again and again would cost more than storing how far it has got.
            is_far_on = any(len(index.names) > PAGE for _, index in barrier.joined)
            if barrier.parents or barrier.afresh or barrier.target.has_lost_jobs or is_behind or is_open or is_far_on:
                yield barrier

    def shrunk(self, batches: Iterable[str]) -> list[str]:
        """Returns the ids of these batches' barriers that count jobs which have been forgotten."""
        store = self._submission.store
        lists = store.send([("LRANGE", store.key("gates", batch), 0, -1) for batch in batches])
        targets = self._targets([name for names in lists for name in names])
        return [name for name, target, _ in targets if self._grown(name, target).target.has_lost_jobs]

    def _targets(self, ids: list[str]) -> Iterator[tuple[str, Target, bool]]:
        """Yields each stored barrier's id and target, and whether some of its children are outgrown."""
        submission, store = self._submission, self._submission.store
        own = submission.batch
        ids = [name for name in ids if not is_glob(name.rpartition("/")[2]) or self._is_of_project(_owner(name))]
        existing = submission.depend_on(set(map(_owner, ids)) - {own}) | {own} if ids else set()
        for start in range(0, len(ids), PAGE):
            page = [name for name in ids[start : start + PAGE] if _owner(name) in existing]
            rows = store.send([("HMGET", store.key("gate", name), "target", "behind") for name in page])
            for name, (text, behind) in zip(page, rows, strict=True):
                if text:
                    yield name, Target.read(text, name.rpartition("/")[2]), bool(behind)
            submission.keep_lock()

    def unfinished(self, barrier: Barrier) -> Iterator[str]:
        """Yields the jobs that are new to the barrier and have not ended, whether they match or not."""
        ids = [f"{batch}/{name}" for batch, index in barrier.joined for name in index.names]
        for start in range(0, len(ids), PAGE):
            page = ids[start : start + PAGE]
            ended = {job.id for job in self._reader.job_fields(page, []) if job.state not in UNFINISHED}
            yield from (job_id for job_id in page if job_id not in ended)
            self._submission.keep_lock()

    def batches_like(self, glob: str) -> list[str]:
        """A glob stands only for batches of its own project."""
        names = fnmatch.filter([self._submission.batch, *self._reader.store.get("zrange", "batches", 0, -1)], glob)
        return list(filter(self._is_of_project, names))

    def _read_is_of_project(self, batch: str) -> bool:
        return self._reader.store.get("hget", f"batch:{batch}", "project") in (
            None,
            str(self._submission.project_number),
        )

    def _grown(self, name: str, target: Target) -> Barrier:
        barrier, seen, has_lost_jobs = Barrier(name, target), dict(target.batches), target.has_lost_jobs
        for batch in self._existing(barrier.batch):
            if batch == _owner(name) != barrier.batch:  # A glob of batches stands for other ones than its owner's.
                continue
            serial, (generations, index) = self._serial(batch), self._forgotten(batch)
            forgotten = sum(map(generations.__getitem__, index.matching(target.glob))) if generations else 0
            before = seen.get(batch, Seen(serial, 0, forgotten))
            is_same_batch = before.serial in (None, serial)
            has_lost_jobs |= not is_same_batch or forgotten != before.forgotten
            members, index = self._members(batch, before.members if is_same_batch else 0)
            seen[batch] = Seen(serial, members, forgotten)
            barrier.parents += (f"{batch}/{one}" for one in index.matching(target.glob))
            barrier.joined.append((batch, index))
        barrier.target = target._replace(batches=seen, has_lost_jobs=has_lost_jobs)
        return barrier

    def _read_existing(self, glob: str) -> list[str]:
        """Returns the batches that match, and keeps them from being forgotten meanwhile."""
        own = self._submission.batch
        names = set(self.batches_like(glob) if is_glob(glob) else [glob])
        return sorted(self._submission.depend_on(names - {own}) | (names & {own}))

    def _read_forgotten(self, batch: str) -> tuple[dict[str, int], NameIndex]:
        stored = self._reader.store.get("hgetall", f"forgotten:{batch}")
        generations = {job_id.partition("/")[2]: int(entry.split()[0]) for job_id, entry in stored.items()}
        return generations, NameIndex(generations)

    def _read_serial(self, batch: str) -> str | None:
        if batch == self._submission.batch:
            return self._submission.serial
        # Another batch's jobs must all be created before they can be linked to.
        Editor(self._reader.store).finish_deferred_steps(batch, "admitting")
        record = self._reader.batch(batch)
        return record.fields["serial"] if record else None

    def _read_members(self, batch: str, first: int) -> tuple[int, NameIndex]:
        """Returns how many members the batch will have, and the names from the position `first` on."""
        names: list[str] = []
        for page in self._reader.name_pages(batch, first, size=20 * PAGE):
            names += page
            self._submission.keep_lock()
        names += self._new_names if batch == self._submission.batch else ()
        return first + len(names), NameIndex(filter(None, names))

    @functools.cached_property
    def _new_names(self) -> list[str]:
        return list(self._unread_names)


def _owner(barrier_id: str) -> str:
    return barrier_id[1:].partition("/")[0]
