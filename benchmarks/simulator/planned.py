"""pilotq: the real planner decides, and this carries its plans out."""

from pilotq.model.shape import Shape
from pilotq.scheduler.planning.model import BlockView, Demand
from pilotq.scheduler.planning.planner import plan_blocks

from .pilots import Pilots

PLAN_INTERVAL = 5.0


class Planned:
    def __init__(self, workload, cluster, site, *, times_stated=True):
        self.site, self.clock = site, cluster.clock
        self.pilots = Pilots(
            workload, cluster, times_stated=times_stated, longest_task=site.longest_job, job_time=site.job_time or 0.0
        )
        self.progress, self.losses = self.pilots.progress, self.pilots.losses
        self._surplus_since, self._resplit, self._quiet = {}, set(), None

    def begin(self):
        self.progress.begin()
        self._plan()

    def is_over(self):
        """Blocks that linger after the last task are still charged."""
        return not self.progress.left and not self.pilots.blocks

    def _plan(self):
        self.clock.after(PLAN_INTERVAL, self._plan)
        now, pilots = self.clock.now, self.pilots
        demand, views = self._demand(), [self._view(block) for block in pilots.blocks.values()]
        if (demand, views) == self._quiet:
            return
        spent = pilots.cluster.charged / self.site.cores_per_node / 3600
        plan = plan_blocks(self.site, demand, views, now, spent_node_hours=spent)
        # While every block is queued and none is surplus, time alone changes no plan.
        self._quiet = None if plan.surplus or any(view.state != "queued" for view in views) else (demand, views)
        self._surplus_since = {name: self._surplus_since.get(name, now) for name in plan.surplus}
        for name in [*plan.cancel, *plan.release]:
            pilots.end(pilots.blocks[name])
        for name in plan.drain:
            pilots.drain(pilots.blocks[name])
        for name in plan.resume:
            pilots.resume(pilots.blocks[name])
        for new in plan.submit:
            walltime = -(-new.walltime // 60) * 60  # Slurm counts in minutes
            block = pilots.submit(new.nodes, walltime, self.site.usable_time(walltime))
            if new.resplit:
                self._resplit.add(block.name)

    def _demand(self):
        """The ledger measures one mean run time for each batch."""
        work_queues = self.pilots.work_queues.values()
        overall = _mean_run(work_queues)
        return [
            Demand(Shape(time=work_queue.time), len(work_queue.ready), work_queue.running, overall, work_queue.waiting)
            for work_queue in work_queues
        ]

    def _view(self, block):
        job = block.job
        return BlockView(
            block.name,
            block.nodes,
            job.walltime,
            "queued" if job.started is None else "draining" if block.draining else "running",
            job.submitted,
            job.started,
            busy_cores=len(block.tasks),
            idle_since=job.started if not block.tasks and block.idle_since is None else block.idle_since,
            resplit=block.name in self._resplit,
            surplus_since=self._surplus_since.get(block.name),
        )


def _mean_run(work_queues):
    ended = sum(work_queue.ended for work_queue in work_queues)
    return sum(work_queue.seconds for work_queue in work_queues) / ended if ended else None
