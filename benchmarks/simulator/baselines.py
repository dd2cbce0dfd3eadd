"""Other ways to get nodes, each under the site's `max_nodes`. All give their nodes back as the last task ends."""

import math
from collections import Counter, deque
from dataclasses import replace

from .pilots import Pilots
from .progress import Progress

_IDLE_SECONDS = 120.0


class JobPerTask:
    """A batch job for each task, submitted the moment that it is ready and the limits have room."""

    def __init__(self, workload, cluster, site):
        self.workload, self.cluster = workload, cluster
        self.progress, self.losses = Progress(workload, cluster.clock, self._ready), Counter()
        self._room, self._held = site.max_nodes * site.cores_per_node, deque()

    def begin(self):
        self.progress.begin()

    def is_over(self):
        return not self.progress.left

    def _ready(self, task):
        self._held.append(task)
        self._submit()

    def _submit(self):
        workload, cluster, machine = self.workload, self.cluster, self.cluster.machine
        while (
            self._held
            and cluster.takes_more
            and (cores := machine.charged(*workload.size(workload.programs[self._held[0]]))) <= self._room
        ):
            task, self._room = self._held.popleft(), self._room - cores
            walltime = machine.prolog + workload.stated[workload.programs[task]]
            cluster.submit(1, cores, walltime, lambda job, task=task: self._started(job, task))

    def _started(self, job, task):
        self.cluster.clock.after(self.cluster.machine.prolog + self.workload.seconds[task], self._ended, job, task)
        if self._held and self.cluster.machine.most_queued:
            self.cluster.clock.after(0, self._submit)

    def _ended(self, job, task):
        self.losses["start"] += self.cluster.machine.prolog * job.cores
        self._room += job.cores
        self.cluster.end(job)
        self.progress.done(task)
        self._submit()


class _Blocks:
    def __init__(self, workload, cluster, site):
        self.workload, self.site, self.clock = workload, site, cluster.clock
        self.charged = replace(cluster.machine, whole_nodes=False).charged
        self.pilots = Pilots(workload, cluster, self.charged)
        self.progress, self.losses = self.pilots.progress, self.pilots.losses

    def begin(self):
        self.progress.begin()
        self._poll()

    def is_over(self):
        if self.progress.left:
            return False
        for block in list(self.pilots.blocks):
            self.pilots.end(block)
        return True

    def _poll(self):
        self.clock.after(5.0, self._poll)
        self.decide()

    def _end_expiring(self):
        """Ends the idle blocks that are too near their end for the tasks that wait."""
        needs = max((time for (time, _), ready in self.pilots.ready.items() if ready), default=0.0)
        for block in list(self.pilots.blocks):
            if block.deadline is not None and block.deadline <= self.clock.now + needs and not block.tasks:
                self.pilots.end(block)


class OneBlock(_Blocks):
    """As wide as the workload, and as long as it needs by a user who knows its run times. Renewed if it runs out."""

    def decide(self):
        self._end_expiring()
        if not self.pilots.blocks:
            workload, site = self.workload, self.site
            nodes = min(math.ceil(workload.width(self.charged) / site.cores_per_node), site.max_nodes)
            needed = workload.work(self.charged) / (nodes * site.cores_per_node) + workload.critical_path
            walltime = math.ceil((needed + max(workload.stated.values())) / 60) * 60 + 60
            self.pilots.submit(nodes, min(walltime, site.max_block_time))


class ScaledByCount(_Blocks):
    """One-node blocks, as many as the unfinished tasks fill. Those too many go once queued or long idle.

    A block lasts an hour, or twice the longest task if that is more.
    """

    def decide(self):
        pilots, site, now = self.pilots, self.site, self.clock.now
        wanted = min(math.ceil(pilots.unfinished / site.cores_per_node), site.max_nodes)
        self._end_expiring()
        for _ in range(wanted - len(pilots.blocks)):
            pilots.submit(1, min(max(3600.0, 2 * max(self.workload.stated.values())), site.max_block_time))
        for block in reversed(list(pilots.blocks)):
            long_idle = block.idle_since is not None and now - block.idle_since >= _IDLE_SECONDS
            if len(pilots.blocks) > wanted and (block.job.started is None or long_idle):
                pilots.end(block)
