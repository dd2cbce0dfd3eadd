"""Estimates how long unfinished batches have left. `status`, `top` and the pages all show this."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ....config.site import Site
from ....ledger.reader import Reader
from ....model.records import BatchRecord, Group, Snapshot
from ....model.states import WORKING
from ....model.text import declared_name, format_time_left
from ....scheduler.blocks.planner_input import PlannerInput
from ....scheduler.hold_ups import hold_up
from ....scheduler.planning.demand.costs import cost
from ....scheduler.planning.demand.limits import by_stage, whole_demand
from ....scheduler.planning.time_left import Estimator, TimeLeft, Unknown


class Finish(NamedTuple):
    time_left: TimeLeft | None = None  # This is None if nobody can tell.
    held_up_by: str | None = None

    @property
    def span(self) -> str | None:
        """Returns the range in words, such as `5m to 12m`."""
        if not self.time_left:
            return None
        return f"{format_time_left(self.time_left.least)} to {format_time_left(self.time_left.most)}"


def upstream(groups: Iterable[Group], batches: Collection[str]) -> list[Group]:
    """Returns the stages of other batches that these wait for, also through further ones. The nearest come first."""
    stages = by_stage(groups)
    found = [group for group in stages if group.batch in batches]
    by_id: dict[str, list[Group]] = {}
    for group in (group for group in stages if group.batch not in batches):
        by_id.setdefault(group.stage.id, []).append(group)
    for group in found:
        for parent in group.stage.after:
            found += by_id.pop(parent, ())
    return [group for group in found if group.batch not in batches]


class Finishes:
    """Holds one reading of the ledger."""

    def __init__(self, reader: Reader, sites: Mapping[str, Site], snapshot: Snapshot | None = None) -> None:
        self._given = PlannerInput.take(reader, sites, snapshot)

    def of(self, batches: Sequence[BatchRecord]) -> Finish:
        """Returns the time until all these batches have ended."""
        given, names = self._given, {batch.name for batch in batches}
        holds = [hold for batch in batches if (hold := hold_up(given, batch))]
        if open_ended := next((hold for hold in holds if hold.is_open_ended), None):
            return Finish(None, open_ended.words)
        own = by_stage(group for group in given.snapshot.groups if group.batch in names)
        if not own or any("admitting" in batch.fields for batch in batches):
            return Finish(None, "its jobs are being stored")
        earlier = upstream(given.snapshot.groups, names)
        if paused := next((group.batch for group in earlier if group.paused), None):
            return Finish(None, f"its jobs run after the batch {paused}, which is paused")
        if cause := self._short_budget(own):
            return Finish(None, cause)
        if cause := self._short_budget(earlier):
            return Finish(None, f"in a batch that it runs after, {cause}")
        found = self._estimator.time_left({group.stage.id for group in own})
        if isinstance(found, Unknown):
            return Finish(None, found.words)
        if cause := self._short_node_hours(found):
            return Finish(None, cause)
        return Finish(found, holds[0].words if holds else None)

    @functools.cached_property
    def _estimator(self) -> Estimator:
        given = self._given
        working = [given.sized(name) for name in given.sites if not (given.breaker(name).is_open or given.barred(name))]
        demand = whole_demand(given.snapshot.groups, next((site.pools for site in working), {}))
        conditions = {site.name: given.conditions(site.name) for site in working}
        return Estimator(working, demand, conditions, {site.name: self._running_nodes(site.name) for site in working})

    def _running_nodes(self, name: str) -> float:
        blocks = (block for block in self._given.blocks[name] if block.state in WORKING)
        return sum(block.held("cores") for block in blocks) / self._given.sites[name].cores_per_node

    def _short_budget(self, own: Sequence[Group]) -> str | None:
        for batch, budget in {(group.batch, budget) for group in own for budget in group.budgets}:
            groups, sites = [group for group in own if group.batch == batch], self._given.sites.values()
            needed = sum((one.waiting + one.ready + one.placed) * cost(one, budget, sites) for one in groups)
            if needed > budget.seconds_left and any(one.waiting or one.ready for one in groups):
                return f"--max-{budget.kind}-hours may not cover the jobs that are left"
        return None

    def _short_node_hours(self, found: TimeLeft) -> str | None:
        given = self._given
        for name, site in given.sites.items():
            if site.max_node_hours is not None and (nodes := self._running_nodes(name)):
                starts = (block.seconds("started") or given.snapshot.now for block in given.blocks[name])
                hours = nodes * (given.snapshot.now - min(starts) + found.likely) / 3600
                if given.conditions(name).spent_node_hours + hours > site.max_node_hours:
                    return f"at {declared_name(name)}, max_node_hours may not cover the jobs that are left"
        return None
