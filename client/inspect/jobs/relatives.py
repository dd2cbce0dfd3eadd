"""Finds what a job runs after, what runs after it, and its neighbours in its batch."""

from typing import NamedTuple

from ....ledger.history import History
from ....ledger.reader import Reader
from ....ledger.submitting.dependencies.names import is_glob
from ....model.records import JobRecord

_SHOWN = 50


class Relative(NamedTuple):
    """A job, or else the jobs of a batch, perhaps by a glob. It is neither if it is gone, or spans batches."""

    text: str
    job: JobRecord | None = None
    batch: str | None = None
    glob: str | None = None


class Group(NamedTuple):
    shown: list[Relative]
    has_more: bool


class Relatives(NamedTuple):
    parents: Group
    children: Group
    previous: str | None  # These are ids, in the order submitted.
    next: str | None


def relatives(reader: Reader, job: JobRecord) -> Relatives:
    names = History(reader.store).neighbours(job.batch, job.id.partition("/")[2])
    previous, following = (name and f"{job.batch}/{name}" for name in names)
    return Relatives(_parents(reader, job), _children(reader, job), previous, following)


def _parents(reader: Reader, job: JobRecord) -> Group:
    mentions = [*job.spec.get("after", ()), *job.spec.get("after_any", ())]
    ids = [one for mention in mentions[:_SHOWN] for one in (f"{job.batch}/{mention}", mention)]
    jobs = {one.id: one for one in reader.job_fields(ids, ())}

    def resolve(mention: str) -> Relative:
        # This is the order in which a submission reads an entry of `after`.
        if parent := jobs.get(f"{job.batch}/{mention}") or jobs.get(mention):
            return Relative(parent.id, parent)
        owner, slash, glob = mention.partition("/")
        if (is_glob(glob) or not slash) and reader.batch(owner):
            return Relative(mention, batch=owner, glob=glob or None)
        is_own = is_glob(mention) and not (slash and is_glob(owner))
        return Relative(mention, batch=job.batch, glob=mention) if is_own else Relative(mention)

    return Group(list(map(resolve, mentions[:_SHOWN])), len(mentions) > _SHOWN)


def _children(reader: Reader, job: JobRecord) -> Group:
    """Those that run after its batch or a glob are the children of a barrier."""
    ids, has_more = _linked(reader, [job.id])
    if barriers := [one for one in ids if one.startswith("@")]:
        behind, has_more_behind = _linked(reader, barriers)
        ids, has_more = ids + behind, has_more or has_more_behind
    ids = list(dict.fromkeys(one for one in ids if not one.startswith("@")))
    shown = [Relative(child.id, child) for child in reader.job_fields(ids[:_SHOWN], ())]
    return Group(shown, has_more or len(ids) > _SHOWN)


def _linked(reader: Reader, parents: list[str]) -> tuple[list[str], bool]:
    children, left = reader.store.script("client/children", {"parents": [(one, 0) for one in parents]})
    return [child for _, child, *_ in children], bool(left)
