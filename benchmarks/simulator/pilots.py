"""Blocks whose cores pull tasks. Every strategy that uses blocks shares this, and differs only in its decisions."""

from collections import Counter, deque

from pilotq.config.jobs.fit import time_class

from .progress import Progress


class WorkQueue:
    """The tasks that need the same time of a block."""

    def __init__(self, time):
        self.time, self.ready, self.running, self.waiting = time, deque(), 0, 0
        self.ended, self.seconds = 0, 0.0


class Block:
    def __init__(self, name, nodes, usable):
        self.name, self.nodes, self.usable = name, nodes, usable
        self.job = self.deadline = self.idle_since = None
        self.free = 0
        self.tasks = {}  # to their lane and start
        self.draining = self.ended = False


class Pilots:
    def __init__(self, workload, cluster, *, times_stated, longest_task, job_time=0.0):
        self.cluster, self.clock, self.machine = cluster, cluster.clock, cluster.machine
        self.progress = Progress(workload, self.clock, self._ready)
        self.blocks, self.work_queues = {}, {}
        self.losses = Counter()  # core-seconds that were charged and did no work, by cause
        self._workload, self._longest_task = workload, longest_task
        self._shape_of = {
            name: self._lane(time if times_stated else job_time) for name, time in workload.stated.items()
        }
        self._working = deque()
        for task in workload.parents:
            self._shape_of[workload.programs[task]].waiting += 1

    @property
    def unfinished(self):
        """The tasks that are ready or running."""
        return sum(len(work_queue.ready) + work_queue.running for work_queue in self.work_queues.values())

    def submit(self, nodes, walltime, usable=None):
        block = Block(str(self.cluster.submissions), nodes, usable or walltime)
        cores = nodes * self.machine.cores_per_node
        block.job = self.cluster.submit(cores, walltime, lambda _: self._started(block))
        self.blocks[block.name] = block
        return block

    def drain(self, block):
        block.draining = True
        if not block.tasks:
            self.end(block)

    def resume(self, block):
        block.draining = False
        self._pull(block)

    def end(self, block):
        if block.ended:
            return
        now, job = self.clock.now, block.job
        block.ended = True
        del self.blocks[block.name]
        self.cluster.end(job)
        if job.started is not None:
            self.losses["start"] += job.cores * min(now - job.started, self.machine.prolog + self.machine.agent_start)
        if block.idle_since is not None:
            self.losses["linger"] += job.cores * (now - block.idle_since)
        if block in self._working:
            self._working.remove(block)
        for task, (work_queue, started) in block.tasks.items():
            work_queue.running -= 1
            self.losses["cut"] += now - started
            needs = min(max(work_queue.time, 2 * (now - started)), self._longest_task)
            self._offer(self._lane(time_class(needs, [self._longest_task])), task)

    def _lane(self, time):
        if time not in self.work_queues:
            self.work_queues = dict(sorted([*self.work_queues.items(), (time, WorkQueue(time))], reverse=True))
        return self.work_queues[time]

    def _started(self, block):
        block.deadline = self.clock.now + block.usable
        self.clock.after(self.machine.prolog + self.machine.agent_start, self._agents_up, block)
        self.clock.at(block.deadline, self.end, block)

    def _agents_up(self, block):
        if not block.ended:
            block.free, block.idle_since = block.job.cores, self.clock.now
            self._working.append(block)
            self._pull(block)

    def _ready(self, task):
        work_queue = self._shape_of[self._workload.programs[task]]
        work_queue.waiting -= task in self._workload.parents
        self._offer(work_queue, task)

    def _offer(self, work_queue, task):
        """Blocks take turns, as a broker's consumers do. Nothing packs tasks into few blocks."""
        work_queue.ready.append(task)
        for _ in range(len(self._working) if len(work_queue.ready) == 1 else 0):
            self._working.rotate(-1)
            self._pull(self._working[-1])
            if not work_queue.ready:
                return

    def _pull(self, block):
        """The task that was submitted first, among those whose time fits."""
        now = self.clock.now
        while block.free and not block.draining:
            work_queue = None
            for other in self.work_queues.values():
                if (
                    other.ready
                    and now + other.time < block.deadline
                    and (not work_queue or other.ready[0] < work_queue.ready[0])
                ):
                    work_queue = other
            if not work_queue:
                return
            task = work_queue.ready.popleft()
            work_queue.running += 1
            block.free -= 1
            block.idle_since = None
            block.tasks[task] = (work_queue, now)
            self.clock.after(self.machine.dispatch + self._workload.seconds[task], self._task_ends, block, task)

    def _task_ends(self, block, task):
        if block.ended:
            return
        work_queue, _ = block.tasks.pop(task)
        work_queue.running -= 1
        work_queue.ended += 1
        work_queue.seconds += self._workload.seconds[task]
        block.free += 1
        if not block.tasks:
            block.idle_since = self.clock.now
        self.progress.done(task)
        self._pull(block)
        if block.draining and not block.tasks:
            self.end(block)
