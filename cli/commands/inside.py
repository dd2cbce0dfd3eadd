"""The commands `exec`, `shell` and `signal`."""

import os
import signal as signals
import sys

import click

from ...client.control import changing
from ...client.control.visiting import visit
from ...client.inspect.jobs.listing import Selected
from ...client.inspect.jobs.selection import Selection
from ...config.errors import BadInput, unknown
from ...model.records import JobRecord
from ...model.states import JobState
from ...model.text import counted
from ..common import complete_batch, config_option, connect, say
from ..selectors import selectors

_job = click.argument("job", shell_complete=complete_batch)


@click.command(name="exec")
@_job
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@config_option
def exec_(job: str, command: tuple[str, ...]) -> int:
    """Run a command beside a running job, on its node.

    It has the job's folder, variables, cores, GPUs and container, and {pid} stands for the job's first process. The
    exit status is the command's, or 255 if it was cut off.

    \b
    Example:
      pilotq exec night/7 -- py-spy dump --pid {pid}
    """
    return _visit(job, command, terminal=False)


@click.command()
@_job
@config_option
def shell(job: str) -> int:
    """Open a shell beside a running job, as `exec` runs a command.

    \b
    Example:
      pilotq shell night/7
    """
    return _visit(job, (), terminal=os.isatty(0))


def _visit(target: str, command: tuple[str, ...], *, terminal: bool) -> int:
    if None in (sys.stdin, sys.stdout, sys.stderr):
        raise BadInput("stdin, stdout or stderr is closed; redirect it to /dev/null instead")
    session = connect()
    if not isinstance(job := session.find(target), JobRecord):
        raise BadInput(f"{target} is a batch; name one of the jobs that `pilotq jobs {target} --state running` lists")
    return visit(session, job, command, terminal=terminal)


@click.command()
@click.argument("target", metavar="BATCH|JOB", shell_complete=complete_batch)
@click.argument("name")
@selectors
@config_option
def signal(target: str, name: str, selection: Selection) -> int:
    """Send a signal to all the processes of running jobs.

    A job that the signal ends has failed.

    \b
    Examples:
      pilotq signal night/7 USR1
      pilotq signal night TERM --where species=pine
    """
    names = {one.name.removeprefix("SIG"): one for one in signals.Signals.__members__.values()}
    names |= {str(one.value): one for one in signals.Signals}
    if not (chosen := names.get(name.upper().removeprefix("SIG"))):
        raise unknown("signal", name, [one for one in names if not one.isdecimal()])
    session = connect()
    found = session.find(target)
    if count := changing.send_signal(session, found, selection, chosen):
        say(f"sent {chosen.name} to {counted(count, 'job')}")
        return 0
    say(f"sent {chosen.name} to 0 jobs: {Selected(session, found, selection, [JobState.RUNNING]).why_none()}")
    return 1
