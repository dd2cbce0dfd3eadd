"""Other ways to get nodes, each under the site's `max_nodes`. All give their nodes back as the last task ends."""

import math
from collections import Counter, deque

from .pilots import Pilots
from .progress import Progress


class JobPerTask:
    """A one-core batch job for each task, submitted the moment that it is ready and the cap has room."""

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
        if self._room and self._held:
            self._room -= 1
            task, cluster = self._held.popleft(), self.cluster
            seconds = cluster.machine.prolog + self.workload.seconds[task]
            walltime = cluster.machine.prolog + self.workload.stated[self.workload.programs[task]]
            cluster.submit(1, walltime, lambda job: cluster.clock.after(seconds, self._ended, job, task))

    def _ended(self, job, task):
        self.cluster.end(job)
        self.losses["start"] += self.cluster.machine.prolog
        self._room += 1
        self.progress.done(task)
        self._submit()


class _Blocks:
    def __init__(self, workload, cluster, site):
        self.workload, self.site, self.clock = workload, site, cluster.clock
        self.pilots = Pilots(workload, cluster, times_stated=True, longest_task=site.longest_job)
        self.progress, self.losses = self.pilots.progress, self.pilots.losses

    def begin(self):
        self.progress.begin()
        self._poll()

    def is_over(self):
        if self.progress.left:
            return False
        for block in list(self.pilots.blocks.values()):
            self.pilots.end(block)
        return True

    def _poll(self):
        self.clock.after(5.0, self._poll)
        self.decide()


class OneBlock(_Blocks):
    """As wide as the workload, and as long as it needs by a user who knows its run times. Renewed if it runs out."""

    def decide(self):
        if not self.pilots.blocks:
            workload, site = self.workload, self.site
            nodes = min(math.ceil(workload.width / site.cores_per_node), site.max_nodes)
            needed = workload.work / (nodes * site.cores_per_node) + workload.critical_path
            walltime = math.ceil((needed + max(workload.stated.values())) / 60) * 60 + 60
            self.pilots.submit(nodes, min(walltime, site.max_block_time))


class ScaledByCount(_Blocks):
    """One-node blocks of an hour, as many as the unfinished tasks fill. Those too many go once queued or long idle."""

    def decide(self):
        pilots, site, now = self.pilots, self.site, self.clock.now
        wanted = min(math.ceil(pilots.unfinished / site.cores_per_node), site.max_nodes)
        needs = max((work_queue.time for work_queue in pilots.work_queues.values() if work_queue.ready), default=0.0)
        for block in list(pilots.blocks.values()):
            if block.deadline is not None and block.deadline <= now + needs and not block.tasks:
                pilots.end(block)  # too near its end for the tasks that wait
        for _ in range(wanted - len(pilots.blocks)):
            pilots.submit(1, min(3600.0, site.max_block_time))
        for block in reversed(list(pilots.blocks.values())):
            long_idle = block.idle_since is not None and now - block.idle_since >= site.idle_timeout
            if len(pilots.blocks) > wanted and (block.job.started is None or long_idle):
                pilots.end(block)
