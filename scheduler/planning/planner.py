"""Decides which blocks a site submits, cancels, drains and releases. It reads no clock and changes nothing."""

from collections.abc import Sequence

from ...config.site import Site
from .demand.loads import loads_of
from .demand.outlook import Outlook
from .model import BlockView, Conditions, Demand, Plan
from .reasons import Planned
from .situation import Situation
from .steps import explain, grow, make_room, shrink, trial

# Each step looks at the situation that the steps before it leave, and returns its part of the plan.
_STEPS = (
    explain.demand,
    make_room.retire_outdated,
    make_room.clear_the_way,
    make_room.trade_up,
    grow.resume,
    make_room.drain_nearly_empty,
    make_room.split_again,
    make_room.trade_down,
    trial.trade_blind,
    explain.supply,
    grow.submit,
    trial.try_out,
    make_room.trade_up,  # The new blocks may have used up max_blocks.
    explain.waiting,
    shrink.cancel_unneeded,
    shrink.end_useless,
    shrink.release_idle,
    shrink.give_back_nodes,
)


def plan_blocks(
    site: Site, demand: Sequence[Demand], blocks: Sequence[BlockView], now: float, conditions: Conditions | None = None
) -> Plan:
    """Returns the plan for one site. `demand` is the site's share of the jobs."""
    if not site.traits.submits_blocks:
        return Plan(reasons=[Planned.MANUAL()])
    conditions = conditions or Conditions()
    loads = loads_of(site, demand, conditions.spent_node_hours)
    situation = Situation(Outlook(site, loads, conditions), blocks, now)
    plan = Plan(reasons=list(explain.misfits(site, demand)))
    for step in _STEPS:
        if part := step(situation):
            plan, situation = plan.then(part), situation.after(part)
    return plan
