"""The commands `cancel`, `retry` and `forget`."""

from typing import Any

import click

from ...client.control import changing
from ...config.jobs.fields import check_fields
from ...model.states import UNSUCCESSFUL
from ...model.text import counted
from ..common import config_option, connect, say
from ..completion import complete_batch
from ..job_options import field_options, given_fields


@click.command()
@click.argument("targets", metavar="BATCH|JOB...", nargs=-1, required=True, shell_complete=complete_batch)
@config_option
def cancel(targets: tuple[str, ...]) -> None:
    """Cancel unfinished jobs, and kill those that run.

    \b
    Examples:
      pilotq cancel night
      pilotq cancel night/17
    """
    session = connect(to_stop=True)
    found = [session.find(target) for target in targets]
    say(f"cancelled {counted(sum(changing.cancel(session, one) for one in found), 'job')}")


@click.command()
@click.argument("target", metavar="BATCH|JOB", shell_complete=complete_batch)
@click.option(
    "--state",
    "states",
    type=click.Choice([state.value for state in UNSUCCESSFUL]),
    multiple=True,
    help="Only jobs in this state.",
)
@click.option("--exit-code", "exit_codes", type=int, multiple=True, help="Only jobs that exited so.")
@click.option("--name", "pattern", metavar="GLOB", help="Only jobs with such a name.")
@click.option("--reason", metavar="TEXT", help="Only jobs with this in their reason, or at the end of their stderr.")
@field_options(changing.RESOURCES)
@config_option
def retry(
    target: str, states: list[str], exit_codes: list[int], pattern: str | None, reason: str | None, **options: Any
) -> None:
    """Run again what failed, was cancelled or was skipped.

    It also resumes a batch that --max-fails has paused.

    \b
    Examples:
      pilotq retry night
      pilotq retry night --reason memory --memory 16G
    """
    resources, session = check_fields(given_fields(options)), connect(to_work=True)
    chosen = changing.Filter(states or UNSUCCESSFUL, exit_codes, pattern, reason)
    count, batch = changing.retry(session, session.find(target), chosen, resources), target.partition("/")[0]
    hint = f"follow with `pilotq wait {batch}`" if count else f"`pilotq why {batch}` shows what did not succeed"
    say(f"retrying {counted(count, 'job')}; {hint}")


@click.command()
@click.argument("names", metavar="BATCH...", nargs=-1, required=True, shell_complete=complete_batch)
@config_option
def forget(names: tuple[str, ...]) -> None:
    """Free a finished batch's state and output.

    \b
    Example:
      pilotq forget night
    """
    session = connect()
    for batch in [session.batch(name) for name in names]:
        changing.forget(session, batch)
        say(f"forgot {batch.name}")
