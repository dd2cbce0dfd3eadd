"""Decides which blocks a site submits, cancels, drains and releases. It reads no clock and changes nothing."""

from collections.abc import Sequence
from dataclasses import replace

from ...config.site import Site
from ...model.reasons import Reason
from ...model.states import BlockState
from . import make_room, shrink
from .caps import Headroom, headroom
from .demand.loads import sum_loads
from .demand.needs import READY_SOON, Need, NeedCalculator
from .explain import explain_caps, explain_demand, explain_misfits, explain_supply, missing_nodes
from .grow import Shortfall, new_blocks
from .model import Allowance, BlockView, Demand, Plan
from .reasons import Planned
from .supply import Supply, supply_of


def plan_blocks(
    site: Site,
    demand: Sequence[Demand],
    blocks: Sequence[BlockView],
    now: float,
    *,
    spent_node_hours: float = 0.0,
    allowance: Allowance = Allowance.ALL,
) -> Plan:
    """Returns the plan for one site.

    `demand` is the site's share, `spent_node_hours` covers its ended blocks, and `allowance` comes from its breaker.
    """
    if not site.traits.submits_blocks:
        return Plan(reasons=[Planned.MANUAL()])
    builder = _PlanBuilder(site, demand, blocks, now, spent_node_hours)
    builder.retire_outdated()
    room_is_held = allowance == Allowance.ALL and builder.make_room()
    builder.resume()
    if allowance == Allowance.ALL:
        builder.split_again()
        builder.trade_down()
    builder.grow(allowance, room_is_held=room_is_held)
    if allowance == Allowance.ALL and builder.plan.submit:
        builder.trade_up()  # The new blocks may have used up max_blocks.
    return builder.shrink()


class _PlanBuilder:
    """Builds a plan, and tracks the blocks as they will be once it is carried out."""

    def __init__(
        self, site: Site, demand: Sequence[Demand], blocks: Sequence[BlockView], now: float, spent: float
    ) -> None:
        self.site, self.now, self.spent = site, now, spent
        self.loads = sum_loads(site, demand)
        self.blocks = {block.id: block for block in blocks}
        self.given = set(self.blocks)
        self.leaving: set[str] = set()  # These blocks must not be resumed.
        self.oversized: set[str] = set()  # These blocks are too large, but it is too early to replace them.
        self.plan = Plan(reasons=[*explain_misfits(site, demand), *explain_demand(site, self.loads)])
        self._needs: list[Need] | None = None

    def retire_outdated(self) -> None:
        self._end({block.id: Planned.OUTDATED() for block in self.blocks.values() if block.outdated})

    def make_room(self) -> bool:
        """Ends blocks that are in the way. Returns whether the freed room is reserved for a job that fits no block."""
        blocks, room = list(self.blocks.values()), self._room()
        candidates = self._supplies(BlockState.QUEUED, BlockState.RUNNING, BlockState.DRAINING)
        if load := make_room.blocked_load(self.site, self.loads, candidates, room):
            reasons = make_room.in_the_way(self.site, load, blocks)
            self.plan.reasons.extend(Planned.MAKING_ROOM(cause=why) for why in list(reasons.values())[:1])
            self._end(reasons)
            return True
        self.trade_up()
        return False

    def trade_up(self) -> None:
        if not (room := self._room()).blocks:
            blocks = list(self.blocks.values())
            work = sum(load.work for load in self.loads)
            reasons = make_room.too_small(self.site, missing_nodes(self._shortfall()), work, blocks, room)
            self._end({block: why for block, why in reasons.items() if block in self.given})

    def resume(self) -> None:
        shortfall = self._shortfall()
        for supply in sorted(
            self._supplies(BlockState.DRAINING), key=lambda supply: (-supply.time_left, supply.block.id)
        ):
            helps = any(need.met_by(supply) and supply.nodes >= need.narrowest for need, _ in shortfall)
            if helps and any(load.pending and supply.fits(load) for load in self.loads):
                self.plan.resume[supply.block.id] = Planned.SHORT(nodes=missing_nodes(shortfall))
                self._change(replace(supply.block, state=BlockState.RUNNING))
                shortfall = self._shortfall()

    def split_again(self) -> None:
        room = self._room()
        if room.nodes and self._shortfall():
            return  # New blocks will be submitted anyway, and may be the pieces of the last split.
        reasons = make_room.overtaken(self.site, self.loads, list(self.blocks.values()), room, self.now)
        unneeded = shrink.surplus(self._asked_for(), self._supplies()) if reasons else set()
        self._end({block: why for block, why in reasons.items() if block not in unneeded})

    def trade_down(self) -> None:
        if any(block.state == BlockState.ENDING for block in self.blocks.values()):
            return
        for supply, nodes in make_room.too_large(self.site, self._kept_for(), self._supplies()):
            if shrink.surplus_for(supply, self.now) < shrink.patience(self.site):
                self.oversized.add(supply.block.id)
            else:
                self._end({supply.block.id: Planned.TOO_LARGE(needed=nodes, nodes=supply.nodes)})
                return

    def grow(self, allowance: Allowance, *, room_is_held: bool) -> None:
        shortfall = self._shortfall()
        self.plan.reasons.extend(explain_supply(self.loads, self._supplies(), shortfall))
        if room_is_held or not shortfall:
            return
        if allowance != Allowance.ALL:
            queued = any(block.state == BlockState.QUEUED for block in self.blocks.values())
            self.plan.reasons.append(Planned.BACKING_OFF() if allowance == Allowance.NONE else Planned.PROBING())
            if allowance == Allowance.NONE or queued:
                return
        resplit = make_room.may_follow_split(self.site, list(self.blocks.values()), self.now)
        # The loop repeats if max_node_hours still leaves enough for shorter jobs.
        while added := new_blocks(
            self.site, self.loads, shortfall, self._supplies(), self._room(), probe=allowance == Allowance.PROBE
        ):
            why = added[0].reason.fields
            self.plan.reasons.extend([Planned.ASKING(size=why["size"]), why["length"]])
            for new in added:
                self.plan.submit.append(replace(new, resplit=resplit))
                name = f"new {len(self.plan.submit)}"
                self.blocks[name] = BlockView(name, new.nodes, new.walltime, BlockState.QUEUED, self.now)
            if allowance == Allowance.PROBE:
                return
            shortfall = self._shortfall()
        self.plan.reasons.extend(explain_caps(self.site, shortfall, self._room()))

    def shrink(self) -> Plan:
        site, loads, supplies = self.site, self.loads, self._supplies()
        awaited = shrink.ready_soon(loads)
        if waiting := sum(load.waiting for load in loads):
            reason = Planned.WAITING(jobs=waiting)
            self.plan.reasons.append(Planned.WAITING_SOON(waiting=reason, seconds=READY_SOON) if awaited else reason)
        surplus = shrink.surplus(self._kept_for(), supplies)
        room, shortfall = self._room(), self._shortfall()
        capped = any(not room.blocks or room.nodes < need.narrowest for need, _ in shortfall)
        reasons = {}
        for supply in supplies:
            block, why = supply.block, None
            if block.id not in self.given or block.id in self.plan.resume:
                surplus.discard(block.id)
            elif capped and not any(load.pending and supply.fits(load) for load in loads):
                setting = "max_nodes" if room.blocks else "max_blocks"
                why = Planned.USELESS(setting=setting, limit=getattr(site, setting))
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

    def _end(self, reasons: dict[str, Reason]) -> None:
        """Cancels, releases or drains each block, so that no running job is interrupted."""
        for name, why in reasons.items():
            block = self.blocks[name]
            self.leaving.add(name)
            if self.plan.resume.pop(name, None):
                self._change(replace(block, state=BlockState.DRAINING))
            elif block.state == BlockState.QUEUED:
                self.plan.cancel[name] = why
                self._change(replace(block, state=BlockState.ENDING))
            elif block.state == BlockState.RUNNING and block.idle_since is not None:
                self.plan.release[name] = why
                self._change(replace(block, state=BlockState.ENDING))
            elif block.state == BlockState.RUNNING:
                self.plan.drain[name] = why
                self._change(replace(block, state=BlockState.DRAINING))

    def _change(self, block: BlockView) -> None:
        self.blocks[block.id] = block
        self._needs = None

    def _supplies(self, *states: BlockState) -> list[Supply]:
        return [
            supply_of(self.site, block, self.now)
            for block in self.blocks.values()
            if block.state in (states or (BlockState.QUEUED, BlockState.RUNNING)) and block.id not in self.leaving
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
