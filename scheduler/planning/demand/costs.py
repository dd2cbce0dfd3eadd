"""Works out how much of its batch's budget a job is counted as, from when it is queued until it has ended."""

import math
from collections.abc import Collection

from ....config.jobs.fit import eligible
from ....config.jobs.safe_time import likely_mean
from ....config.site import Site
from ....model.budget import Budget
from ....model.records import Group

_WITHOUT_A_LIMIT = 86400.0  # A job of unknown length counts as so long, where no block's end would stop it.
_STILL_TO_COME = 1.2  # Jobs that outlast their estimate count as this much longer than they have run.


def cost(group: Group, budget: Budget, sites: Collection[Site]) -> float:
    """Returns the core-seconds or GPU-seconds of one of the group's jobs."""
    names = eligible(group.shape, sites)
    own = [site for site in sites if site.name in names]
    amount = _amount(group, budget.kind, own)
    parts = [part for part in group.by_stage if part.pending or part.running] or [*group.by_stage] or [group]
    seconds = max(_seconds(part, own) for part in parts)
    if not amount or seconds < math.inf:
        return amount and amount * seconds
    # One such job may start with whatever is left, or no small budget could ever learn how long its jobs run.
    longest = max((site.longest_job if site.max_block_time else _WITHOUT_A_LIMIT for site in own), default=0.0)
    age = max(part.runs.mean_age for part in parts)
    return max(min(amount * longest, budget.seconds_left), amount * age * _STILL_TO_COME, 1e-3)


def _amount(group: Group, kind: str, sites: Collection[Site]) -> float:
    shape = group.shape
    if kind == "gpu":
        return shape.resources.gpus * shape.nodes
    nodes = (site.node for site in sites if site.traits.submits_blocks)
    return max((shape.takes(node).cores for node in nodes), default=shape.cores) * shape.nodes


def _seconds(part: Group, sites: Collection[Site]) -> float:
    """Returns infinity if nothing shows how long the jobs run."""
    runs = part.runs
    stated = part.shape.time or max((site.job_time or 0.0 for site in sites), default=0.0)
    measured = runs.longest if runs.ended or runs.earlier else 0.0
    overrun = runs.mean_age * _STILL_TO_COME if runs.mean_age > stated else 0.0
    return max(stated or likely_mean(runs), measured, overrun, 1e-3)
