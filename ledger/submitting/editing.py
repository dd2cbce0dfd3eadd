"""Holds, releases or restarts jobs that are known by their ids."""

import itertools
from collections.abc import Iterable

from ...model.states import JobState
from ..reader import Reader
from ..store.connection import Store
from .submission import CHUNK, Edit, JobEdit, Submission


def edit_jobs(store: Store, kind: Edit, ids: Iterable[str], ticket: int | None = None) -> int:
    """Returns how many it has changed. With a `ticket`, only that run is restarted."""
    edited, reader = 0, Reader(store)
    for batch, of_batch in itertools.groupby(ids, lambda job_id: job_id.partition("/")[0]):
        with Submission(store, batch) as submission:
            while page := list(itertools.islice(of_batch, CHUNK)):
                jobs = reader.job_fields(page, ["life", "shape", "override", "ticket"])
                edits = (
                    JobEdit(
                        job.id,
                        int(job.fields.get("life", 0)),
                        job.fields["shape"],
                        job.fields.get("override"),
                        ticket=ticket or int(job.fields.get("ticket", 0)),
                    )
                    for job in jobs
                    if ticket is None or job.state is JobState.RUNNING
                )
                submission.add_edits(kind, edits)
            if reader.batch(batch):  # Sealing would make a batch that has been forgotten meanwhile.
                submission.seal()
                edited += submission.edited()
    return edited
