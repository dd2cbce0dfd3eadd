"""Decide which blocks a site submits, cancels, drains and releases. Reads no clock and changes nothing."""

from collections.abc import Sequence
from dataclasses import replace

from ...config.site import Site
from ...model.text import counted, format_duration
from . import make_room, shrink
from .caps import Headroom, headroom
from .demand.loads import sum_loads
from .demand.needs import READY_SOON, Need, NeedCalculator
from .explain import explain_caps, explain_demand, explain_misfits, explain_supply, missing_nodes
from .grow import Shortfall, new_blocks
from .model import Allowance, BlockView, Demand, Plan
from .supply import Supply, supply_of


def plan_blocks(
    site: Site,
    demand: Sequence[Demand],
    blocks: Sequence[BlockView],
    now: float,
    *,
    spent_node_hours: float = 0.0,
    allowance: Allowance = "all",
) -> Plan:
    """`demand` is this site's share. `spent_node_hours` is that of ended blocks, and `allowance` the breaker's."""
    if site.lrm == "manual":
        return Plan(reasons=["its agents are started by the user's own batch script"])
    builder = _PlanBuilder(site, demand, blocks, now, spent_node_hours)
    builder.retire_outdated()
    room_is_held = allowance == "all" and builder.make_room()
    builder.resume()
    if allowance == "all":
        builder.split_again()
        builder.trade_down()
    builder.grow(allowance, room_is_held=room_is_held)
    if allowance == "all" and builder.plan.submit:
        builder.trade_up()  # the new blocks may have used up max_blocks
    return builder.shrink()


class _PlanBuilder:
    """A plan in the making, with the blocks as they will be once it is carried out."""

    def __init__(
        self, site: Site, demand: Sequence[Demand], blocks: Sequence[BlockView], now: float, spent: float
    ) -> None:
        self.site, self.now, self.spent = site, now, spent
        self.loads = sum_loads(site, demand)
        self.blocks = {block.id: block for block in blocks}
        self.given = set(self.blocks)
        self.leaving: set[str] = set()  # not to be resumed
        self.oversized: set[str] = set()  # but not yet for long enough to act
        self.plan = Plan(reasons=[*explain_misfits(site, demand), *explain_demand(site, self.loads)])
        self._needs: list[Need] | None = None

    def retire_outdated(self) -> None:
        self._end({block.id: "the site's settings have changed" for block in self.blocks.values() if block.outdated})

    def make_room(self) -> bool:
        """Returns whether the room that comes free is held for a job that fits no block."""
        blocks, room = list(self.blocks.values()), self._room()
        candidates = self._supplies("queued", "running", "draining")
        if load := make_room.blocked_load(self.site, self.loads, candidates, room):
            reasons = make_room.in_the_way(self.site, load, blocks)
            self.plan.reasons.extend(f"{why}, so other blocks make room" for why in set(reasons.values()))
            self._end(reasons)
            return True
        self.trade_up()
        return False

    def trade_up(self) -> None:
        if not (room := self._room()).blocks:
            blocks = list(self.blocks.values())
            reasons = make_room.too_small(self.site, missing_nodes(self._shortfall()), blocks, room)
            self._end({block: why for block, why in reasons.items() if block in self.given})

    def resume(self) -> None:
        shortfall = self._shortfall()
        for supply in sorted(self._supplies("draining"), key=lambda supply: (-supply.time_left, supply.block.id)):
            helps = any(need.met_by(supply) and supply.nodes >= need.narrowest for need, _ in shortfall)
            if helps and any(load.pending and supply.fits(load) for load in self.loads):
                self.plan.resume[supply.block.id] = f"jobs could use {counted(missing_nodes(shortfall), 'node')} more"
                self._change(replace(supply.block, state="running"))
                shortfall = self._shortfall()

    def split_again(self) -> None:
        room = self._room()
        if room.nodes and self._shortfall():
            return  # new blocks come anyway, perhaps the pieces of the last split
        reasons = make_room.overtaken(self.site, self.loads, list(self.blocks.values()), room, self.now)
        unneeded = shrink.surplus(self._asked_for(), self._supplies()) if reasons else set()
        self._end({block: why for block, why in reasons.items() if block not in unneeded})

    def trade_down(self) -> None:
        if any(block.state == "ending" for block in self.blocks.values()):
            return
        for supply, nodes in make_room.too_large(self.site, self._kept_for(), self._supplies()):
            if shrink.surplus_for(supply, self.now) < shrink.patience(self.site):
                self.oversized.add(supply.block.id)
            else:
                self._end({supply.block.id: f"the jobs that are left can use only {nodes} of its {supply.nodes} nodes"})
                return

    def grow(self, allowance: Allowance, *, room_is_held: bool) -> None:
        shortfall = self._shortfall()
        self.plan.reasons.extend(explain_supply(self.loads, self._supplies(), shortfall))
        if room_is_held or not shortfall:
            return
        if allowance != "all":
            queued = any(block.state == "queued" for block in self.blocks.values())
            step = "none is asked for until the next try" if allowance == "none" else "one small block tries first"
            self.plan.reasons.append(f"blocks have failed to start, so {step}")
            if allowance == "none" or queued:
                return
        resplit = make_room.may_follow_split(self.site, list(self.blocks.values()), self.now)
        # A second round happens where max_node_hours has something left for shorter jobs only.
        while added := new_blocks(
            self.site, self.loads, shortfall, self._supplies(), self._room(), probe=allowance == "probe"
        ):
            self.plan.reasons.extend(f"asking for {added[0].reason}".split("; "))
            for new in added:
                self.plan.submit.append(replace(new, resplit=resplit))
                name = f"new {len(self.plan.submit)}"
                self.blocks[name] = BlockView(name, new.nodes, new.walltime, "queued", self.now)
            if allowance == "probe":
                return
            shortfall = self._shortfall()
        self.plan.reasons.extend(explain_caps(self.site, shortfall, self._room()))

    def shrink(self) -> Plan:
        site, loads, supplies = self.site, self.loads, self._supplies()
        awaited = shrink.ready_soon(loads)
        if waiting := sum(load.waiting for load in loads):
            keep = f", but keep blocks as they should be ready within {format_duration(READY_SOON)}" if awaited else ""
            self.plan.reasons.append(f"jobs that wait on others ({waiting:,}) ask for no nodes{keep}")
        surplus = shrink.surplus(self._kept_for(), supplies)
        room, shortfall = self._room(), self._shortfall()
        capped = any(not room.blocks or room.nodes < need.narrowest for need, _ in shortfall)
        reasons = {}
        for supply in supplies:
            block, why = supply.block, None
            if block.id not in self.given or block.id in self.plan.resume:
                surplus.discard(block.id)
            elif capped and not any(load.pending and supply.fits(load) for load in loads):
                cap = f"max_nodes ({site.max_nodes})" if room.blocks else f"max_blocks ({site.max_blocks})"
                why = f"no job that waits fits it, and it counts against {cap}"
            elif supply.idle:
                why = shrink.why_idle_goes(
                    site, supply, loads, self.now, is_surplus=block.id in surplus, awaited=awaited
                )
            elif block.id in surplus:
                why = shrink.why_surplus_goes(site, supply, loads, self.now)
            if why:
                reasons[block.id] = why
        self._end(reasons)
        return replace(self.plan, surplus=frozenset((surplus | self.oversized) - self.leaving))

    def _end(self, reasons: dict[str, str]) -> None:
        """Each block goes in the way that costs no job."""
        for name, why in reasons.items():
            block = self.blocks[name]
            self.leaving.add(name)
            if self.plan.resume.pop(name, None):
                self._change(replace(block, state="draining"))
            elif block.state == "queued":
                self.plan.cancel[name] = why
                self._change(replace(block, state="ending"))
            elif block.state == "running" and block.idle_since is not None:
                self.plan.release[name] = why
                self._change(replace(block, state="ending"))
            elif block.state == "running":
                self.plan.drain[name] = why
                self._change(replace(block, state="draining"))

    def _change(self, block: BlockView) -> None:
        self.blocks[block.id] = block
        self._needs = None

    def _supplies(self, *states: str) -> list[Supply]:
        return [
            supply_of(self.site, block, self.now)
            for block in self.blocks.values()
            if block.state in (states or ("queued", "running")) and block.id not in self.leaving
        ]

    def _need_calculator(self) -> NeedCalculator:
        return NeedCalculator(self.site, self.loads, self._supplies(), list(self.blocks.values()), self.now)

    def _asked_for(self) -> list[Need]:
        if self._needs is None:
            self._needs = self._need_calculator().to_ask_for()
        return self._needs

    def _kept_for(self) -> list[Need]:
        return [*self._asked_for(), *self._need_calculator().to_keep(with_waiting=shrink.ready_soon(self.loads))]

    def _shortfall(self) -> Shortfall:
        supplies = self._supplies()
        return [(need, missing) for need in self._asked_for() if (missing := need.missing(supplies)) > 0]

    def _room(self) -> Headroom:
        return headroom(self.site, list(self.blocks.values()), self.spent)
