"""Resolves the entries of `after` and `after_any`, and finds the stored jobs that a submission makes out of date."""

import functools
from collections.abc import Collection, Iterable, Iterator

from ....config.errors import BadInput
from ....model.states import STARTED, JobState
from ..spool import NEW_LINKS, Known, Spool
from ..submission import Needs, Submission
from .barriers import Barrier, Barriers
from .graph import Graph, batches_before
from .names import is_glob

_SHOWN = 8


def _without(jobs: Iterable[str], others: Collection[str]) -> Iterator[str]:
    return (job for job in jobs if job not in others)


class Dependencies:
    """It fills in the parents in the spool's table `link`. `changed` are the ids of the jobs that get a new spec."""

    def __init__(self, submission: Submission, spool: Spool, changed: Collection[str], *, update: bool) -> None:
        self._submission, self._spool, self._batch, self.changed = submission, spool, submission.batch, changed
        new_names = f"select name from job where known = {Known.NEW:d} order by rowid"
        self._barriers = Barriers(submission, (name for rows in spool.chunks(new_names) for (name,) in rows))
        self.graph = Graph()
        self.new_barriers: list[Barrier] = []
        self._origins: dict[str, str] = {}
        self._is_followed = False
        self._shrunk_above: list[str] = []
        if spool.has_links:
            self._resolve()
            self._shrunk_above = self._find_shrunk_above()
        self.stored_barriers = list(self._barriers.stored(self._shrunk_above, afresh=update))
        if changed or self.new_barriers or self.stored_barriers:
            self.follow()

    def rerun(self, causes: Collection[str]) -> list[str]:
        """Returns the other stored jobs that run again, because they run after these or after new jobs."""
        graph, submission = self.graph, self._submission
        graph.read(submission.store, causes, self.changed, submission.keep_lock)
        roots = [*causes, *(one.id for one in self.stored_barriers if one.gains_parents or one.afresh)]
        below = graph.stored_jobs_below([*roots, *graph.outgrown], (*STARTED, JobState.SKIPPED))
        return list(_without(graph.outgrown | dict.fromkeys(below), set(causes)))

    @functools.cached_property
    def new_parents(self) -> set[str]:
        """Returns the jobs that the new links lead to, directly or through a barrier."""
        named = (parent for (parent,) in self._spool.rows("select parent from found") if not parent.startswith("@"))
        return {*named, *(parent for barrier in self.new_barriers for parent in barrier.parents)}

    @functools.cached_property
    def linked_before(self) -> set[str]:
        """Returns the submitted jobs that keep their stored links."""
        query = f"select name from job where known = {Known.SAME:d} and rowid in (select child from link)"
        return {f"{self._batch}/{name}" for (name,) in self._spool.rows(query)}

    def new_among(self, ids: Collection[str]) -> list[str]:
        query = f"select 1 from job where name = ? and known = {Known.NEW:d}"
        return [job for job in ids if any(self._spool.rows(query, job.partition("/")[2]))]

    def stale(self) -> list[str]:
        """Returns the stored jobs that run after jobs that have become more or fewer, and that only an update mends."""
        graph = self.graph
        grown = [barrier.id for barrier in self.stored_barriers if barrier.gains_parents]
        started = graph.stored_jobs_below([*grown, *graph.outgrown], STARTED)
        return list(graph.outgrown | dict.fromkeys(started + self.shrunk()))

    def shrunk(self) -> list[str]:
        """Returns the stored jobs that run after a batch or a glob of which jobs have been forgotten."""
        barriers = [barrier.id for barrier in self.stored_barriers if barrier.target.has_lost_jobs]
        return self.graph.stored_jobs_below(barriers, set(JobState) - {JobState.CANCELLED})

    def shrunk_upstream(self) -> list[str]:
        """Returns the stored jobs after such a batch or glob, if the submitted ones run after it too."""
        return self.graph.stored_jobs_below(self._shrunk_above, set(JobState) - {JobState.CANCELLED})

    def _find_shrunk_above(self) -> list[str]:
        graph, submission = Graph(), self._submission
        shrunk = self._barriers.shrunk(batches_before(submission.store, self._batch))
        graph.read(submission.store, shrunk, self.changed, submission.keep_lock)
        ends = self.new_parents | self.linked_before if shrunk else set()
        return [barrier for barrier in shrunk if not ends.isdisjoint(graph.below([barrier]))]

    def _resolve(self) -> None:
        """An entry is a job of this batch, or else a job's full id, or else another batch, or else a glob."""
        submission, spool, batch = self._submission, self._spool, self._batch
        spool.rows("delete from found")
        unresolved = f"select mention, any_outcome, min(origin) from {NEW_LINKS} and parent is null group by 1, 2"
        for rows in spool.chunks(unresolved):
            batches = submission.depend_on({row[0].partition("/")[0] for row in rows} - {batch})
            as_name = submission.stored_specs([f"{batch}/{row[0]}" for row in rows])
            as_id = submission.stored_specs([row[0] for row in rows])
            for (mention, any_outcome, origin), is_name, is_id in zip(rows, as_name, as_id, strict=True):
                if is_name or (is_id and mention.partition("/")[0] in (batch, *batches)):
                    found = [(f"{batch}/{mention}" if is_name else mention, any_outcome)]
                else:
                    barrier = self._barrier_for(mention, any_outcome == Needs.ANY_END, batches, origin)
                    self.new_barriers.append(barrier)
                    self._origins[barrier.id] = f"{origin}: `after` has {mention!r}"
                    found = [(barrier.id, Needs.SUCCESS if any_outcome == Needs.ANY_END else any_outcome)]
                spool.change("insert into found values (?, ?, ?, ?)", [(mention, any_outcome, *one) for one in found])

    def _barrier_for(self, mention: str, any_outcome: bool, batches: Collection[str], origin: str) -> Barrier:
        if mention in batches:
            return self._barriers.new(mention, None, any_outcome)
        if not is_glob(mention):
            raise BadInput(f"{origin}: `after` names {mention!r}, which is no job and no other batch")
        own = self._barriers.new(self._batch, mention, any_outcome)
        owner, slash, glob = mention.partition("/")
        if own.parents or not (owner in (self._batch, *batches) or self._matches_other_batch(owner)):
            return own
        return self._barriers.new(owner, glob if slash else None, any_outcome)

    def _matches_other_batch(self, glob: str) -> bool:
        return is_glob(glob) and bool(set(self._barriers.batches_like(glob)) - {self._batch})

    def follow(self) -> None:
        """A barrier leaves out the jobs that run after it, since `merge --after '*'` can't wait for itself."""
        if self._is_followed:
            return
        self._is_followed = True
        graph, submission = self.graph, self._submission
        for rows in self._spool.link_chunks():
            for name, parent, _ in rows:
                graph.link(parent, f"{self._batch}/{name}")
        roots = [*self.changed, *(barrier.id for barrier in self.stored_barriers)]
        relinked = {*self.changed, *(barrier.id for barrier in self.stored_barriers if barrier.afresh)}
        graph.read(submission.store, roots, relinked, submission.keep_lock)
        # A new barrier for another batch keeps all its parents, so that a cycle through it is refused below.
        foreign = [barrier for barrier in self.new_barriers if barrier.batch != self._batch]
        own = [barrier for barrier in self.new_barriers if barrier.batch == self._batch]
        for barrier in foreign:
            self._link(barrier, ())
        for barrier in (*own, *self.stored_barriers):
            self._link(barrier, graph.below([barrier.id]))
        # Only now is it known what runs after each of those that match nothing yet.
        for barrier in (*self.new_barriers, *self.stored_barriers):
            if not (barrier.target.has_matched or barrier.parents):
                self._wait_for_others(barrier)
        if self.changed and (cycle := graph.cycle()):
            path = " after ".join(cycle[:_SHOWN]) + (" ..." if len(cycle) > _SHOWN else "")
            raise BadInput(f"`after` would be circular, so none of these could start: {path}")

    def _link(self, barrier: Barrier, below: Collection[str]) -> None:
        barrier.parents = [parent for parent in barrier.parents if parent not in below]
        for parent in barrier.parents:
            self.graph.link(parent, barrier.id)
        self._submission.keep_lock()

    def _wait_for_others(self, barrier: Barrier) -> None:
        below = self.graph.below([barrier.id])
        barrier.others = [job_id for job_id in self._barriers.unfinished(barrier) if job_id not in below]
        if not barrier.others and barrier.id in self._origins:
            raise BadInput(
                f"{self._origins[barrier.id]}, which matches no job and no other batch, "
                "and no unfinished job could add one"
            )
        for job_id in barrier.others:
            self.graph.link(job_id, barrier.id)
