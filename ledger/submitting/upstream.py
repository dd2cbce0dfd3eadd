"""Finds the stale jobs that a submission runs after, which are not a part of it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

from ...model.states import JobState
from ..reader import PAGE, Reader
from .dependencies.graph import Graph, batches_before
from .spool import Known, Spool
from .submission import Submission

# It takes a batch, and some of its jobs' ids or None for all. It calls its last argument often.
Changes = Callable[[str, Collection[str] | None, Callable[[], None]], Mapping[str, str]]


def stale_upstream(
    submission: Submission, spool: Spool, parents: Collection[str], replaced: Collection[str], changes: Changes
) -> dict[str, str]:
    """Returns the reason for each. `parents` are the jobs that the submission's new links lead to."""
    own, keep_lock = submission.batch, submission.keep_lock
    linked_before = _ids(own, spool, f"known = {Known.SAME:d} and rowid in (select child from link)")
    submitted = _ids(own, spool, f"known != {Known.NEW:d}")
    reader = Reader(submission.store)
    roots = None if linked_before else _done_roots(reader, [one for one in parents if one not in submitted], keep_lock)
    candidates = dict.fromkeys([own, *batches_before(submission.store, own)]) if roots is None else roots
    stale: dict[str, str] = {}
    for batch, ids in candidates.items():
        if batch != own or submission.known > len(submitted):
            stale |= {job: why for job, why in changes(batch, ids, keep_lock).items() if job not in submitted}
    graph = Graph()
    graph.read(submission.store, stale, replaced, keep_lock)
    above = {*parents, *graph.above([*parents, *linked_before])} if stale else set()
    return {job: why for job, why in stale.items() if job in above}


def _ids(batch: str, spool: Spool, condition: str) -> set[str]:
    return {f"{batch}/{name}" for (name,) in spool.rows(f"select name from job where {condition}")}


def _done_roots(reader: Reader, ids: list[str], meanwhile: Callable[[], None]) -> dict[str, set[str]] | None:
    """Returns the jobs that have succeeded, by batch. If one of them runs after others, it returns None."""
    by_batch = defaultdict(set)
    for start in range(0, len(ids), PAGE):
        for job in reader.job_fields(ids[start : start + PAGE], ("links",)):
            if job.state is not JobState.DONE:
                continue
            if "links" in job.fields:
                return None
            by_batch[job.batch].add(job.id)
        meanwhile()
    return by_batch
