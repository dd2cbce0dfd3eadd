"""The blocks of the baselines. A block's cores are one pool, and take the oldest task that fits."""

from collections import Counter, deque

from .progress import Progress


class Block:
    def __init__(self):
        self.job = self.deadline = self.idle_since = None
        self.free = 0
        self.tasks = {}  # This has each running task's start.
        self.ended = False


class Pilots:
    def __init__(self, workload, cluster, charged):
        self.cluster, self.clock, self.machine = cluster, cluster.clock, cluster.machine
        self.progress = Progress(workload, self.clock, self._offer)
        self.blocks, self.ready = [], {}  # Ready tasks are kept by their stated time and their cores.
        self.unfinished = 0  # These are the cores of the tasks that are ready or running.
        self.losses = Counter()  # These core-seconds were charged and did no work, by cause.
        self._workload, self._working = workload, deque()
        self._kinds = {name: (time, charged(*workload.size(name))) for name, time in workload.stated.items()}

    def submit(self, nodes, walltime):
        block = Block()
        block.job = self.cluster.submit(nodes, self.machine.cores_per_node, walltime, lambda _: self._started(block))
        self.blocks.append(block)

    def end(self, block):
        if block.ended:
            return
        now, job = self.clock.now, block.job
        block.ended = True
        self.blocks.remove(block)
        if job.started is not None:
            self.losses["start"] += job.cores * min(now - job.started, self.machine.prolog + self.machine.agent_start)
        if block.idle_since is not None:
            self.losses["linger"] += job.cores * (now - block.idle_since)
        self.cluster.end(job)
        if block in self._working:
            self._working.remove(block)
        for task, started in block.tasks.items():
            cores = self._kinds[self._workload.programs[task]][1]
            self.losses["cut"] += (now - started) * cores
            self.unfinished -= cores
            self._offer(task)

    def _started(self, block):
        block.deadline = self.clock.now + block.job.walltime
        self.clock.after(self.machine.prolog + self.machine.agent_start, self._agents_up, block)
        self.clock.at(block.deadline, self.end, block)

    def _agents_up(self, block):
        if not block.ended:
            block.free, block.idle_since = block.job.cores, self.clock.now
            self._working.append(block)
            self._pull(block)

    def _offer(self, task):
        """Blocks take turns, as a broker's consumers do."""
        kind = self._kinds[self._workload.programs[task]]
        ready = self.ready.setdefault(kind, deque())
        ready.append(task)
        self.unfinished += kind[1]
        for _ in range(len(self._working) if len(ready) == 1 else 0):
            self._working.rotate(-1)
            self._pull(self._working[-1])
            if not ready:
                return

    def _pull(self, block):
        now = self.clock.now
        while block.free:
            fitting = (
                (ready[0], cores, ready)
                for (time, cores), ready in self.ready.items()
                if ready and cores <= block.free and now + time < block.deadline
            )
            if not (oldest := min(fitting, default=None)):
                return
            task, cores = oldest[2].popleft(), oldest[1]
            block.free, block.idle_since, block.tasks[task] = block.free - cores, None, now
            self.clock.after(self.machine.dispatch + self._workload.seconds[task], self._task_ends, block, task, cores)

    def _task_ends(self, block, task, cores):
        if block.ended:
            return
        del block.tasks[task]
        block.free += cores
        self.unfinished -= cores
        if not block.tasks:
            block.idle_since = self.clock.now
        self.progress.done(task)
        self._pull(block)
