"""Points out running jobs that take far too long, or that use little of what they hold."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from ....ledger.history import History
from ....ledger.reader import Reader
from ....model.records import BatchRecord, JobRecord
from ....model.states import JobState
from ....model.text import counted, format_duration
from ....model.usage_now import UsageNow
from ..jobs.now import MOST_JOBS, Now, in_words, running_jobs
from .failures import Cause

_SIBLINGS_READ, _SHOWN = 500, 5
_LEAST_SECONDS = 2.0  # Differences below this are noise.
_SMALL_PART = 0.3


def lateness(ran: float, stated: float | None, siblings: Sequence[float]) -> str | None:
    """Says how a job is far past its time, or returns None. `siblings` are the times of like jobs that succeeded."""
    if stated and ran > max(1.5 * stated, stated + _LEAST_SECONDS):
        return f"its --time is {format_duration(stated)}"
    if len(siblings) >= 2:
        usual, long = statistics.median(siblings), sorted(siblings)[len(siblings) * 9 // 10]
        if ran > max(3 * usual, 1.5 * long, long + _LEAST_SECONDS):
            return f"its siblings took about {format_duration(usual)}"
    return None


def waste(ran: float, cores: int, gpus: float, usage: UsageNow) -> str | None:
    """Says what a job holds and hardly uses, or returns None. A job that keeps its GPUs busy may leave cores idle."""
    if ran < _LEAST_SECONDS:
        return None
    if gpus and usage.gpu_now is not None:
        is_wasted = usage.gpu_now < _SMALL_PART * gpus
        return f"uses {usage.gpu_now:.1f} of its {counted(gpus, 'GPU')}" if is_wasted else None
    if cores > 1 and usage.cpu_now is not None and usage.cpu_now < _SMALL_PART * cores:
        return f"uses {usage.cpu_now:.1f} of its {cores:,} cores"
    return None


def notable(reader: Reader, jobs: Sequence[JobRecord]) -> list[Cause]:
    """The jobs are running, and of one batch. Each is in at most one of the causes."""
    if not jobs:
        return []
    at, now, siblings = reader.store.now(), Now(reader).ask_about(jobs), _sibling_times(reader, jobs[0].batch)
    late, wasting = {}, {}
    for job in sorted(jobs, key=lambda job: float(job.fields["started"])):
        ran, usage = at - float(job.fields["started"]), now.of(job)
        if how := lateness(ran, job.spec.get("time"), siblings[job.fields.get("stage")]):
            doing = f"It is {usage.doing}" if usage.doing else "What it does can't be seen"
            facts = f" ({words})" if (words := in_words(usage)) else ""
            late[job.id] = f"has run on {job.fields['host']} for {format_duration(ran)}, and {how}. {doing}{facts}"
        elif how := waste(ran, job.shape.cores, job.shape.resources.gpus, usage):
            wasting[job.id] = how
    first = next(iter(late), None)
    advice = f"look inside: pilotq shell {first}; or start it again: pilotq retry {first} --kill"
    return [
        *_cause(late, "stragglers, which are far past their time", advice),
        *_cause(wasting, "they now use a small part of what they hold", "if that lasts, ask for less"),
    ]


def of_batch(reader: Reader, batch: BatchRecord, *, look: bool) -> list[Cause]:
    count = batch.counts[JobState.RUNNING]
    causes = notable(reader, running_jobs(reader, batch.name)) if look and 0 < count <= MOST_JOBS else []
    return [*causes, Cause(JobState.RUNNING, max(count - sum(one.count for one in causes), 0), "nothing holds them up")]


def _cause(found: dict[str, str], cause: str, advice: str) -> list[Cause]:
    shown = list(found)[:_SHOWN]
    details = [f"{job_id} {found[job_id]}" for job_id in shown]
    return [Cause(JobState.RUNNING, len(found), cause, advice, details, shown[:3])] if found else []


def _sibling_times(reader: Reader, batch: str) -> dict[str | None, list[float]]:
    """Returns how long the latest jobs took, by their stage."""
    times = defaultdict(list)
    ids = History(reader.store).last_ended_ids(batch, _SIBLINGS_READ)
    for job in reader.job_fields(ids, ("started", "ended", "stage")):
        if job.state is JobState.DONE and (seconds := job.elapsed(None)) is not None:
            times[job.fields.get("stage")].append(seconds)
    return times
