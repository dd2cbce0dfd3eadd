"""pilotq: the real planner decides, and this carries its plans out."""

import statistics

from pilotq.model.records import WAITS_KEPT
from pilotq.model.states import BlockState
from pilotq.scheduler.planning.demand.limits import allowed_demand, by_stage, demand_of, whole_demand
from pilotq.scheduler.planning.model import BlockView, Conditions
from pilotq.scheduler.planning.planner import plan_blocks
from pilotq.scheduler.planning.time_left import Estimator, TimeLeft

from .agents import Agents

_TICK = 1.0
_LONGEST_PAUSE = 30.0


class Planned:
    def __init__(self, workload, cluster, site, *, stating=1.0):
        self.site, self.clock, self.agents = site, cluster.clock, Agents(workload, cluster, site, stating)
        self.progress, self.losses = self.agents.progress, self.agents.losses
        self._surplus_since, self._has_client = {}, workload.thinking is not None
        self._seen, self._changed_at, self._planned_at = None, 0.0, 0.0
        self.forecasts = []  # Each has its time, the earliest and the latest end, or is None if it could not tell.
        # No forecast can know of tasks that have not been submitted.
        is_complete = workload.thinking is None and not workload.arrivals
        self._between_forecasts = max(workload.critical_path / 20, 5.0) if is_complete else None

    @property
    def cut_twice(self):
        return sum(cuts > 1 for cuts in self.agents.ledger.cuts.values())

    def begin(self):
        self.progress.begin()
        self._tick()
        if self._between_forecasts:
            self._forecast()

    def _forecast(self):
        if not self.progress.left:
            return
        self.clock.after(max(self._between_forecasts, self.clock.now / 50), self._forecast)
        site, agents, now = self.site, self.agents, self.clock.now
        cores = sum(node.offered.cores for block in agents.blocks.values() for node in block.nodes)
        groups, found = by_stage(agents.ledger.groups()), None
        if cores or not any(group.pending for group in groups):
            conditions, nodes = Conditions(tuple(agents.waits[-WAITS_KEPT:])), cores / site.cores_per_node
            estimator = Estimator([site], whole_demand(groups, {}), {site.name: conditions}, {site.name: nodes})
            found = estimator.time_left({group.stage.id for group in groups})
        self.forecasts.append((now, now + found.least, now + found.most) if isinstance(found, TimeLeft) else None)

    def judge_forecasts(self):
        """Returns how many were asked for, gave a range, and had the end in it, and the median of their widths."""
        given, end = list(filter(None, self.forecasts)), self.progress.finished
        widths = [(latest - earliest) / max(end - at, 1) for at, earliest, latest in given]
        right = sum(earliest <= end <= latest for _, earliest, latest in given)
        return len(self.forecasts), len(given), right, statistics.median(widths or [0])

    def is_over(self):
        """Blocks that linger after the last task are still charged."""
        return not self.progress.left and not self.agents.blocks

    def _tick(self):
        """The real scheduler plans every second. To save time, this plans less often while nothing happens."""
        self.clock.after(_TICK, self._tick)
        now = self.clock.now
        if self._seen != self.agents.events:
            self._seen, self._changed_at = self.agents.events, now
        if now - self._planned_at >= min((now - self._changed_at) / 3, _LONGEST_PAUSE):
            self._planned_at = now
            self.agents.look_again()
            self._carry_out(self._plan(), now)

    def _plan(self):
        site, agents = self.site, self.agents
        groups = by_stage(agents.ledger.groups())
        demand = allowed_demand(groups, {}) + [
            demand_of(group, group.running[site.name]) for group in groups if group.running
        ]
        spent = agents.cluster.charged / site.cores_per_node / 3600
        conditions = Conditions(tuple(agents.waits[-WAITS_KEPT:]), self._has_client and self.progress.left > 0, spent)
        return plan_blocks(
            site, demand, [self._view(block) for block in agents.blocks.values()], self.clock.now, conditions
        )

    def _carry_out(self, plan, now):
        agents = self.agents
        self._surplus_since = {name: self._surplus_since.get(name, now) for name in plan.surplus}
        for name in [*plan.cancel, *plan.release]:
            agents.end(agents.blocks[name])
        for name, nodes in plan.give_back.items():
            agents.give_back(agents.blocks[name], nodes)
        for name in plan.drain:
            agents.drain(agents.blocks[name])
        for name in plan.resume:
            agents.resume(agents.blocks[name])
        for new in plan.submit:
            agents.submit(new)

    def _view(self, block):
        """A block counts as queued until its agents are up."""
        job, is_up = block.job, block.began is not None
        return BlockView(
            block.name,
            job.nodes if is_up else block.asked.nodes,
            job.walltime,
            BlockState.DRAINING if block.draining else BlockState.RUNNING if is_up else BlockState.QUEUED,
            job.submitted,
            block.began,
            busy_cores=block.busy_cores,
            idle_since=block.idle_since,
            resplit=block.asked.resplit,
            surplus_since=self._surplus_since.get(block.name),
            part=block.asked.part,
            basis=block.asked.basis,
            has_range=block.asked.fewest_nodes is not None,
            idle_nodes=tuple((node.name, node.idle_since) for node in block.nodes[1:] if not node.tasks),
        )
