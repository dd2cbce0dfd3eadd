"""The commands `run`, `submit` and `wait`."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from ...client.inspect.watching import wait_for_job, watch
from ...client.session import Session
from ...client.submit.submitting import Submitted, batch_name, submit
from ...client.submit.target import SubmitTarget
from ...config.errors import BadInput, PilotqError
from ...config.site import HERE
from ...model.records import BatchRecord, JobRecord
from ...model.states import PENDING, JobState
from ...model.text import counted
from ..common import config_option, connect, json_option, say, settings, show, show_json, tally
from ..completion import complete_batch
from ..job_options import TakesCommand, given_fields, given_source, job_arguments
from ..progress import Progress

F = TypeVar("F", bound=Callable[..., Any])

_FAILURES_NAMED = 10


def _batch_options(function: F) -> F:
    options = (
        click.option("--batch", metavar="NAME", help="Name the batch. Jobs that it already has are skipped."),
        click.option("--max-fails", metavar="N|P%", help="Pause the batch after so many failures."),
        click.option("--here/--not-here", default=None, help="Use the nodes of the allocation that this runs in."),
        click.option("--export", type=click.Choice(["all", "none"]), default="all", help="Pass on this environment."),
        config_option,
    )
    for option in reversed(options):
        function = option(function)
    return job_arguments(function)


@click.command(cls=TakesCommand)
@click.option("-q", "--quiet", is_flag=True, help="Don't print the jobs' output.")
@_batch_options
def run(quiet: bool, **options: Any) -> int:
    """Submit jobs, print their output as they end, and wait.

    Ctrl-C cancels the batch, and a hang-up leaves it running. Running again with the same --batch resumes it.

    \b
    Examples:
      pilotq run jobs.txt --batch night
      pilotq run --array 1-1000 --time 5m -- ./simulate --seed {index}
      pilotq run --each samples.csv --name {sample} -- align {reads}
      pilotq run --files 'data/*.fa' --stdout 'out/{stem}.txt' -- blastp -query {path}
    """
    submit_target, name = (
        SubmitTarget(settings(), say, options["here"]),
        batch_name(options["batch"], given_source(options).title),
    )
    position = ["0"]

    def connect_first() -> Session:
        position[:] = [submit_target.session.reader.end_position(name), "connected"]
        return submit_target.session

    try:
        submitted = _submit(submit_target, connect_first, name, options)
        session = submit_target.session
        say(_account(submitted))
        if submitted.known and (record := session.batch(name)).counts[JobState.CANCELLED]:
            from ...client.control.changing import Filter, retry

            say(f"resuming {counted(retry(session, record, Filter([JobState.CANCELLED]), {}), 'cancelled job')}")
        record = _follow(session, name, position[0], echo=not quiet, check=submit_target.check)
    except KeyboardInterrupt:
        if len(position) > 1:
            cancelled = submit_target.session.editor.cancel_batch(name)
            say(f"cancelled {counted(cancelled, 'job')}; to resume, add --batch {name}")
            submit_target.close()
        raise
    submit_target.close()
    return _conclude(record)


@click.command("submit", cls=TakesCommand)
@json_option
@_batch_options
def submit_command(as_json: bool, **options: Any) -> None:
    """Store jobs, and print the name of their batch.

    \b
    Examples:
      pilotq submit jobs.jsonl --batch prepare
      pilotq submit --after prepare --cores 8 -- ./merge
    """
    submit_target, name = (
        SubmitTarget(settings(), say, options["here"]),
        batch_name(options["batch"], given_source(options).title),
    )
    submitted = _submit(submit_target, lambda: submit_target.session, name, options)
    if submitted.known:
        say(_account(submitted))
    if as_json:
        show_json(submitted._asdict())
    else:
        show(name)


@click.command()
@click.argument("target", metavar="BATCH|JOB", shell_complete=complete_batch)
@config_option
def wait(target: str) -> int:
    """Wait until a batch or a job has ended.

    \b
    Example:
      pilotq wait night && ./plot
    """
    session = connect(to_work=True)
    found = session.find(target)
    if isinstance(found, BatchRecord):
        return _conclude(_follow(session, found.name, session.reader.end_position(found.name), echo=False))
    job = wait_for_job(session, found.id)
    say(_outcome(job) if job else f"{found.id} has not run, because its batch is paused")
    return int(not job or job.state is not JobState.DONE)


def _submit(
    submit_target: SubmitTarget, connect: Callable[[], Session], name: str, options: dict[str, Any]
) -> Submitted:
    fields = given_fields(options)
    if submit_target.here and "sites" in fields:
        raise BadInput("--sites has no meaning with --here; pass --not-here, or a settings file")
    new_jobs = given_source(options).new_jobs(fields | ({"sites": [HERE]} if submit_target.here else {}))
    export, max_fails = options["export"] == "all", options["max_fails"]
    submitted = submit(connect, submit_target.sites(), name, new_jobs, export=export, max_fails=max_fails)
    submit_target.open()
    return submitted


def _account(submitted: Submitted) -> str:
    known = f", and {submitted.known:,} that it already has" if submitted.known else ""
    return f"batch {submitted.batch}: {counted(submitted.new, 'new job' if known else 'job')}{known}"


def _follow(
    session: Session, name: str, position: str, *, echo: bool, check: Callable[[], None] = lambda: None
) -> BatchRecord:
    progress, outputs, failures = Progress(lambda: _wait_reason(session, name)), None, 0
    with contextlib.closing(progress):
        for record, jobs in watch(session, name, position, notable=True):
            for job in jobs:
                if echo and "log_last" in job.fields:
                    from ...client.inspect.output import Outputs

                    with progress.aside():
                        _echo(outputs := outputs or Outputs(session), job)
                if job.state is JobState.FAILED and (failures := failures + 1) <= _FAILURES_NAMED:
                    with progress.aside():
                        say(_outcome(job))
            if not record.settled:
                progress.update(record)
                check()
    return record


def _echo(outputs: Any, job: JobRecord) -> None:
    try:
        for stream, data in outputs.logged(job):
            target = (sys.stdout if stream == 1 else sys.stderr).buffer
            target.write(data)
            target.flush()
    except PilotqError as error:
        say(f"the output of {job.id} can't be shown: {error}")


def _wait_reason(session: Session, name: str) -> str:
    from ...client.inspect.why import why

    report = session.with_retry(lambda: why(session, session.batch(name), ask_sites=False))
    waits = [cause for cause in report["causes"] if cause["state"] in (PENDING, JobState.WAITING)]
    return f"waiting: {waits[0]['cause']}" if waits else "waiting"


def _outcome(job: JobRecord) -> str:
    return f"{job.id} {job.state}" + (f": {job.fields['reason']}" if "reason" in job.fields else "")


def _conclude(batch: BatchRecord) -> int:
    success = batch.counts[JobState.DONE] == batch.total
    paused = f"; paused, because {batch.paused}" if batch.paused and batch.unfinished else ""
    say(f"{batch.name}: {tally(batch.counts)}{paused}" + ("" if success else f"; see `pilotq why {batch.name}`"))
    return int(not success)
