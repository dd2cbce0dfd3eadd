"""The commands `status`, `batches`, `jobs`, `blocks` and `usage`."""

import dataclasses
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from ...client.inspect.status import overview
from ...config.errors import BadInput
from ...model.text import format_duration, format_size, format_time_left
from ..common import complete_batch, config_option, connect, json_option, say, show, show_json, show_table, tally
from ..selectors import selectors

if TYPE_CHECKING:
    from ...client.inspect.jobs.selection import Selection


@click.command()
@click.argument("target", metavar="[BATCH|JOB]", required=False, shell_complete=complete_batch)
@json_option
@config_option
def status(target: str | None, as_json: bool) -> None:
    """Count jobs by state, and show each site's health.

    A waiting job depends on another job that has not ended. A pending job could run, and waits for cores.

    \b
    Examples:
      pilotq status
      pilotq status night --json
    """
    session = connect()
    report = overview.status(session.reader, session.find(target) if target else None)
    if as_json:
        show_json(report)
        return
    show(f"{target or 'jobs'}: {tally(report['jobs'])}")
    if "job" in report:
        from ...client.inspect.output.reading import Outputs
        from ..job_table import show_job

        job = session.reader.job(report["job"]["id"])
        show_job(report["job"] | {"last_line": job and Outputs(session).last_line(job)})
    if finish := report.get("expected_finish"):
        about = format_time_left(finish - session.store.now())
        show(f"expected to finish in about {about}, at {time.strftime('%a %H:%M', time.localtime(finish))}")
    if most := report.get("batch", {}).get("max_running"):
        show(f"at most {most:,} run at a time")
    for note in (report["trouble"], (paused := report.get("batch", {}).get("paused")) and f"paused, because {paused}"):
        if note:
            show(note)
    show()
    columns = ("lrm", "health", "blocks", "nodes", "nodes_queued", "cores", "busy_cores")
    show_table(("site", *columns), ([name, *map(site.get, columns)] for name, site in report["sites"].items()))
    for name, site in report["sites"].items():
        if site["error"]:
            show(f"\n{name}: {site['error']}")
        for host, why in site["nodes_aside"].items():
            show(f"\n{name}: the node {host} is set aside: {why}")


@click.command()
@json_option
@config_option
def batches(as_json: bool) -> None:
    """List the batches, oldest first.

    \b
    Example:
      pilotq batches --json
    """
    rows = [batch.to_json() for batch in connect().reader.batches()]
    if as_json:
        for row in rows:
            show_json(row)
        return
    paused = {row["name"]: " (paused)" if row["paused"] else "" for row in rows}
    cells = (
        [row["name"], _when(row["created"]), row["total"], tally(row["jobs"]) + paused[row["name"]]] for row in rows
    )
    show_table(("batch", "created", "total", "jobs"), cells)


@click.command()
@click.argument("batch", metavar="[BATCH|JOB]", required=False, shell_complete=complete_batch)
@selectors
@click.option(
    "--sort",
    metavar="[-]COLUMN",
    multiple=True,
    help="Sort by a field, parameter or result. A minus sign, as in -elapsed, puts the largest first.",
)
@click.option("--last-line", is_flag=True, help="Add the last line of each job's stdout.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a column for each parameter and result.")
@json_option
@config_option
def jobs(
    batch: str | None, selection: "Selection", sort: Sequence[str], last_line: bool, as_csv: bool, as_json: bool
) -> None:
    """List jobs with their parameters and results, in the order submitted.

    \b
    Examples:
      pilotq jobs night --state failed
      pilotq jobs night --sort -elapsed --last-line
      pilotq jobs night --csv > results.csv
    """
    from ...client.inspect.jobs.export import write_csv
    from ...client.inspect.jobs.listing import Listing
    from ..job_table import show_jobs

    if as_csv and as_json:
        raise BadInput("give only one of --csv and --json")
    session, columns = connect(), [column for text in sort for column in text.split(",")]
    targets = [session.find(batch)] if batch else [*session.reader.batches()]
    listing, count = Listing(session, targets, dataclasses.replace(selection, sort=columns), last_line=last_line), 0
    if as_csv:
        count = write_csv(listing, sys.stdout, last_line=last_line)
    elif as_json:
        for row in listing.rows():
            show_json(row)
            count += 1
    else:
        count = show_jobs(listing.rows(), last_line=last_line)
    if selection and not count:
        say(
            listing.selected[0].why_none()
            if len(targets) == 1
            else "no job matches; name a batch to see which option left no job"
        )


@click.command()
@json_option
@config_option
def blocks(as_json: bool) -> None:
    """List the blocks of nodes, oldest first.

    A block is a batch job that pilotq submits to the cluster to get nodes. Your jobs run inside blocks.

    \b
    Example:
      pilotq blocks --json
    """
    rows = [block.to_json() for block in connect().reader.blocks()]
    if as_json:
        for row in rows:
            show_json(row)
        return
    columns = ("id", "site", "lrm_id", "state", "nodes", "walltime", "reason")
    timed = (row | {"walltime": row["walltime"] and format_duration(row["walltime"])} for row in rows)
    show_table(columns, ([row[column] for column in columns] for row in timed))


@click.command()
@click.argument("batch", required=False, shell_complete=complete_batch)
@json_option
@config_option
def usage(batch: str | None, as_json: bool) -> None:
    """Show the node-hours, core-hours and GPU-hours that were spent.

    Hours are busy while a job uses them, and otherwise idle. Batches that ran in the same block share its idle time in
    proportion to their busy time. If you name a batch, this also compares the cores, memory and time that its jobs used
    with what they asked for, and suggests what to ask for next time.

    \b
    Example:
      pilotq usage night
    """
    from ...client.inspect.requests import requests
    from ...client.inspect.usage import usage as measure

    session = connect()
    report = measure(session.reader, record := session.batch(batch) if batch else None)
    asked = requests(session.reader, record.name) if record else []
    if as_json:
        show_json(report | ({"requests": asked} if record else {}))
        return
    rows = ([kind.replace("_", "-"), *(f"{value:,.3f}" for value in hours.values())] for kind, hours in report.items())
    show_table(("", "busy", "idle", "total"), rows)
    if asked:
        show()
        show_table(("jobs", "mean cores used", "peak memory", "longest time", "suggestion"), map(_request_row, asked))


def _request_row(request: dict[str, Any]) -> list[object]:
    asked, used = request["asked"], request["used"]

    def both(name: str, words: Callable[[float], str]) -> str:
        return " of ".join("-" if amount is None else words(amount) for amount in (used[name], asked[name]))

    amounts = (both("cores", str), both("memory", format_size), both("time", format_duration))
    caution = f" (or more: {request['cut_short']:,} did not run to the end)" if request["cut_short"] else ""
    return [request["jobs"], *amounts, request["suggested"]["options"] + caution]


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
