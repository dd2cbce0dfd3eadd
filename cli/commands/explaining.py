"""The commands `why`, `logs` and `plan`."""

import sys
import textwrap
from typing import TYPE_CHECKING, Any

import click

from ...config.errors import BadInput
from ...model.text import counted, format_duration
from ..common import complete_batch, config_option, connect, json_option, settings, show, show_json
from ..job_options import TakesCommand, given_fields, given_max_running, given_source, job_arguments
from ..selectors import selectors

if TYPE_CHECKING:
    from ...client.inspect.jobs.selection import Selection

_PICTURE_COLUMNS = 50


@click.command()
@click.argument("target", metavar="JOB|BATCH", default="last", shell_complete=complete_batch)
@json_option
@config_option
def why(target: str, as_json: bool) -> None:
    """Say why jobs wait or failed, and what to change.

    \b
    Examples:
      pilotq why night
      pilotq why night/17
    """
    from ...client.inspect.why.causes import why as ask

    session = connect()
    report = ask(session, session.find(target))
    if as_json:
        show_json(report)
        return
    if not report["causes"]:
        show("every job is done")
    for cause in report["causes"]:
        show(f"{cause['count']:,} {cause['state']}: {cause['cause']}")
        if cause["count"] > 1 and cause["examples"]:
            show(f"    such as {', '.join(cause['examples'])}")
        for line in cause["details"]:
            show(f"    | {line}")
        if cause["advice"]:
            show(f"    -> {cause['advice']}")
    for note in report["notes"]:
        show(f"note: {note}")
    for name, site in report["sites"].items():
        show(f"\nsite {name}: {site['health']}")
        for text in filter(None, (site["error"], site.get("said"))):
            show(textwrap.indent(text, "    | "))
        if site["advice"]:
            show(f"    -> {site['advice']}")
        for line in (*site["plan"], *(f"{host} is set aside: {why}" for host, why in site["nodes_aside"].items())):
            show(f"    {line}")


@click.command()
@click.argument("target", metavar="JOB|BATCH|BLOCK", shell_complete=complete_batch)
@selectors
@click.option("--stderr", is_flag=True, help="Print a job's stderr instead of its stdout.")
@click.option("--both", is_flag=True, help="Print stdout and stderr together, in the order in which they were read.")
@click.option("--tag", is_flag=True, help="Put the job's name and a tab before each line.")
@click.option(
    "--attempt",
    type=click.IntRange(1),
    metavar="N",
    help="Print the output of a job's Nth run instead of its latest. The first run is 1.",
)
@click.option("-f", "--follow", is_flag=True, help="Keep printing new output until the job, batch or block ends.")
@config_option
def logs(target: str, selection: "Selection", stderr: bool, both: bool, follow: bool, **how: Any) -> None:
    """Print the output of a job, a batch or a block.

    The output is printed unchanged. For a batch, it is printed job by job, in the order submitted.

    \b
    Examples:
      pilotq logs night/17 --stderr --attempt 1
      pilotq logs -f night/merge --both
      pilotq logs night --state failed --tag
    """
    from ...client.inspect.output.joining import job_logs
    from ...client.inspect.output.reading import Outputs
    from ...model.output import Stream

    session = connect()
    if block := session.reader.block(target):
        if selection or any(how.values()):
            raise BadInput(f"{target} is a block, which has one log; selectors, --tag and --attempt are for jobs")
        pieces = Outputs(session).of_block(block, follow=follow)
    else:
        streams = [Stream.STDOUT, Stream.STDERR] if both else [Stream.STDERR if stderr else Stream.STDOUT]
        pieces = job_logs(session, session.find(target), selection, streams, follow=follow, **how)
    for piece in pieces:
        sys.stdout.buffer.write(piece)
        sys.stdout.buffer.flush()


@click.command(cls=TakesCommand)
@click.option("--script", is_flag=True, help="Show the batch script of each site's first block.")
@json_option
@job_arguments
@config_option
def plan(script: bool, as_json: bool, **options: Any) -> None:
    """Show which nodes pilotq would ask for, without submitting.

    It lists the blocks (the batch jobs that pilotq would submit to get nodes) and the reasons for their sizes. It also
    forecasts the time and the node-hours for each value of the setting `goal`. It needs no server and no batch system.

    \b
    Examples:
      pilotq plan jobs.txt --time 5m
      pilotq plan --script --array 1-200 --cores 4 -- ./simulate {index}
    """
    from ...client.sites import declared_sites
    from ...client.submit.planning import plan as make_plan
    from ...client.submit.submitting import check_max_running

    loaded, new_jobs = settings(), given_source(options).new_jobs(given_fields(options))
    most = check_max_running(limit) if (limit := given_max_running(options)) is not None else None
    report = make_plan(declared_sites(loaded), loaded.home, new_jobs, script=script, max_running=most)
    if as_json:
        show_json(report)
        return
    for name, site in report["sites"].items():
        blocks = site["blocks"]
        nodes, cores = (
            sum(one["nodes"] for one in blocks if "cores" not in one),
            sum(one.get("cores", 0) for one in blocks),
        )
        size = " and ".join(counted(*pair) for pair in ((nodes, "node"), (cores, "core")) if pair[0]) or "0 nodes"
        show(f"{name}: {size} in {counted(len(blocks), 'block')}")
        for reason in site["reasons"]:
            show(f"  {reason}")
        widest = max((block["nodes"] for block in blocks), default=1)
        for block in blocks:
            bar = ("." if "cores" in block else "#") * -(-block["nodes"] * min(_PICTURE_COLUMNS, widest) // widest)
            length = format_duration(block["walltime"]) if block["walltime"] else "no limit"
            size = counted(block["cores"], "core") if "cores" in block else counted(block["nodes"], "node")
            spanned = f"  on {block['nodes']} nodes" if "cores" in block and block["nodes"] > 1 else ""
            show(f"  {size:>12} x {length:<9} {bar}{spanned}")
    _show_forecast(report["forecast"])
    for site in report["sites"].values():
        if "script" in site:
            show(f"\n{site['script']}")


def _show_forecast(by_goal: dict[str, dict[str, Any]]) -> None:
    if any(one["seconds"] is None for one in by_goal.values()):
        show("no forecast: it needs each job's --time, a job that can start now, and a site that gets its own nodes")
        return
    show("if jobs take their stated time, and no block waits in the queue:")
    for goal, one in by_goal.items():
        hours = f"{one['node_hours']:>12,.3f} node-hours" + (", which is over max_node_hours" * one["over_budget"])
        show(f"  goal {goal:<9} {format_duration(one['seconds']):>9} {hours}")
