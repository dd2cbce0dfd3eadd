"""The commands `run`, `submit` and `wait`."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import click

from ...client.inspect.watching import wait_for_job, watch
from ...client.session import Session
from ...client.submit.destination import Destination
from ...client.submit.submitting import BatchOptions, batch_name, on_change_of, submit
from ...client.submit.target import SubmitTarget
from ...config.errors import BadInput, PilotqError
from ...config.site import HERE
from ...config.units import parse_duration
from ...ledger.submitting.admission import Admitted
from ...ledger.submitting.spool import NewJob
from ...model.records import BatchRecord, JobRecord
from ...model.states import PENDING, JobState
from ...model.text import counted
from ..common import complete_batch, config_option, connect, json_option, say, settings, show, show_json, tally
from ..echo import Echo
from ..job_options import (
    TakesCommand,
    budget_options,
    given_fields,
    given_max_running,
    given_source,
    job_arguments,
    stale_options,
)
from ..progress import Progress

F = TypeVar("F", bound=Callable[..., Any])

_FAILURES_NAMED, _RERUNS_NAMED = 10, 20
_TIMED_OUT = 124  # This is the exit status of timeout(1).


def _batch_options(function: F) -> F:
    options = (
        click.option("--batch", metavar="NAME", help="Name the batch. Jobs that it already has are skipped."),
        click.option("--max-fails", metavar="N|P%", help="Pause the batch when this many jobs have failed."),
        click.option(
            "--on-end", metavar="COMMAND", help="Run this shell line when the batch has ended or paused itself."
        ),
        click.option(
            "--on-stall",
            nargs=2,
            metavar="DURATION COMMAND",
            help="Run this shell line when the batch has work, but has run nothing for so long.",
        ),
        *budget_options,
        *stale_options,
        click.option(
            "--dry-run", is_flag=True, help="Print the jobs, or with --update what would run again. Store nothing."
        ),
        click.option("--here/--not-here", default=None, help="Use the nodes of the allocation that this runs in."),
        click.option(
            "--export",
            type=click.Choice(["all", "none"]),
            default="all",
            help="Whether jobs get your current environment variables.",
        ),
        config_option,
    )
    for option in reversed(options):
        function = option(function)
    return job_arguments(function)


@click.command(cls=TakesCommand)
@click.option("-q", "--quiet", is_flag=True, help="Don't print the jobs' output.")
@click.option("-k", "--keep-order", is_flag=True, help="Print the whole batch's output, in the order submitted.")
@click.option("--tag", is_flag=True, help="Start each line of output with its job's name.")
@click.option("--resubmit", is_flag=True, help="With --here: if the time runs out, submit this batch script again.")
@_batch_options
def run(quiet: bool, keep_order: bool, tag: bool, resubmit: bool, **options: Any) -> int:
    """Submit jobs, print their output as they end, and wait.

    Ctrl-C cancels the batch, and a hang-up leaves it running. Running again with the same --batch resumes it.

    \b
    Examples:
      pilotq run jobs.txt --batch night
      pilotq run array.sbatch
      pilotq run --array 1-1000 --time 5m -- ./simulate --seed {index}
      pilotq run --each samples.csv --name {sample} -- align {reads}
      pilotq run --files 'data/*.fa' --stdout 'out/{stem}.txt' -- blastp -query {path}
    """
    submit_target, name = (
        SubmitTarget(settings(), say, options["here"], temporary=True),
        batch_name(options["batch"], given_source(options).title, update=options["update"]),
    )
    if options["dry_run"]:
        return _dry_run(submit_target, name, options)
    resubmitter = None
    if resubmit:
        from ...client.submit.resubmitting import Resubmitter

        resubmitter = Resubmitter(submit_target, options["batch"])
    position = ["0"]

    def connect_first() -> Session:
        position[:] = [submit_target.session.reader.end_position(name), "connected"]
        if resubmitter:
            resubmitter.begin()
        return submit_target.session

    try:
        submitted = _submit(submit_target, connect_first, name, options)
        session = submit_target.session
        _report(name, submitted, options)
        if submitted.known and (record := session.batch(name)).counts[JobState.CANCELLED]:
            from ...client.control.changing import resume_cancelled

            say(f"resuming {counted(resume_cancelled(session, record), 'cancelled job')}")
        echo = None if quiet else Echo(session, name, keep_order=keep_order, tag=tag)
        start = "0" if keep_order else position[0]
        check = (resubmitter or submit_target).check
        record = _follow(session, name, start, echo=echo, check=check, through_pause=True)
    except PilotqError:
        if len(position) > 1:
            with contextlib.suppress(PilotqError):
                submit_target.close()
        raise
    except KeyboardInterrupt:
        if len(position) > 1:
            cancelled = submit_target.session.editor.cancel_batch(name)
            say(f"cancelled {counted(cancelled, 'job')}; to resume, add --batch {name}")
            submit_target.close()
        raise
    submit_target.close()
    return _conclude(record) or int(bool(echo and echo.has_gaps))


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
        batch_name(options["batch"], given_source(options).title, update=options["update"]),
    )
    if options["dry_run"]:
        _dry_run(submit_target, name, options, as_json=as_json)
        return
    submitted = _submit(submit_target, lambda: submit_target.session, name, options)
    if as_json:
        show_json(_to_json(name, submitted))
    if submitted.known or submitted.changed or submitted.rerun:
        _report(name, submitted, options, lists=not as_json)
    if not as_json:
        show(name)


@click.command()
@click.argument("targets", metavar="BATCH|JOB...", nargs=-1, required=True, shell_complete=complete_batch)
@click.option("--timeout", metavar="DURATION", help="Give up after this long, with exit status 124. The jobs go on.")
@config_option
def wait(targets: tuple[str, ...], timeout: str | None) -> int:
    """Wait until batches or jobs have ended, or are paused.

    \b
    Examples:
      pilotq wait night && ./plot
      pilotq wait prepare night --timeout 2h
    """
    seconds = None if timeout is None else parse_duration(f"{timeout}s" if timeout.isdecimal() else timeout)
    began, session, status = time.monotonic(), connect(to_work=True), 0
    for found in [session.find(target) for target in targets]:
        try:
            status |= _wait_for(session, found, seconds and max(began + seconds - time.monotonic(), 0))
        except TimeoutError as error:
            say(f"timed out after {timeout}: {error}")
            return _TIMED_OUT
    return status


def _wait_for(session: Session, found: BatchRecord | JobRecord, timeout: float | None) -> int:
    if isinstance(found, BatchRecord):
        position = session.reader.end_position(found.name)
        return _conclude(_follow(session, found.name, position, echo=None, timeout=timeout))
    job = wait_for_job(session, found.id, timeout)
    say(_outcome(job) if job else f"{found.id} has not run, because its batch is paused")
    return int(not job or job.state is not JobState.DONE)


def _new_jobs(submit_target: SubmitTarget, name: str, options: dict[str, Any]) -> Iterator[NewJob]:
    fields, source = given_fields(options), given_source(options)
    if submit_target.here and "sites" in fields:
        raise BadInput("--sites has no meaning with --here; pass --not-here, or a settings file")
    if "stdin" not in fields and (note := source.unread_input()):
        say(note)
    is_stored = bool(options["batch"]) or not options["dry_run"]
    destination = Destination(name, submit_target.sites(), lambda: submit_target.session, is_stored)
    return source.new_jobs(fields | ({"sites": [HERE]} if submit_target.here else {}), destination)


def _of_batch(options: dict[str, Any]) -> BatchOptions:
    given = {name: options[name] for name in BatchOptions._fields}
    return BatchOptions(**given)._replace(max_running=given_max_running(options))


def _submit(
    submit_target: SubmitTarget,
    connect: Callable[[], Session],
    name: str,
    options: dict[str, Any],
    new_jobs: Iterable[NewJob] | None = None,
) -> Admitted:
    of_batch = _of_batch(options)
    export = options["export"] == "all" and given_source(options).exports
    on_change = on_change_of(update=options["update"], keep_stale=options["keep_stale"])
    how = {"export": export, "on_change": on_change, "dry_run": options["dry_run"]}
    new_jobs = new_jobs or _new_jobs(submit_target, name, options)
    submitted = submit(connect, submit_target.sites(), name, new_jobs, options=of_batch, **how)
    if not options["dry_run"]:
        submit_target.open()
    return submitted


def _dry_run(submit_target: SubmitTarget, name: str, options: dict[str, Any], *, as_json: bool = False) -> int:
    from ...client.submit.preview import Preview

    with contextlib.closing(Preview(_new_jobs(submit_target, name, options))) as preview:
        if options["batch"] or preview.waits:
            submitted = _submit(submit_target, lambda: submit_target.session, name, options, preview.new_jobs())
        else:
            submitted = preview.check(name, submit_target.sites(), _of_batch(options))
        if as_json:
            show_json(_to_json(name, submitted) | ({} if options["update"] else {"jobs": list(preview.jobs())}))
        for line in () if as_json or options["update"] else preview.lines():
            show(line)
    _report(name, submitted, options, lists=not as_json)
    return 0


def _to_json(batch: str, submitted: Admitted) -> dict[str, Any]:
    changed = [job_id for job_id, _ in submitted.changed]
    lists = {"changed": changed, "why": dict(submitted.changed), "rerun": submitted.rerun, "stale": submitted.stale}
    return {"batch": batch, "new": submitted.new, "known": submitted.known} | {
        key: ids for key, ids in lists.items() if ids
    }


def _report(batch: str, submitted: Admitted, options: dict[str, Any], *, lists: bool = True) -> None:
    dry_run = options["dry_run"]
    reruns = [f"{job_id} {reason}" for job_id, reason in submitted.changed]
    reruns += (f"{job_id} runs after a job that is new or runs again" for job_id in submitted.rerun)
    known = f", and {submitted.known:,} that it already has" if submitted.known else ""
    again = f"; {len(reruns):,} to run again" if reruns or options["update"] else ""
    new = counted(submitted.new, "new job" if known or reruns else "job")
    say(f"batch {batch}: {new}{known}{again}" + ("; nothing was stored" if dry_run else ""))
    for line in (reruns if dry_run else reruns[:_RERUNS_NAMED]) if lists else ():
        (show if dry_run else say)(f"rerun: {line}")
    if lists and not dry_run and len(reruns) > _RERUNS_NAMED:
        say(f"rerun: and {len(reruns) - _RERUNS_NAMED:,} more")
    if absent := submitted.absent:
        named = ", ".join(absent[:3]) + (f" and {len(absent) - 3:,} more" if len(absent) > 3 else "")
        say(f"not in this input, and kept: {named}. `pilotq forget {absent[0]}` removes a job")


def _follow(
    session: Session,
    name: str,
    position: str,
    *,
    echo: Echo | None,
    check: Callable[[], None] = lambda: None,
    **how: Any,
) -> BatchRecord:
    progress, failures = Progress(lambda: wait_reason(session, name)), 0
    order = echo and echo.order

    def report(jobs: list[JobRecord]) -> None:
        nonlocal failures
        for job in jobs:
            if echo and "log_last" in job.fields:
                with progress.aside():
                    echo.show(job)
            if job.state is JobState.FAILED and (failures := failures + 1) <= _FAILURES_NAMED:
                with progress.aside():
                    say(_outcome(job))

    with contextlib.closing(progress):
        for record, jobs in watch(session, name, position, notable=not order, **how):
            report(order.add(jobs) if order else jobs)
            if record.unfinished and (not record.settled or record.is_paused_by_user):
                progress.update(record)
                check()
        report(order.rest() if order else [])
    return record


def wait_reason(session: Session, name: str) -> str:
    from ...client.inspect.why.causes import why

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
