"""All that a step of the planner looks at. A step's plan gives a new situation, which the next step gets."""

import functools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from ...config.site import NEW_AGENT_SECONDS, Site
from ...model.reasons import Reason
from ...model.states import BlockState
from .caps import Headroom, headroom
from .demand.loads import Jobs, Load
from .demand.outlook import Outlook, Phase
from .model import Allowance, Basis, BlockView, Plan
from .placement import Occupants, Placement, occupants, place
from .sizing.parts import may_use_part
from .supply import Supply, size_of, supply_of

_LEAST_STEP = 0.25  # Jobs that run in several waves get more cores only in steps of this part of what they want.


@dataclass(frozen=True)
class Situation:
    outlook: Outlook
    blocks: Sequence[BlockView]
    now: float
    leaving: frozenset[str] = frozenset()  # This plan ends these blocks, so they must not be resumed.
    added: frozenset[str] = frozenset()  # This plan submits these blocks.

    @property
    def site(self) -> Site:
        return self.outlook.site

    @property
    def loads(self) -> Sequence[Load]:
        return self.outlook.loads

    @property
    def allowance(self) -> Allowance:
        return self.outlook.conditions.allowance

    @functools.cached_property
    def room(self) -> Headroom:
        return headroom(self.site, self.blocks, self.outlook.conditions.spent_node_hours)

    @functools.cached_property
    def _all_supplies(self) -> list[Supply]:
        return [supply_of(self.site, block, self.now) for block in self.blocks]

    def in_states(self, *states: BlockState) -> list[Supply]:
        return [one for one in self._all_supplies if one.block.state in states and one.block.id not in self.leaving]

    @functools.cached_property
    def supplies(self) -> list[Supply]:
        """Returns the blocks that take jobs, or will."""
        return [one for one in self.in_states(BlockState.QUEUED, BlockState.RUNNING) if not self.is_trying(one.block)]

    def is_trying(self, block: BlockView) -> bool:
        """Says whether it is a trial block that has yet to take its jobs. No job counts on such a block."""
        since = block.joined_at or block.started
        return block.basis is Basis.TRIAL and (since is None or self.now - since < NEW_AGENT_SECONDS)

    @functools.cached_property
    def running(self) -> Occupants:
        return occupants([one for one in self._all_supplies if one.block.started is not None], self.loads)

    @functools.cached_property
    def shortfall(self) -> Jobs:
        """Returns the jobs that should have a core, now or when a new block could start, and would find none."""
        targets, missing = self.outlook.targets, Counter[Load]()
        for load, jobs in self.placed(targets, notice=self.notice).unplaced:
            if self.added or targets[load] == load.active or jobs >= min(targets[load], load.slots) * _LEAST_STEP:
                missing[load] = jobs
        # However little their work is, all jobs need a block that they fit.
        if not missing and sum(load.running for load in self.loads) < (self.site.max_jobs or math.inf):
            missing.update(load for load in self.loads if load.pending and not self.first_fit(load))
        for phase in self.outlook.sure_phases(self.outlook.wait) if self.site.traits.has_queue else ():
            missing |= Counter(dict(self.placed_in(phase).unplaced))
        return [(load, missing[load]) for load in self.loads if missing[load]]

    def first_fit(self, load: Load) -> Supply | None:
        """Returns the block that such jobs would get first: one that has started, or else the oldest."""
        return min((one for one in self.supplies if one.fits(load)), key=lambda one: not one.started, default=None)

    def placed(
        self,
        targets: Mapping[Load, int],
        supplies: Sequence[Supply] | None = None,
        notice: float = 0.0,
        later: Jobs = (),
    ) -> Placement:
        """Places so many jobs of each load, counting those that run. Any that run beyond that will soon make way."""
        supplies, counted = self.supplies if supplies is None else supplies, Counter[Load]()
        running: dict[str, list[tuple[Load, int]]] = {}
        for supply in supplies:
            for load, count in self.running.get(supply.block.id, ()):
                if kept := min(count, targets.get(load, 0) - counted[load]):
                    running.setdefault(supply.block.id, []).append((load, kept))
                    counted[load] += kept if supply.in_time(load, notice) else 0
        wanted = [*((load, min(load.pending, jobs - counted[load])) for load, jobs in targets.items()), *later]
        if self.site.max_jobs:
            wanted.sort(key=lambda pair: self._turn_under_max_jobs(pair[0]))
        allowed, starting = (self.site.max_jobs or math.inf) - counted.total(), []
        for load, count in wanted:
            if jobs := int(max(min(count, allowed), 0)):
                starting.append((load, jobs))
                allowed -= jobs
        return place(supplies, running, starting, notice)

    def _turn_under_max_jobs(self, load: Load) -> tuple[bool, bool]:
        """Jobs that need whole nodes count first, as the others can use those. Any that can get none count last."""
        is_barred = not (self.first_fit(load) or self.room.affords(self.site, load.shape.nodes, load.time))
        return is_barred, may_use_part(self.site, load)

    def placed_in(self, phase: Phase, supplies: Sequence[Supply] | None = None) -> Placement:
        then = [
            supply._replace(time_left=supply.time_left - phase.start) if supply.started else supply
            for supply in (self.supplies if supplies is None else supplies)
        ]
        targets = {load: jobs for load, jobs in self.outlook.targets.items() if load in phase.staying}
        return self.placed(targets, then, later=phase.ready)

    @functools.cached_property
    def notice(self) -> float:
        """Returns how long before a block's end its replacement is asked for, unless the backlog is gone sooner."""
        nodes = sum(size_of(self.site, one.block) for one in self.in_states(BlockState.RUNNING))
        pending = sum(load.pending * load.nodes for load in self.loads)
        beyond = sum(load.running * load.nodes for load in self.loads) + pending - nodes
        if not nodes or not pending or beyond <= 0:
            return 0.0
        backlog = sum(load.work for load in self.loads) * min(beyond / pending, 1) / nodes
        return min(backlog, self.outlook.wait + self.site.poll_interval)

    def ending(self, reasons: Mapping[str, Reason]) -> Plan:
        """Returns the plan that cancels, releases or drains each of these blocks, so that no job is interrupted."""

        def those(state: BlockState, idle: Collection[bool]) -> dict[str, Reason]:
            blocks = (one for one in self.blocks if one.state == state and (one.idle_since is not None) in idle)
            return {
                block.id: reasons[block.id] for block in blocks if block.id in reasons and block.id not in self.added
            }

        running = BlockState.RUNNING
        return Plan(
            cancel=those(BlockState.QUEUED, (True, False)),
            drain=those(running, [False]),
            release=those(running, [True]),
        )

    def after(self, plan: Plan) -> "Situation":
        """Returns the situation once the plan is carried out, while the blocks that it ends have not yet gone."""
        states = dict.fromkeys([*plan.cancel, *plan.release], BlockState.ENDING)
        states |= dict.fromkeys(plan.drain, BlockState.DRAINING)
        if not (states or plan.resume or plan.submit):
            return self
        leaving, states = self.leaving.union(states), states | dict.fromkeys(plan.resume, BlockState.RUNNING)
        blocks = [replace(block, state=states[block.id]) if block.id in states else block for block in self.blocks]
        new = [
            BlockView(
                f"new {number}", one.nodes, one.walltime, BlockState.QUEUED, self.now, part=one.part, basis=one.basis
            )
            for number, one in enumerate(plan.submit, len(blocks))
        ]
        return Situation(self.outlook, blocks + new, self.now, leaving, self.added.union(block.id for block in new))
