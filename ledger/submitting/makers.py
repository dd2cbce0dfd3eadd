"""Finds the jobs that must run again only because others need their files, which are no longer there."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from ...config.errors import BadInput
from ...model.states import JobState
from ..reader import Reader
from .dependencies.graph import Graph
from .submission import Submission


class Need(NamedTuple):
    job: str
    maker: str
    path: str
    is_sure: bool = True  # The maker's record names the file.


Needs = Callable[[Collection[str], Callable[[], None]], Iterable[Need]]  # It calls the second often.


def find_makers(submission: Submission, graph: Graph, starting: Collection[str], needs: Needs) -> dict[str, str]:
    """`starting` are the jobs that will run. It returns the reason for each maker."""
    makers: dict[str, str] = {}
    running, fresh = set(starting), list(starting)
    while fresh:
        found = [need for need in needs(fresh, submission.keep_lock) if need.maker not in running]
        done = _done(submission, {need.maker for need in found})
        graph.read(submission.store, done, (), submission.keep_lock)
        below = {maker: graph.below([maker]) for maker in done}
        for need in (need for need in found if need.maker in done):
            if need.job in below[need.maker]:
                makers.setdefault(
                    need.maker, f"made {need.path}, which {need.job} needs and which is no longer as it was"
                )
            elif need.is_sure:
                raise BadInput(
                    f"{need.job} needs {need.path}, which is no longer there, and it does not run after the job that "
                    f"made it. Nothing was changed. First run `pilotq retry {need.maker} --state done`, and wait for it"
                )
        new = [maker for maker in makers if maker not in running]
        fresh = [job for job in (*new, *graph.stored_jobs_below(new, set(JobState))) if job not in running]
        running.update(fresh)
    return makers


def _done(submission: Submission, ids: Collection[str]) -> set[str]:
    jobs = Reader(submission.store).job_fields(list(ids), ())
    return {job.id for job in jobs if job.state is JobState.DONE}
