"""Results as a Markdown table."""

import math
import statistics
from dataclasses import asdict

from pilotq.model.text import format_duration

from .run import BASELINES, STATING

_COMPARED = ("charged", "seconds")
_COLUMNS = "Workload|Strategy|Time, mean|Time, median|Charged|Used|Busy|Starting|Lingering|Batch jobs|Beaten by"


def summarise(runs):
    """Means over the seeds."""
    means = {key: statistics.fmean(getattr(run, key) for run in runs) for key in asdict(runs[0])}
    return means | {"median_seconds": statistics.median(run.seconds for run in runs)}


def beaten_by(row, rows):
    """The baselines that are both faster and cheaper."""
    return [name for name in BASELINES if all(rows[name][key] < row[key] for key in ("seconds", "charged"))]


def table(results):
    """`results` goes from workload to strategy to the runs."""
    lines = [_COLUMNS.split("|"), ["---"] * 2 + ["---:"] * 8 + ["---"]]
    for workload, strategies in results.items():
        rows = {strategy: summarise(runs) for strategy, runs in strategies.items()}
        for strategy, row in rows.items():
            lines.append(
                [
                    workload,
                    strategy,
                    *(format_duration(row[key]) for key in ("seconds", "median_seconds")),
                    *(f"{row[key]:.3f}" for key in ("charged", "used")),
                    *(f"{row[key] / row['charged']:.0%}" for key in ("used", "starting", "lingering")),
                    f"{row['batch_jobs']:,.0f}",
                    "" if strategy in BASELINES else ", ".join(beaten_by(row, rows)) or "none",
                ]
            )
    return _markdown(lines)


def goal_table(results):
    """Gives pilotq's charge over the cheapest baseline's, and its time over the quickest one's. Misses are in bold."""
    lines = [
        ["Workload", "Cheapest", "Quickest", "Charge", "Time", "Charge, no `time`", "Time, no `time`"],
        ["---"] * 7,
    ]
    for workload, strategies in results.items():
        means = {name: summarise(strategies[name]) for name in BASELINES}
        cheapest, quickest = (
            min(BASELINES, key=lambda name, key=key: means[name][key]) for key in ("charged", "seconds")
        )
        charged, is_tiny = means[cheapest]["charged"], means[cheapest]["used"] < 5 / 60
        cells = [
            workload,
            f"{charged:.2f}, {cheapest}",
            f"{format_duration(round(means[quickest]['seconds']))}, {quickest}",
        ]
        for way in ("pilotq", "pilotq, no time stated"):
            cells.append(
                _ratio(strategies[way], strategies[cheapest], "charged", max(1.1, is_tiny * (1 + 2 / 60 / charged)))
            )
            cells.append(_ratio(strategies[way], strategies[quickest], "seconds", 1.1))
        lines.append(cells)
    return _markdown(lines)


def stating_table(results):
    """Gives the charge, the time and the part of the work that was cut short, by what the jobs state."""
    lines = [["Workload", *STATING.values(), "Cut twice"], ["---"] * (len(STATING) + 2)]
    for workload, strategies in results.items():
        if not STATING.keys() <= strategies.keys():
            continue
        cheapest, quickest = (min(summarise(strategies[name])[key] for name in BASELINES) for key in _COMPARED)
        rows = [summarise(strategies[way]) for way in STATING]
        cells = (f"{row['charged'] / cheapest:.2f}, {row['seconds'] / quickest:.2f}, {_cut(row)}" for row in rows)
        lines.append([workload, *cells, str(sum(run.cut_twice for way in STATING for run in strategies[way]))])
    return _markdown(lines)


def _cut(row):
    return f"{row['cut'] / row['used']:.1%}"


def forecast_table(results):
    lines = [["Workload", "Gave a range", "Held the end", "Width"], ["---"] * 4]
    for workload, strategies in results.items():
        runs = [run for way in STATING for run in strategies.get(way, ()) if run.forecasts]
        asked, ranges, right = (sum(getattr(run, key) for run in runs) for key in ("forecasts", "ranges", "right"))
        if ranges:
            width = statistics.median(run.width for run in runs if run.ranges)
            lines.append([workload, f"{ranges / asked:.0%}", f"{right / ranges:.0%}", f"{width:.1f}"])
    return _markdown(lines)


def _ratio(ours, theirs, key, most):
    """Both ran on the same seeded clusters, so the standard error is that of the pairs."""
    pairs = [(getattr(one, key), getattr(other, key)) for one, other in zip(ours, theirs, strict=True)]
    mean = statistics.fmean(other for _, other in pairs)
    ratio = statistics.fmean(one for one, _ in pairs) / mean
    spread = statistics.stdev(one - ratio * other for one, other in pairs) if pairs[1:] else math.nan
    text = f"{ratio:.2f} ± {spread / math.sqrt(len(pairs)) / mean:.2f}"
    return f"**{text}**" if ratio > most else text


def _markdown(lines):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
