"""The command `show`."""

import os
import sys
from typing import Any

import click

from ...client.inspect.jobs import wording
from ...client.provenance.describing import Describer, writer_of
from ...client.provenance.replay import replay_script
from ...client.provenance.staleness import Staleness
from ...client.session import Session
from ...config.errors import BadInput
from ...model.records import JobRecord
from ...model.states import JobState
from ...remote.errors import SiteError
from ..common import complete_batch, config_option, connect, json_option, say, show, show_json
from ..job_table import show_job, show_run


@click.command("show")
@click.argument("target", metavar="[JOB]", required=False, shell_complete=complete_batch)
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Show the job's Nth run instead of its latest.")
@click.option("--upstream", is_flag=True, help="Also show all the jobs that it runs after.")
@click.option("--file", type=click.Path(), metavar="PATH", help="Show the run that wrote this file.")
@click.option("--script", is_flag=True, help="Print a script that repeats the run by hand.")
@click.option("--secrets", "--show-secrets", is_flag=True, help="Don't mask the variables that look secret.")
@json_option
@config_option
def show_command(
    target: str | None, *, attempt: int | None, upstream: bool, file: str | None, script: bool, **how: bool
) -> None:
    """Show all about a job, and what made its result.

    That is the run's folder, environment, program, files, git commit, host and block.

    \b
    Examples:
      pilotq show night/17 --attempt 1
      pilotq show --file table.csv --upstream
      pilotq show night/17 --script > again.sh
    """
    if (target is None) == (file is None) or (file and attempt):
        raise BadInput("name a job, as in `pilotq show night/17`, or a file, as in `pilotq show --file table.csv`")
    if script and (upstream or how["as_json"]):
        raise BadInput("--script prints one run's script, so it takes neither --upstream nor --json")
    session = connect()
    describer = Describer(session, with_secrets=how["secrets"])
    if file:
        job, attempt, is_current = writer_of(session, file)
        if not is_current:
            say(f"{file} {'has changed' if os.path.exists(file) else 'is gone'} since this run wrote it")
    else:
        job = _job(session, target or "")
    described = describer.job(job, attempt)
    if script:
        if not described["run"]:
            raise BadInput(f"{job.id} has not run yet, so there is no run to repeat")
        ran = describer.as_it_ran(job, described["run"]["attempt"])
        text = replay_script(ran, described["run"], describer.fields(ran)["setup"] or ())
        sys.stdout.buffer.write(os.fsencode(text))
        return
    parents, staleness = list(describer.upstream(job)) if upstream else [], Staleness(session)
    above = [describer.job(parent) for parent in parents]
    for record, one in zip((job, *parents), (described, *above), strict=True):
        one["stale"] = _staleness(staleness, record, one)
    if how["as_json"]:
        show_json(described | ({"upstream": above} if upstream else {}))
        return
    for record, one in zip((job, *parents), (described, *above), strict=True):
        if one["run"] and record.is_past(one["run"]["attempt"]) and not (attempt and one is described):
            one |= dict.fromkeys(wording.OF_RUN)  # They stand under that run, and are not the job's any more.
        _show(one, is_first=one is described)


def _job(session: Session, target: str) -> JobRecord:
    found = session.find(target)
    if isinstance(found, JobRecord):
        return found
    jobs = session.reader.jobs(session.reader.outer_members(found.name)[:1])
    if found.total != 1:
        example = f", as in `pilotq show {jobs[0].id}`" if jobs else ""
        raise BadInput(f"{found.name} is a batch; name one of its jobs{example}")
    return next(session.reader.batch_jobs(found.name))


def _staleness(staleness: Staleness, job: JobRecord, described: dict[str, Any]) -> str | None:
    run = described["run"]
    if job.state is not JobState.DONE or not run or run["attempt"] != int(job.fields["attempts"]):
        return None
    try:
        reason = staleness.reasons(job.batch, [job.id]).get(job.id)
    except SiteError as error:
        return f"unknown: {error}"
    return wording.staleness_in_words(reason, is_recorded=run["is_recorded"])


def _show(described: dict[str, Any], *, is_first: bool) -> None:
    if not is_first:
        show()
    show(f"{described['id']}: {described['state']}")
    show_job(described)
    if described["run"]:
        show_run(described["run"], with_environment=is_first)
