"""Applies the limits that hold over all sites: a batch's `max_running` and budget, and the pools. It does no I/O."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ....config.site import Site
from ....model.budget import Budget, format_hours
from ....model.reasons import Reason, Why
from ....model.records import Group
from ..model import Demand
from .costs import cost


class SharedLimits:
    """Tracks what is left of the limits. At first, only the running jobs count against them."""

    def __init__(self, groups: Iterable[Group], pools: Mapping[str, float], sites: Collection[Site] = ()) -> None:
        self._pools, self._sites = dict(pools), sites
        self._booked: dict[tuple[str, str], float] = defaultdict(float)  # The keys are a batch and a kind of budget.
        self._jobs = Counter[str]()
        for group in groups:
            self.take(group, sum(group.running.values()))

    def room(self, group: Group) -> float:
        """Returns how many more of the group's jobs the limits allow."""
        return max(self._left(group), 0)

    def excess(self, group: Group) -> int:
        return int(max(-self._left(group), 0))

    def _left(self, group: Group) -> float:
        counts = [math.floor(self._pools.get(name, 0) / amount + 1e-9) for name, amount in group.shape.pools]
        counts += [group.max_running - self._jobs[group.batch]] if group.max_running else []
        counts += [jobs for _, jobs in self._affordable(group)]
        return min(counts, default=math.inf)

    def _affordable(self, group: Group) -> Iterator[tuple[Budget, int]]:
        for budget in group.budgets:
            if each := cost(group, budget, self._sites):
                yield budget, math.floor((budget.seconds_left - self._booked[group.batch, budget.kind]) / each + 1e-9)

    def short_budget(self, group: Group) -> Budget | None:
        return next((budget for budget, jobs in self._affordable(group) if jobs < 1), None)

    def short_pool(self, group: Group) -> str | None:
        return next((name for name, amount in group.shape.pools if amount > self._pools.get(name, 0) + 1e-9), None)

    def take(self, group: Group, jobs: int) -> None:
        self._jobs[group.batch] += jobs
        for budget in group.budgets:
            self._booked[group.batch, budget.kind] += jobs * cost(group, budget, self._sites)
        for name, amount in group.shape.pools:
            self._pools[name] = self._pools.get(name, 0) - amount * jobs

    def grant(self, group: Group, jobs: int) -> int:
        """Takes room for as many of these jobs as the limits allow, and returns their number."""
        self.take(group, granted := int(min(jobs, self.room(group))))
        return granted

    def reserve(self, group: Group) -> None:
        """Keeps what is left of a pool for a job that needs more, or smaller jobs would take it for ever."""
        if name := self.short_pool(group):
            self._pools[name] = min(self._pools.get(name, 0), 0)


def is_limited(group: Group) -> bool:
    return bool(group.max_running or group.shape.pools or group.budgets)


def over_budget(groups: Iterable[Group], sites: Collection[Site]) -> Iterator[tuple[str, Budget, Reason]]:
    """Yields the batches that run nothing, and whose budget covers none of their ready jobs."""
    by_batch: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        if group.budgets and not group.paused and (group.ready or group.placed):
            by_batch[group.batch].append(group)
    limits = SharedLimits((), {}, sites)
    for batch, own in by_batch.items():
        short = [limits.short_budget(group) for group in own]
        if (budget := short[0]) and all(short) and not any(group.placed for group in own):
            used, needed = budget.used_seconds / 3600, cost(own[0], budget, sites) / 3600
            figures = {"limit": f"{budget.hours:.10g}", "used": format_hours(used), "needed": format_hours(needed)}
            yield batch, budget, Why.OVER_BUDGET(kind=budget.kind, **figures)


def by_stage(groups: Iterable[Group]) -> list[Group]:
    return [part for group in groups for part in group.by_stage or [group]]


def allowed_demand(groups: Sequence[Group], pools: Mapping[str, float], sites: Collection[Site] = ()) -> list[Demand]:
    """Returns the pending and waiting jobs. Those that a limit holds back ask for no nodes."""
    left, whole, demand = SharedLimits(groups, pools, sites), SharedLimits((), pools, sites), []
    # Queued jobs come first, because they hold their part of a limit until they have run.
    unpaused = (group for group in by_stage(groups) if not group.paused)
    for group in sorted(unpaused, key=lambda group: (not group.queued, -group.shape.priority)):
        pending, waiting = group.pending, group.waiting
        if is_limited(group):
            pending = left.grant(group, pending)
            waiting = int(min(waiting, max(whole.room(group) - pending, 0)))
        demand.append(replace(demand_of(group), pending=pending, waiting=waiting, held=group.pending - pending))
    return demand


def demand_of(group: Group, running: int = 0) -> Demand:
    """Returns what is known of the group's jobs, with none counted but the running ones."""
    return Demand(group.shape, 0, running, group.runs, stage=group.stage)


def whole_demand(groups: Sequence[Group], pools: Mapping[str, float]) -> list[Demand]:
    """Returns all the unfinished jobs at all sites, with how many of each group the limits let run at once."""
    limits = SharedLimits((), pools)
    return [
        replace(
            demand_of(group, sum(group.running.values())),
            pending=group.pending,
            waiting=group.waiting,
            most=limits.room(replace(group, budgets=())),
        )
        for group in by_stage(groups)
        if not group.paused
    ]
