"""Explains the jobs that wait for their user, for a time, or for another job's start."""

import json
import time

from ....model.records import BatchRecord, JobRecord
from ....model.states import JobState
from .failures import Cause


def of_job(job: JobRecord) -> Cause | None:
    if job.state is not JobState.WAITING:
        return None
    if "held" in job.fields:
        return Cause(JobState.WAITING, 1, "it is held", f"pilotq resume {job.batch}")
    if "awaits" not in job.fields:
        return None
    awaits = json.loads(job.fields["awaits"])
    if awaits["starts"]:
        return Cause(JobState.WAITING, 1, f"it waits for {', '.join(one for one, _ in awaits['starts'])} to start")
    begin = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(awaits["begin"]))
    return Cause(JobState.WAITING, 1, f"it may not begin before {begin}")


def of_batch(batch: BatchRecord) -> list[Cause]:
    held = min(int(batch.number("held")), batch.counts[JobState.WAITING])
    awaiting = min(int(batch.number("awaits")), batch.counts[JobState.WAITING] - held)
    causes = [
        Cause(JobState.WAITING, held, "they are held", f"pilotq resume {batch.name}"),
        Cause(JobState.WAITING, awaiting, "they wait for their time to begin, or for another job to start"),
    ]
    return [cause for cause in causes if cause.count]
