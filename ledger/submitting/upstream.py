"""Finds the stale jobs that a submission or a retry runs after."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

from ...model.states import STARTED
from ..reader import PAGE, Reader
from .dependencies.graph import Graph, batches_before
from .dependencies.resolving import Dependencies
from .spool import Known, Spool
from .submission import Submission

Earlier = Mapping[str, Collection[str] | None]  # Each batch has some of its jobs' ids, or None for all.
# These two call their last argument often. The first takes one entry of `Earlier`.
Changes = Callable[[str, Collection[str] | None, Callable[[], None]], Mapping[str, str]]
Lacking = Callable[[Earlier, Callable[[], None]], Collection[str]]


def earlier_jobs(submission: Submission, spool: Spool, dependencies: Dependencies) -> Earlier:
    """Returns at least the jobs that the submitted ones run after, directly or not, and that have started."""
    is_all_new = not any(spool.rows(f"select 1 from job where known != {Known.NEW:d} limit 1"))
    if is_all_new and (roots := _started_roots(submission, list(dependencies.new_parents))) is not None:
        return roots
    return dict.fromkeys([submission.batch, *batches_before(submission.store, submission.batch)])


def stale_upstream(
    submission: Submission, spool: Spool, dependencies: Dependencies, earlier: Earlier, changes: Changes
) -> dict[str, str]:
    """Returns the reason for each."""
    own, keep_lock = submission.batch, submission.keep_lock
    submitted = {f"{own}/{name}" for (name,) in spool.rows(f"select name from job where known != {Known.NEW:d}")}
    stale: dict[str, str] = {}
    for batch, ids in earlier.items():
        if batch != own or submission.known > len(submitted):
            stale |= {job: why for job, why in changes(batch, ids, keep_lock).items() if job not in submitted}
    graph, parents = Graph(), dependencies.new_parents
    graph.read(submission.store, stale, dependencies.changed, keep_lock)
    above = {*parents, *graph.above([*parents, *dependencies.linked_before])} if stale else set()
    return {job: why for job, why in stale.items() if job in above}


def stale_above(submission: Submission, jobs: Collection[str], changes: Changes) -> dict[str, str]:
    """Returns the reason for each stale job that these stored ones run after."""
    own = {job.partition("/")[0] for job in jobs}
    earlier = own.union(batches_before(submission.store, *own))
    stale = {job: why for batch in earlier for job, why in changes(batch, None, submission.keep_lock).items()}
    graph = Graph()
    graph.read(submission.store, stale, (), submission.keep_lock)
    return {job: stale[job] for job in graph.above(jobs) if job in stale}


def _started_roots(submission: Submission, ids: list[str]) -> dict[str, set[str]] | None:
    """Returns those that have started, by batch. If any of the jobs runs after others, it returns None."""
    reader, by_batch = Reader(submission.store), defaultdict(set)
    for start in range(0, len(ids), PAGE):
        for job in reader.job_fields(ids[start : start + PAGE], ("links",)):
            if "links" in job.fields:
                return None
            if job.state in STARTED:
                by_batch[job.batch].add(job.id)
        submission.keep_lock()
    return by_batch
