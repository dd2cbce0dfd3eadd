"""Barriers, which stand for all the jobs of a batch, or for those that match a glob."""

import functools
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..editor import Editor
from ..reader import PAGE, Reader
from ..submission import Submission
from .names import NameIndex


class Target(NamedTuple):
    glob: str | None = None
    any_outcome: bool = False
    seen: int = 0  # It has looked at so many of the batch's members.
    serial: str | None = None  # This tells the batch from a later one of the same name.
    forgotten: int = 0  # This rises each time that a matching job is forgotten.


@dataclass
class Barrier:
    id: str  # This is "@OWNER/TOKEN/BATCH", where BATCH is the one that it waits for.
    target: Target
    parents: list[str]  # These are the ones that it does not wait for yet.
    afresh: bool = False  # Some of its old parents are gone, so `parents` replace them all.

    @property
    def batch(self) -> str:
        return self.id.rpartition("/")[2]

    def to_entry(self) -> tuple[str, int, str, bool]:
        return self.id, len(self.parents), json.dumps(self.target._asdict()), self.afresh

    @property
    def has_changed(self) -> bool:
        return bool(self.parents or self.afresh)


class Barriers:
    """`new_names` are those of the jobs that the submission adds to its own batch."""

    def __init__(self, submission: Submission, new_names: Iterable[str]) -> None:
        self._submission, self._reader, self._new_names = submission, Reader(submission.store), new_names
        self._members: dict[str, tuple[list[str], str | None]] = {}
        self._indexes: dict[tuple[str, int], NameIndex] = {}
        self._forgotten = functools.cache(self._read_forgotten)
        self._numbers = itertools.count(1)

    def new(self, batch: str, glob: str | None, any_outcome: bool) -> Barrier:
        name = f"@{self._submission.batch}/{self._submission.token}-{next(self._numbers)}/{batch}"
        return self._grown(name, Target(glob, any_outcome))

    def outgrown(self) -> Iterator[Barrier]:
        """Yields the stored barriers whose jobs have become more or fewer, of this batch and for this batch."""
        submission, store = self._submission, self._submission.store
        own = submission.batch
        ids = sorted({*store.get("lrange", f"gates:{own}", 0, -1), *store.get("smembers", f"barriers:{own}")})
        ends = {name: (name[1:].partition("/")[0], name.rpartition("/")[2]) for name in ids}
        existing = submission.depend_on({*itertools.chain(*ends.values())} - {own}) | {own} if ids else set()
        for start in range(0, len(ids), PAGE):
            page = [name for name in ids[start : start + PAGE] if existing.issuperset(ends[name])]
            for name, text in zip(
                page, store.get_each("hget", [f"gate:{name}" for name in page], "target"), strict=True
            ):
                if text and (barrier := self._grown(name, Target(**json.loads(text)))).has_changed:
                    yield barrier
            submission.keep_lock()

    def _grown(self, name: str, target: Target) -> Barrier:
        batch = name.rpartition("/")[2]
        names, serial = self._of_batch(batch)
        generations, index = self._forgotten(batch)
        forgotten = sum(map(generations.__getitem__, index.matching(target.glob))) if generations else 0
        afresh = target.serial not in (None, serial) or forgotten != target.forgotten
        seen = 0 if afresh else target.seen
        if (batch, seen) not in self._indexes:
            self._indexes[batch, seen] = NameIndex(filter(None, names[seen:]))
        parents = [f"{batch}/{one}" for one in self._indexes[batch, seen].matching(target.glob)]
        return Barrier(name, target._replace(seen=len(names), serial=serial, forgotten=forgotten), parents, afresh)

    def _read_forgotten(self, batch: str) -> tuple[dict[str, int], NameIndex]:
        stored = self._reader.store.get("hgetall", f"forgotten:{batch}")
        generations = {job_id.partition("/")[2]: int(entry.split()[0]) for job_id, entry in stored.items()}
        return generations, NameIndex(generations)

    def _of_batch(self, batch: str) -> tuple[list[str], str | None]:
        if batch not in self._members:
            # Another batch's jobs must all be created before they can be linked to.
            Editor(self._reader.store).finish_deferred_steps(batch, "admitting")
            record, names = self._reader.batch(batch), []
            for page in self._reader.name_pages(batch, size=20 * PAGE):
                names += page
                self._submission.keep_lock()
            names += self._new_names if batch == self._submission.batch else ()
            self._members[batch] = names, record.fields["serial"] if record else None
        return self._members[batch]
