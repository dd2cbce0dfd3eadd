"""Says in a line what holds a batch up, for its forecast and its `--on-stall`. It does no I/O."""

from collections.abc import Iterator
from typing import NamedTuple

from ..config.jobs.fit import eligible
from ..model.records import BatchRecord, Group
from ..model.states import NOT_STARTED
from ..model.text import counted, declared_name
from .blocks.planner_input import PlannerInput
from .planning.caps import headroom
from .planning.demand.limits import SharedLimits, by_stage, demand_of
from .planning.demand.loads import loads_of


class HoldUp(NamedTuple):
    words: str
    is_open_ended: bool  # Nobody can tell when it will be over.


def hold_up(given: PlannerInput, batch: BatchRecord) -> HoldUp | None:
    """Returns the worst of the causes. Jobs that only wait for their turn on running nodes are not held up."""
    return max(_hold_ups(given, batch), key=lambda one: one.is_open_ended, default=None)


def _hold_ups(given: PlannerInput, batch: BatchRecord) -> Iterator[HoldUp]:
    if batch.paused:
        yield HoldUp(f"the batch is paused, because {batch.paused}", True)
    if held := int(batch.number("held")):
        yield HoldUp(f"`pilotq resume` has yet to release {counted(held, 'held job')}", True)
    if batch.number("awaits"):
        yield HoldUp("jobs wait for their time to begin, or for another job to start", True)
    groups, sites = given.snapshot.groups, given.sites.values()
    pending = [group for group in groups if group.batch == batch.name and group.pending]
    limits = SharedLimits(groups, {}, sites) if any(group.budgets for group in pending) else None
    for group in pending:
        if budget := limits and limits.short_budget(group):
            yield HoldUp(f"the running jobs may use what is left of --max-{budget.kind}-hours", True)
        at_sites = [_at_site(given, name, group) for name in eligible(group.shape, sites)]
        if not at_sites:
            yield HoldUp("no site can run some of its jobs", True)
        elif all(at_sites):
            yield min(filter(None, at_sites), key=lambda one: one.is_open_ended)


def _at_site(given: PlannerInput, name: str, group: Group) -> HoldUp | None:
    site, record, blocks = given.sized(name), given.records[name], given.blocks[name]
    where, has_agents = f"at {declared_name(name)}", bool(given.snapshot.sites[name].agents)
    if record.error:
        return HoldUp(f"{where}, {record.error.splitlines()[0]}", not has_agents)
    if queued := [block for block in blocks if block.state in NOT_STARTED and site.traits.has_queue]:
        said = next((f" ({block.lrm_reason})" for block in queued if block.lrm_reason), "")
        waiting = counted(len(queued), "block")
        return HoldUp(f"{where}, the batch system has yet to start {waiting}{said}", not has_agents)
    if site.max_node_hours is not None:
        spent = given.conditions(name).spent_node_hours
        room = headroom(site, (), spent)
        loads = loads_of(site, [demand_of(part, part.pending) for part in by_stage([group])], spent)
        if not all(room.affords(site, load.shape.nodes, load.time) for load in loads):
            return HoldUp(f"{where}, max_node_hours is {site.max_node_hours:g}, and too little of it is left", True)
    if not (has_agents or site.traits.one_machine):
        return HoldUp(f"{where}, no agent is running", True)
    return None
