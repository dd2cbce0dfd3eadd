"""The commands `status`, `batches`, `jobs`, `blocks` and `usage`."""

import sys
import time
from collections.abc import Iterator

import click

from ...client.inspect import overview
from ...model.records import JobRecord
from ...model.states import JobState
from ...model.text import format_duration
from ..common import config_option, connect, json_option, show, show_json, show_table, tally
from ..completion import complete_batch


@click.command()
@click.argument("target", metavar="[BATCH|JOB]", required=False, shell_complete=complete_batch)
@json_option
@config_option
def status(target: str | None, as_json: bool) -> None:
    """Count jobs by state, and show each site's health.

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
    for key, value in report.get("job", {}).items():
        if value is not None and key not in ("id", "name", "state"):
            show(f"  {key}: {_when(value) if key in ('started', 'ended') else value}")
    for note in (report["trouble"], (paused := report.get("batch", {}).get("paused")) and f"paused: {paused}"):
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
@click.argument("batch", required=False, shell_complete=complete_batch)
@click.option(
    "--state",
    "states",
    type=click.Choice([state.value for state in JobState]),
    multiple=True,
    help="Only jobs in this state.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with each job's parameters.")
@json_option
@config_option
def jobs(batch: str | None, states: tuple[str, ...], as_csv: bool, as_json: bool) -> None:
    """List jobs, in the order submitted.

    \b
    Examples:
      pilotq jobs night --state failed
      pilotq jobs night --csv > results.csv
    """
    session = connect()
    names = [one.name for one in ([session.batch(batch)] if batch else session.reader.batches())]

    def listed() -> Iterator[JobRecord]:
        return (job for name in names for job in session.reader.batch_jobs(name, states or JobState))

    if as_csv:
        from ...client.inspect.export import write_csv

        write_csv(listed, sys.stdout)
    elif as_json:
        for job in listed():
            show_json(job.to_json())
    else:
        show_table(("id", "state", "exit", "attempts", "site", "host", "ran", "reason"), map(_job_row, listed()))


@click.command()
@json_option
@config_option
def blocks(as_json: bool) -> None:
    """List the blocks of nodes, oldest first.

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
    """Show node-, core- and GPU-hours, busy and idle.

    A batch bears the idle time of the blocks that it overlapped, in proportion to its busy time.

    \b
    Example:
      pilotq usage night
    """
    from ...client.inspect.usage import usage as measure

    session = connect()
    report = measure(session.reader, session.batch(batch) if batch else None)
    if as_json:
        show_json(report)
        return
    rows = ([kind.replace("_", "-"), *(f"{value:,.3f}" for value in hours.values())] for kind, hours in report.items())
    show_table(("", "busy", "idle", "total"), rows)


def _job_row(job: JobRecord) -> list[object]:
    row = job.to_json()
    ran = format_duration(row["ended"] - row["started"]) if row["ended"] and row["started"] else None
    return [*(row[key] for key in ("id", "state", "exit_code", "attempts", "site", "host")), ran, row["reason"]]


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
