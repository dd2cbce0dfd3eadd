"""Formats records as table cells. It does no I/O."""

import time
from collections.abc import Mapping
from typing import Any

from rich.text import Text

from ...client.inspect.jobs.search import JobPage
from ...client.inspect.jobs.selection import Selection
from ...client.inspect.status.dashboard import Progress, block_spans
from ...client.inspect.status.sites import NO_AGENT, SiteStatus
from ...client.inspect.why.waits import Wait
from ...model.printable import plain
from ...model.records import BlockRecord, JobRecord
from ...model.states import NOT_STARTED, PENDING, BlockState, JobState, SiteHealth, shown_state
from ...model.text import format_duration
from .table import Cell

BATCH = ("Batch", "Progress", "Jobs", "Done", "Failed", "Running", "Status")
CAUSE = ("Jobs", "State", "Cause", "Last words")
SITE = ("Site", "System", "Health", "Blocks", "Nodes", "Queued", "Busy cores", "Busy GPUs", "Trouble")
BLOCK = ("Block", "Site", "State", "Nodes", "Busy cores", "Waited", "Ran", "Reason")
_TITLES = ("State", "Exit", "Starts", "Host", "Ran", "Ended", "Reason")
JOB = {"job.name": "Job"} | {f"job.{title.lower()}": title for title in _TITLES}

# These mid tones are readable on both light and dark backgrounds.
_GOOD, _BUSY, _WAITING, _BAD, _OVER = "#2fa392", "#5b93f5", "#d9961f", "#ec5d62", "#8a939e"
_COLOURS: dict[str, str] = {
    **dict.fromkeys((JobState.DONE, SiteHealth.OK), _GOOD),
    **dict.fromkeys((JobState.RUNNING, BlockState.DRAINING), _BUSY),
    **dict.fromkeys((JobState.WAITING, PENDING, NO_AGENT, *NOT_STARTED), _WAITING),
    **dict.fromkeys((JobState.CANCELLED, JobState.SKIPPED, BlockState.ENDING, BlockState.ENDED), _OVER),
}
_BAR = 16


def state(name: str, text: str | None = None) -> Text:
    return Text.assemble((text or name, _COLOURS.get(name, _BAD)))


def batch(progress: Progress, wait: Wait | None) -> list[Cell]:
    record, counts = progress.batch, progress.batch.counts
    failed = Text.assemble((f"{counts[JobState.FAILED]:,}", _BAD if counts[JobState.FAILED] else ""), justify="right")
    return [
        record.name,
        _bar(progress),
        record.total,
        counts[JobState.DONE],
        failed,
        counts[JobState.RUNNING],
        f"{progress.summary}: {wait.cause}" if wait else progress.summary,
    ]


def cause(found: Mapping[str, Any]) -> list[Cell]:
    return [found["count"], state(found["state"]), found["cause"], (found["details"] or [found["advice"]])[-1]]


def site(name: str, report: Mapping[str, Any], status: SiteStatus) -> list[Cell]:
    aside = ", ".join(report["nodes_aside"])
    sizes = [report[key] for key in ("blocks", "nodes", "nodes_queued")]
    busy = [str(status.cores), str(status.gpus or "")]
    trouble = report["error"] or (aside and f"set aside: {aside}") or status.note
    return [name, report["lrm"], state(status.health), *sizes, *busy, trouble]


def block(record: BlockRecord, now: float) -> list[Cell]:
    busy = record.count("busy_cores") if record.count("agents") else None
    spans = map(_duration, block_spans(record, now))
    return [record.id, record.site, state(record.state), record.nodes, busy, *spans, record.to_json()["reason"]]


def job(record: JobRecord, reason: str, usage: str, now: float) -> list[Cell]:
    row = record.to_json()
    ended = row["ended"] and _time_of_day(row["ended"], now)
    facts = [row["exit_code"], row["attempts"], row["host"], _duration(record.elapsed(now)), ended, reason, usage]
    return [row["name"], state(shown_state(record.state)), *facts]


def query_title(query: Selection) -> Text:
    words = [
        " or ".join(query.states),
        "one cause" if query.causes else "",
        query.search and f"named {plain(query.search)}",
        *(plain("=".join(pair)) for pair in query.where),
        *map(_order, query.sort),
    ]
    return Text(" · ".join(["Jobs", *filter(None, words)]))


def _order(entry: str) -> str:
    column = plain(entry.removeprefix("-").removeprefix("job."))
    return f"by {column}, {'descending' if entry.startswith('-') else 'ascending'} (r reverses)"


def page_note(page: JobPage) -> str:
    pages = f"page {page.number:,} of {page.pages:,} (g first, G last)" if page.pages > 1 else None
    age = f"chosen {format_duration(round(page.age))} ago" if page.age > 3 else None
    return " · ".join(filter(None, [page.summary, pages, age]))


def _time_of_day(at: float, now: float) -> str:
    is_today = time.localtime(at)[:3] == time.localtime(now)[:3]
    return time.strftime("%H:%M:%S" if is_today else "%m-%d %H:%M", time.localtime(at))


def _duration(seconds: float | None) -> str | None:
    return None if seconds is None else format_duration(seconds)


def _bar(progress: Progress) -> Text:
    """Draws a progress bar. Its parts use different characters too, for terminals with no colour."""
    record = progress.batch
    ended = int(progress.share * _BAR)
    failed = record.counts[JobState.FAILED] and max(round(_BAR * record.counts[JobState.FAILED] / record.total), 1)
    done = min(round(_BAR * record.counts[JobState.DONE] / max(record.total, 1)), max(ended - failed, 0))
    other = max(ended - done - failed, 0)
    parts = ("━" * done, _GOOD), ("╍" * failed, _BAD), ("╍" * other, _OVER)
    return Text.assemble(
        *parts, ("─" * (_BAR - done - failed - other), f"dim {_OVER}"), f" {int(progress.share * 100):3}%"
    )
