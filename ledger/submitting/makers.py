"""Finds the jobs that must run again only because others need their files, which are no longer there."""

from collections.abc import Callable, Collection, Iterable
from enum import Enum, auto
from typing import NamedTuple

from ...config.errors import BadInput
from ...model.states import JobState
from ..reader import Reader
from .dependencies.graph import Graph
from .submission import Submission


class Basis(Enum):
    """Why a job may need a maker's file."""

    READ = auto()  # It has read the file before, and the maker's record names it.
    TIME = auto()  # No record names the file, which was written while the maker ran.
    NAMED = auto()  # It names the file, or has edited it.
    PROGRESS = auto()  # It has edited the file in a run that did not succeed, and may have saved its progress there.


class Need(NamedTuple):
    job: str
    maker: str
    path: str
    basis: Basis

    @property
    def reason(self) -> str:
        made = "may have made" if self.basis is Basis.TIME else "made"
        return f"{made} {self.path}, which {self.job} needs and which is no longer as it was"


Needs = Callable[[Collection[str], Callable[[], None]], Iterable[Need]]  # It calls the second often.


def find_makers(
    submission: Submission, graph: Graph, starting: Collection[str], needs: Needs, resuming: Collection[str]
) -> dict[str, str]:
    """Returns the reason for each. `starting` are the jobs that will run, and `resuming` those that only try again."""
    makers: dict[str, str] = {}
    running, fresh = set(starting), list(starting)
    while fresh:
        found = [need for need in needs(fresh, submission.keep_lock) if need.maker not in running]
        found = [need for need in found if need.basis is not Basis.PROGRESS or need.job not in resuming]
        done = _done(submission, {need.maker for need in found})
        graph.read(submission.store, done, (), submission.keep_lock)
        below = {maker: graph.below([maker]) for maker in done}
        for need in (need for need in found if need.maker in done):
            if need.job in below[need.maker]:
                makers.setdefault(need.maker, need.reason)
            elif need.basis is Basis.READ:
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
