"""Finds the jobs that must run again before a retry can give a right result."""

from collections.abc import Collection

from ...ledger.submitting.comparing import OnChange
from ...ledger.submitting.dependencies.graph import Graph
from ...ledger.submitting.known import refuse_stale
from ...ledger.submitting.makers import find_makers
from ...ledger.submitting.submission import Submission
from ...ledger.submitting.upstream import stale_above
from ...model.states import STARTED, JobState
from ..provenance.staleness import Staleness


def prerequisites(
    submission: Submission,
    graph: Graph,
    staleness: Staleness,
    on_change: OnChange,
    *,
    retried: Collection[str],
    stale: Collection[str],
    with_parents: Collection[str],
) -> list[str]:
    """Returns the `stale` jobs, the makers of missing files, and the stale jobs that any which will start run after.

    Each of those starts further jobs, which may have prerequisites of their own. It adds all their links to the graph.
    """
    found = [job for job in stale if job not in retried]
    resuming = set(retried).difference(stale)
    while True:
        causes = [*retried, *found]
        graph.read(submission.store, causes, (), submission.keep_lock)
        starting = [*causes, *graph.stored_jobs_below(causes, (*STARTED, JobState.SKIPPED))]
        more = find_makers(submission, graph, starting, staleness.needs, resuming)
        later = [*with_parents, *found, *graph.stored_jobs_below(causes, set(JobState))]
        if later and not more and on_change is not OnChange.KEEP_STALE:
            above, covered = stale_above(submission, later, staleness.changes), set(starting)
            more = {job: why for job, why in above.items() if job not in covered}
            if on_change is OnChange.REFUSE:
                refuse_stale(more)
        if not more:
            return found
        found += more
