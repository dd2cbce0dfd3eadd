"""The commands `status`, `batches`, `jobs`, `blocks` and `usage`."""

import dataclasses
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from ...client.inspect.jobs.now import in_words
from ...client.inspect.scope import Scope
from ...client.inspect.status import overview
from ...config.errors import BadInput
from ...model.text import counted, format_duration, format_size, format_time_left
from ...model.usage_now import UsageNow
from ..common import complete_batch, config_option, connect, json_option, say, show, show_json, show_table, tally
from ..selectors import selectors

if TYPE_CHECKING:
    from ...client.inspect.jobs.selection import Selection
    from ...client.session import Session


_all_option = click.option("--all", "every_project", is_flag=True, help="Include the other projects.")


@click.command()
@click.argument("target", metavar="[BATCH|JOB]", required=False, shell_complete=complete_batch)
@_all_option
@json_option
@config_option
def status(target: str | None, every_project: bool, as_json: bool) -> None:
    """Count jobs by state, and show each site's health.

    A waiting job depends on another job that has not ended. A pending job could run, and waits for cores.

    \b
    Examples:
      pilotq status
      pilotq status night --json
    """
    session = connect()
    scope = Scope(session, every_project or bool(target))
    report = overview.status(scope, session.find(target) if target else None)
    if as_json:
        show_json(report)
    else:
        _show_status(session, target, report)
    _count_others(scope, as_json)


_FINISHES = ("expected", "earliest", "latest")


def _count_others(scope: Scope, is_data: bool) -> None:
    if count := len(scope.others):
        (say if is_data else show)(
            f"{count:,} more {'batch is' if count == 1 else 'batches are'} in other projects; add --all"
        )


def _show_status(session: "Session", target: str | None, report: dict[str, Any]) -> None:
    show(f"{target or 'jobs'}: {tally(report['jobs'])}")
    if "job" in report:
        from ...client.inspect.output.reading import Outputs
        from ..job_table import show_job

        job = session.reader.job(report["job"]["id"])
        show_job(report["job"] | {"last_line": job and Outputs(session).last_line(job)})
    if finish := report.get("expected_finish"):
        clock = session.store.now()
        about, least, most = (format_time_left(report[f"{one}_finish"] - clock) for one in _FINISHES)
        at = time.strftime("%a %H:%M", time.localtime(finish))
        show(f"expected to finish in about {about} ({least} to {most}), at {at}")
    if (cause := report.get("held_up_by")) and not report.get("batch", {}).get("paused"):
        show(cause if finish else f"can't tell when it will finish: {cause}")
    for kind in ("core", "gpu"):
        if (hours := report.get("batch", {}).get(f"max_{kind}_hours")) is not None:
            show(f"--max-{kind}-hours is {hours:.10g}")
    if (now := dict(report.get("now", {}))) and (count := now.pop("jobs")):
        show(f"now, in {counted(count, 'running job')}: {in_words(UsageNow(**now))}")
    if most := report.get("batch", {}).get("max_running"):
        show(f"at most {most:,} run at a time")
    for note in (report["trouble"], (paused := report.get("batch", {}).get("paused")) and f"paused, because {paused}"):
        if note:
            show(note)
    show()
    columns = ("lrm", "health", "blocks", "nodes", "nodes_queued", "cores", "busy_cores")
    sites = {
        name: one | {"health": "out of hours"} if one["out_of_hours"] else one for name, one in report["sites"].items()
    }
    show_table(("site", *columns), ([name, *map(site.get, columns)] for name, site in sites.items()))
    for name, site in report["sites"].items():
        if site["error"]:
            show(f"\n{name}: {site['error']}")
        for host, why in site["nodes_aside"].items():
            show(f"\n{name}: the node {host} is set aside: {why}")


@click.command()
@_all_option
@json_option
@config_option
def batches(every_project: bool, as_json: bool) -> None:
    """List the batches, oldest first.

    \b
    Example:
      pilotq batches --json
    """
    scope = Scope(connect(), every_project)
    rows = [batch.to_json() | {"project": scope.path_of(batch)} for batch in scope.batches]

    def cells(row: dict[str, Any]) -> list[object]:
        states = tally(row["jobs"]) + (" (paused)" if row["paused"] else "")
        return [row["name"], _when(row["created"]), row["total"], states, *[row["project"]] * every_project]

    if as_json:
        for row in rows:
            show_json(row)
    else:
        show_table(("batch", "created", "total", "jobs", *["project"] * every_project), map(cells, rows))
    _count_others(scope, as_json)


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
@_all_option
@json_option
@config_option
def jobs(
    batch: str | None,
    selection: "Selection",
    *,
    sort: Sequence[str],
    last_line: bool,
    every_project: bool,
    as_csv: bool,
    as_json: bool,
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
    scope = Scope(session, every_project or bool(batch))
    targets = [session.find(batch)] if batch else [*scope.batches]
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
    _count_others(scope, as_json or as_csv)


@click.command()
@_all_option
@json_option
@config_option
def blocks(every_project: bool, as_json: bool) -> None:
    """List the blocks of nodes, oldest first.

    A block is a batch job that pilotq submits to the cluster to get nodes. Your jobs run inside blocks.

    \b
    Example:
      pilotq blocks --json
    """
    scope = Scope(connect(), every_project)
    own = (block for block in scope.reader.blocks() if scope.has_site(block.site))
    rows: list[dict[str, Any]] = [block.to_json() | {"site": scope.site_name(block.site)} for block in own]
    if as_json:
        for row in rows:
            show_json(row)
    else:
        columns = ("id", "site", "lrm_id", "state", "nodes", "walltime", "reason")
        timed = (row | {"walltime": row["walltime"] and format_duration(row["walltime"])} for row in rows)
        show_table(columns, ([row[column] for column in columns] for row in timed))
    _count_others(scope, as_json)


@click.command()
@click.argument("batch", required=False, shell_complete=complete_batch)
@click.option("--by", type=click.Choice(["account", "site", "batch"]), help="Give a row for each of these.")
@click.option("--since", metavar="WHEN", help="Count from this date or time, or from so long ago, as in 30d.")
@click.option("--until", metavar="WHEN", help="Count up to this time. A date means the midnight at its start.")
@_all_option
@json_option
@config_option
def usage(
    batch: str | None, by: str | None, since: str | None, until: str | None, every_project: bool, as_json: bool
) -> None:
    """Show the node-hours, core-hours and GPU-hours that were spent.

    Hours are busy while a job uses them, and otherwise idle. Batches that ran in the same block share its idle time in
    proportion to their busy time. If you name a batch, this also compares the cores, memory and time that its jobs used
    with what they asked for, and suggests what to ask for next time.

    \b
    Examples:
      pilotq usage night
      pilotq usage --by account --since 2026-01-01 --until 2026-04-01
    """
    from ...client.inspect.requests import requests
    from ...client.inspect.usage import Hours, period

    span, session = period(since, until, time.time()), connect()
    scope, record = Scope(session, every_project or bool(batch)), session.batch(batch) if batch else None
    hours = Hours(session.reader, scope.has_site, span)
    report = hours.of(record)
    _count_others(scope, True)
    if by:
        parts = hours.by(by, record, scope.batches)
        if as_json:
            show_json(report | {"rows": parts})
        else:
            titles = (by, "node-hours", "core-hours", "busy core-hours", "gpu-hours")
            show_table(titles, (_hours_row(part[by] or "-", part) for part in [*parts, {by: "total"} | report]))
        return
    asked = requests(session.reader, record.name) if record else []
    if as_json:
        show_json(report | ({"requests": asked} if record else {}))
        return
    rows = ([kind.replace("_", "-"), *(f"{value:,.3f}" for value in hours.values())] for kind, hours in report.items())
    show_table(("", "busy", "idle", "total"), rows)
    if asked:
        show()
        columns = ("stage", "jobs", "mean cores used", "peak memory", "longest time", "suggestion")
        show_table(columns, map(_request_row, asked))


def _hours_row(name: str, hours: dict[str, Any]) -> list[str]:
    node, core, gpu = (hours[f"{kind}_hours"] for kind in ("node", "core", "gpu"))
    return [name, *(f"{amount:,.3f}" for amount in (node["total"], core["total"], core["busy"], gpu["total"]))]


def _request_row(request: dict[str, Any]) -> list[object]:
    asked, used = request["asked"], request["used"]

    def both(name: str, words: Callable[[float], str]) -> str:
        return " of ".join("-" if amount is None else words(amount) for amount in (used[name], asked[name]))

    amounts = (both("cores", str), both("memory", format_size), both("time", format_duration))
    caution = f" (or more: {request['cut_short']:,} did not run to the end)" if request["cut_short"] else ""
    stage = f"{request['stage'] or 'jobs'}, such as {request['example']}"
    return [stage, request["jobs"], *amounts, request["suggested"]["options"] + caution]


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
