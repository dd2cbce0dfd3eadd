"""Works out how much time a job should find left in a block, so that the block's end is unlikely to cut it short."""

import math
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from ...model.shape import Shape
from ...model.stage import Runs
from ..site import Site
from .fit import time_needed

FRESH = 0.75  # A block counts as new while it has this part of its time left.
_MISSTATED = 3.2  # A job may run three times as long as it states, and takes a moment to start and to end.
_MARGIN = 1.2  # However many runs have ended, the next may be this much longer than the longest of them.
_OVER_THE_MEAN = 1.5


def likely_mean(runs: Runs) -> float:
    """Returns the mean run time to expect, which is infinite until a job of the batch has ended.

    Short runs end first, so the mean of those alone would be too low. The time of the running jobs is added to theirs.
    """
    sample = runs.ended + runs.earlier
    if runs.mean is None or not sample:
        return math.inf
    return runs.mean + runs.running * runs.mean_age / sample


def safe_time(stated: float, runs: Runs) -> float:
    """Returns a time that a job is very unlikely to outlast. It is infinite if nothing shows how long the job runs.

    Runs in other batches never lower it, because a small trial often comes before the real work.
    """
    outlasted = max(runs.longest, runs.longest_cut, runs.mean_age)
    by_statement = stated * _MISSTATED if outlasted < stated * _MISSTATED else math.inf
    if not (sample := runs.ended + runs.earlier):
        return by_statement
    # A few runs show little of the spread.
    by_runs = max(outlasted * (_MARGIN + 2 / sample), likely_mean(runs) * _OVER_THE_MEAN)
    return min(by_statement, by_runs)


def longest_time(site: Site, spent_node_hours: float) -> float:
    """Returns the most time that pilotq can get for a job at the site. It is zero if pilotq has no say in that."""
    longest = site.longest_job if site.traits.submits_blocks else math.inf
    if site.traits.submits_blocks and site.max_node_hours is not None:
        affordable = max(site.max_node_hours - spent_node_hours, 0) * 3600 / site.max_nodes
        longest = min(longest, site.offered_time(affordable))
    return 0.0 if longest == math.inf else longest


def time_to_ask(shape: Shape, runs: Runs, site: Site, longest: float) -> float:
    """Returns the time that a new block should offer to the job. `longest` is from `longest_time`."""
    needed = time_needed(shape, site)
    return needed if shape.checkpoint else max(needed, min(_safe(shape, runs, site), longest))


def time_to_start(shape: Shape, runs: Runs, site: Site, longest: float) -> float:
    """Returns the time that a block must have left to start the job."""
    needed, safe = time_needed(shape, site), _safe(shape, runs, site)
    if shape.checkpoint or not longest:
        return needed
    if not shape.once and site.max_node_hours is None:
        # Blocks would take jobs for only a small part of their time, so here the runs may overrule the stated time.
        needed = min(needed, max(safe, longest / 2))
    # A block that is nearly as long as any will do, unless such jobs have already run for longer than that.
    enough = max(longest * FRESH, runs.longest if runs.ended else 0.0, runs.longest_cut)
    return max(needed, min(safe, enough, longest))


def _safe(shape: Shape, runs: Runs, site: Site) -> float:
    return safe_time(shape.time or site.job_time or 0.0, runs)


class Turn(NamedTuple):
    """Pending jobs, and the time that they need left in a block."""

    batch: str
    shape: Shape
    height: int
    time: float


def kept_back(turns: Collection[Turn]) -> set[Turn]:
    """Returns the jobs that stay out of their work queue while jobs that go before them, and need less time, wait.

    An agent takes from a queue only if it has time for any job in it, so they would shut those out of short blocks.
    """
    alike = defaultdict(list)
    for turn in turns:
        alike[turn.batch, turn.shape].append(turn)
    return {
        turn
        for turn in turns
        if any(other.height > turn.height and other.time < turn.time for other in alike[turn.batch, turn.shape])
    }
