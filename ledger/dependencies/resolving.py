"""Resolves the entries of `after` and `after_any`, and finds the stored jobs that a submission makes out of date."""

import fnmatch
from collections.abc import Collection

from ...config.errors import BadInput
from ...model.states import JobState
from ..spool import NEW_LINKS, Known, Spool
from ..submission import Submission
from .barriers import Barrier, Barriers
from .graph import Graph
from .names import is_glob

_SHOWN = 8


class Dependencies:
    """It fills in the parents in the spool's table `link`. `changed` are the ids of the jobs that get a new spec."""

    def __init__(self, submission: Submission, spool: Spool, changed: Collection[str]) -> None:
        self._submission, self._spool, self._batch, self._changed = submission, spool, submission.batch, changed
        new_names = f"select name from job where known = {Known.NEW:d} order by rowid"
        self._barriers = Barriers(submission, (name for rows in spool.chunks(new_names) for (name,) in rows))
        self._graph = Graph()
        self.new_barriers: list[Barrier] = []
        if spool.has_links:
            self._resolve()
        self.outgrown = list(self._barriers.outgrown())
        own = [barrier for barrier in self.new_barriers if barrier.batch == self._batch]
        if changed or own or self.outgrown:
            self._follow([*own, *self.outgrown])
        self.outgrown = [barrier for barrier in self.outgrown if barrier.has_changed]

    def out_of_date(self, states: Collection[JobState]) -> list[str]:
        """Returns the stored jobs that run after a changed job, or after jobs that have become more or fewer."""
        return self._graph.stored_jobs_below([*self._changed, *(one.id for one in self.outgrown)], states)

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
                    barriers = self._barriers_for(mention, bool(any_outcome), batches, origin)
                    self.new_barriers += barriers
                    found = [(barrier.id, False) for barrier in barriers]
                spool.change("insert into found values (?, ?, ?, ?)", [(mention, any_outcome, *one) for one in found])

    def _barriers_for(self, mention: str, any_outcome: bool, batches: Collection[str], origin: str) -> list[Barrier]:
        if mention in batches:
            return [self._barriers.new(mention, None, any_outcome)]
        if not is_glob(mention):
            raise BadInput(f"{origin}: `after` names {mention!r}, which is no job and no other batch")
        if (own := self._barriers.new(self._batch, mention, any_outcome)).parents:
            return [own]
        owner, slash, glob = mention.partition("/")
        if is_glob(owner):
            others = set(fnmatch.filter(self._submission.store.get("zrange", "batches", 0, -1), owner)) - {self._batch}
            owners = sorted(self._submission.depend_on(others))
        else:
            owners = [owner] if owner in (self._batch, *batches) else []
        barriers = [self._barriers.new(name, glob if slash else None, any_outcome) for name in owners]
        if not any(barrier.parents for barrier in barriers):
            raise BadInput(f"{origin}: `after` has {mention!r}, which matches no job and no other batch")
        return barriers

    def _follow(self, open_barriers: list[Barrier]) -> None:
        """A barrier leaves out the jobs that run after it, since `merge --after '*'` can't wait for itself."""
        graph, submission = self._graph, self._submission
        for rows in self._spool.link_chunks():
            for name, parent, _ in rows:
                graph.link(parent, f"{self._batch}/{name}")
        roots = [*self._changed, *(barrier.id for barrier in self.outgrown)]
        relinked = {*self._changed, *(barrier.id for barrier in self.outgrown if barrier.afresh)}
        graph.read(submission.store, roots, relinked, submission.keep_lock)
        for barrier in self.new_barriers:
            for parent in barrier.parents if barrier.batch != self._batch else ():
                graph.link(parent, barrier.id)
        for barrier in open_barriers:
            below = graph.below([barrier.id])
            barrier.parents = [parent for parent in barrier.parents if parent not in below]
            for parent in barrier.parents:
                graph.link(parent, barrier.id)
            submission.keep_lock()
        for barrier in self.new_barriers:
            if barrier.batch == self._batch and not barrier.parents:
                raise BadInput(f"`after` has {barrier.target.glob!r}, which matches only jobs that would wait for it")
        if self._changed and (cycle := graph.cycle()):
            path = " after ".join(cycle[:_SHOWN]) + (" ..." if len(cycle) > _SHOWN else "")
            raise BadInput(f"`after` would be circular, so none of these could start: {path}")
