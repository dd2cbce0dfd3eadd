"""Results as a Markdown table."""

import statistics
from dataclasses import asdict

from pilotq.model.text import format_duration

from .run import BASELINES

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
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
