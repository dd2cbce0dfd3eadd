"""Gathers what a job's page shows. The facts are those of `pilotq show`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..client.inspect.jobs import wording
from ..client.inspect.jobs.now import Now
from ..client.inspect.jobs.stale import StaleJobs
from ..client.inspect.output import excerpts
from ..client.provenance.describing import Describer
from ..client.session import Session
from ..model.output import Stream
from ..model.records import JobRecord
from ..model.states import JobState

_IN_OWN_CARDS = ("command", "params", "result", "after", "after_any")
_DEFINITION = ("spec", "override", "context")


class ShownRun(NamedTuple):
    attempt: int
    outcome: str
    is_past: bool
    command: str | None  # This is None if it is not known.
    facts: wording.Facts
    files: list[dict[str, Any]]
    environment: dict[str, str]
    logs: dict[str, excerpts.Excerpt]


@dataclass(frozen=True)
class JobDetails:
    job: JobRecord  # On the page of a past run, this has the job's fields as they were then.
    is_of_past_run: bool
    facts: wording.Facts
    run: ShownRun | None


def job_details(session: Session, job: JobRecord, asked: int | None) -> JobDetails:
    """`asked` is the run to show. Without it, the page is about the job as it is now, and has its latest run."""
    describer, attempt = Describer(session), asked or int(job.fields.get("attempts", 0))
    is_past = job.is_past(attempt)
    is_of_past_run = bool(asked and is_past)
    described = describer.job(job, attempt if is_of_past_run else None)
    facts = _without(wording.job_facts(described), _IN_OWN_CARDS)
    if not (run := described["run"]):
        return JobDetails(job, is_of_past_run, facts, None)
    as_it_ran = describer.as_it_ran(job, attempt)
    # What a run used stands with that run, so that it can't be taken for that of a job that waits to run again.
    used = {name: value for name, value in as_it_ran.to_json(session.store.now()).items() if name in wording.OF_RUN}
    used |= {} if is_past else Now(session.reader).known(job)
    run_facts = wording.job_facts(used) | wording.run_facts(run)
    if "hosts" in as_it_ran.fields:
        run_facts["host"] = as_it_ran.fields["hosts"]
    run_facts = _without(run_facts, ("command",) if is_past and not is_of_past_run else ("command", "result"))
    facts = _without(facts, (*wording.OF_RUN, "reason", *(("requeues", "attempts") if is_of_past_run else ())))
    if facts.get("folder") == run_facts.get("folder"):
        facts = _without(facts, ("folder",))
    shown = ShownRun(
        attempt=attempt,
        outcome=wording.outcome_in_words(run["outcome"]),
        is_past=is_past,
        command=excerpts.command_of(as_it_ran) if run["is_recorded"] or not is_past else None,
        facts=run_facts,
        files=run["files"] or [],
        environment=run["environment"],
        logs=_logs(session, job, as_it_ran, attempt if is_past else None),
    )
    return JobDetails(as_it_ran if is_of_past_run else job, is_of_past_run, facts, shown)


def staleness_of(job: JobRecord, stale: StaleJobs) -> str | None:
    if job.state is not JobState.DONE:
        return None
    if stale.error:
        return f"unknown: {stale.error}"
    if stale.at is None:
        return "not known yet"
    return wording.staleness_in_words(stale.reason(job), is_recorded="record" in job.fields)


def _logs(session: Session, job: JobRecord, as_it_ran: JobRecord, past: int | None) -> dict[str, excerpts.Excerpt]:
    if past:
        # The run may have named other files for its output than the job does now.
        then = {name: value for name, value in as_it_ran.fields.items() if name in _DEFINITION}
        job = JobRecord(job.id, _without(dict(job.fields), _DEFINITION) | then)
    streams = Stream.STDERR, Stream.STDOUT
    return {stream.name.lower(): excerpts.of_job(session, job, stream, past) for stream in streams}


def _without(facts: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in facts.items() if name not in names}
