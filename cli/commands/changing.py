"""The commands `pause`, `resume`, `change`, `cancel`, `retry` and `forget`."""

from typing import Any

import click

from ...client.control import changing
from ...client.inspect.jobs.listing import Selected
from ...client.inspect.jobs.selection import Selection
from ...client.submit.submitting import check_budget, check_max_running, on_change_of
from ...config.jobs.fields import RESOURCES, check_fields
from ...model.records import BatchRecord
from ...model.states import UNFINISHED, UNSUCCESSFUL, JobState
from ...model.text import counted, tally
from ..common import complete_batch, config_option, connect, say, show
from ..job_options import budget_options, field_options, given_fields, max_running_option
from ..selectors import selectors

_batches = click.argument("names", metavar="BATCH...", nargs=-1, required=True, shell_complete=complete_batch)
_targets = click.argument("targets", metavar="BATCH|JOB...", nargs=-1, required=True, shell_complete=complete_batch)
_target = click.argument("target", metavar="BATCH|JOB", shell_complete=complete_batch)


@click.command()
@_batches
@config_option
def pause(names: tuple[str, ...]) -> None:
    """Start no more of a batch's jobs, and let the running ones end.

    Nodes that no other batch needs are then given back to the cluster.

    \b
    Example:
      pilotq pause night
    """
    session = connect(to_stop=True)
    for batch in [session.batch(name) for name in names]:
        if batch.unfinished:
            running = counted(changing.pause(session, batch.name).counts[JobState.RUNNING], "running job")
            say(f"paused {batch.name}, with {running}; go on with `pilotq resume {batch.name}`")
        else:
            say(f"{batch.name} has ended, so there is nothing to pause: {tally(batch.counts)}")


@click.command()
@_batches
@config_option
def resume(names: tuple[str, ...]) -> None:
    """Continue a paused batch, and release its held jobs.

    \b
    Example:
      pilotq resume night
    """
    session = connect(to_work=True)
    for batch in [session.batch(name) for name in names]:
        released = changing.resume(session, batch)
        if kind := batch.spent_budget:
            say(f"{batch.name} will pause again without: pilotq change {batch.name} --max-{kind}-hours HOURS")
        say(
            f"resumed {batch.name}"
            if batch.paused or released
            else f"{batch.name} was not paused: {tally(batch.counts)}"
        )


@click.command()
@_target
@selectors
@field_options(RESOURCES)
@max_running_option
@budget_options[0]
@budget_options[1]
@config_option
def change(target: str, selection: Selection, max_running: str | None, **options: Any) -> int:
    """Change the resources of jobs that have not started.

    Running jobs are not affected. To change jobs that have ended and run them again, use `pilotq retry`.

    \b
    Examples:
      pilotq change night --priority 3 --max-running 20
      pilotq change night --max-core-hours 8000
      pilotq change night --where species=pine --memory 64G
    """
    caps = check_budget(options.pop("max_core_hours"), options.pop("max_gpu_hours"))
    resources, most = (
        check_fields(given_fields(options)),
        None if max_running is None else check_max_running(max_running),
    )
    session = connect(to_work=bool(caps))
    count = changing.change(session, found := session.find(target), selection, resources, most, caps)
    for field, hours in caps.items():
        unit = field.removeprefix("max_").replace("_", "-").replace("gpu", "GPU")
        say(f"{target} has no cap on {unit} now" if hours is None else f"{target} may now use {hours:,.10g} {unit}")
    if most is not None:
        say(f"{target} now runs at most {counted(most, 'job')} at a time" if most else f"{target} has no limit now")
    if count:
        say(f"changed {counted(count, 'job')}")
    elif resources:
        why = Selected(session, found, selection, changing.NOT_STARTED).why_none()
        say(f"changed 0 jobs: {why}. `pilotq retry` changes jobs that have ended, and runs them again")
    return int(bool(resources) and not count)


@click.command()
@_targets
@selectors
@config_option
def cancel(targets: tuple[str, ...], selection: Selection) -> None:
    """Cancel unfinished jobs, and kill those that run.

    \b
    Examples:
      pilotq cancel night
      pilotq cancel night/17
      pilotq cancel night --state pending --name 'plot-*'
    """
    session = connect(to_stop=True)
    found = [session.find(target) for target in targets]
    if count := sum(changing.cancel(session, one, selection) for one in found):
        say(f"cancelled {counted(count, 'job')}")
    elif selection.states and selection.job_states.isdisjoint(UNFINISHED):
        say("cancelled 0 jobs: jobs in that state have ended already; `pilotq forget` removes them")
    else:
        reasons = (Selected(session, one, selection, UNFINISHED).why_none() for one in found)
        say(f"cancelled 0 jobs: {'; '.join(reasons)}")


@click.command()
@_target
@selectors
@field_options((*RESOURCES, "env"))
@click.option("--kill", is_flag=True, help="Also stop the running jobs among them, and start those again.")
@click.option("--update", is_flag=True, help="Also rerun the stale jobs that are in the way, or all of the batch's.")
@click.option("--keep-stale", is_flag=True, help="Go on even if a job would then run after a stale one.")
@click.option("--dry-run", is_flag=True, help="Print the jobs that would run again, and change nothing.")
@config_option
def retry(
    target: str, selection: Selection, kill: bool, update: bool, keep_stale: bool, dry_run: bool, **options: Any
) -> int:
    """Rerun jobs that failed, were cancelled or were skipped.

    With --state done, it reruns successful jobs, and then every job that depends on them. It also resumes a batch
    that --max-fails has paused.

    \b
    Examples:
      pilotq retry night
      pilotq retry night --reason memory --memory 16G
      pilotq retry night/merge --state done
      pilotq retry night/7 --kill --avoid node12
    """
    on_change = on_change_of(update=update, keep_stale=keep_stale)
    resources, session = check_fields(given_fields(options)), connect(to_work=not dry_run)
    found = session.find(target)
    count, ids = changing.retry(session, found, selection, resources, kill=kill, on_change=on_change, dry_run=dry_run)
    if dry_run:
        for job_id in ids:
            show(job_id)
        say(f"{counted(count, 'job')} would run again; nothing was changed")
        return 0
    batch = session.batch(target.partition("/")[0])
    if count:
        then = (
            f"they wait for `pilotq resume {batch.name}`" if batch.paused else f"follow with `pilotq wait {batch.name}`"
        )
        say(f"retrying {counted(count, 'job')}; {then}")
        return 0
    selected = Selected(session, found, selection, UNSUCCESSFUL)
    if next(iter(selected), None):
        say(f"retrying 0 jobs: they run after jobs that did not succeed; `pilotq why {target}` says which to retry")
        return 0
    say(f"retrying 0 jobs: {selected.why_none()}")
    if resources and batch.unfinished:
        say(f"nothing was changed; for jobs that have not started, use `pilotq change {target}` with the same options")
        return 1
    if batch.counts[JobState.RUNNING] and not kill:
        say("add --kill to restart running jobs")
    if batch.counts[JobState.DONE] and not (selection.states or selection.stale):
        say("add --state done to run successful jobs again")
    return 0


@click.command()
@_targets
@selectors
@config_option
def forget(targets: tuple[str, ...], selection: Selection) -> int:
    """Delete a finished batch, or some of its jobs.

    Deleting a batch removes pilotq's records of its jobs, and the output that `pilotq logs` shows.

    \b
    Examples:
      pilotq forget night
      pilotq forget night --state cancelled
    """
    session, status = connect(), 0
    with changing.forgetting(session) as forget_batch:
        for found in [session.find(target) for target in targets]:
            if isinstance(found, BatchRecord) and not selection:
                forget_batch(found)
                say(f"forgot {found.name}")
            elif count := changing.forget_jobs(session, found, selection):
                say(f"forgot {counted(count, 'job')}")
            else:
                say(f"forgot 0 jobs: {Selected(session, found, selection).why_none()}")
                status = 1
    return status
