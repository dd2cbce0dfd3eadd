"""A batch system that serves its queue in order, with EASY backfill, and the other users who keep it busy."""

import math
import random
from dataclasses import dataclass

WARM_UP = 2 * 86400.0
_WIDTHS = (1, 2, 4, 8, 16, 32, 64)
_SHORTEST, _LONGEST = 300.0, 8 * 3600.0


@dataclass(frozen=True)
class Machine:
    nodes: int = 256
    cores_per_node: int = 16
    load: float = 0.9  # the share of it that other users ask for
    cycle: float = 10.0  # seconds between the batch system's passes over its queue
    prolog: float = 10.0  # charged before any batch job's script runs
    agent_start: float = 2.0  # and after that, before a pilot takes work
    dispatch: float = 0.01  # that a pilot's core loses between two tasks


class BatchJob:
    __slots__ = ("cores", "ended", "on_start", "ours", "started", "submitted", "walltime")

    def __init__(self, cores, walltime, on_start, submitted, ours):
        self.cores, self.walltime, self.on_start, self.submitted, self.ours = cores, walltime, on_start, submitted, ours
        self.started = self.ended = None


class Cluster:
    """Cores are one pool, so a one-core job shares a node and pays for one core, and nodes never fragment."""

    def __init__(self, machine, clock, seed):
        self.machine, self.clock = machine, clock
        self.free = machine.nodes * machine.cores_per_node
        self.charged = 0.0  # core-seconds of our jobs that have ended
        self.submissions = 0
        self._queue, self._running, self._pass_is_due = [], {}, False
        self._rng = random.Random(f"others {seed}")
        if machine.load:
            self._other_user_submits()

    def submit(self, cores, walltime, on_start, *, ours=True):
        """The owner must end the job within its walltime."""
        job = BatchJob(cores, walltime, on_start, self.clock.now, ours)
        self.submissions += ours
        self._queue.append(job)
        self._wake()
        return job

    def end(self, job):
        job.ended = self.clock.now
        if job.started is None:
            self._queue.remove(job)
        else:
            del self._running[job]
            self.free += job.cores
            self.charged += job.ours * job.cores * (job.ended - job.started)
        self._wake()

    def _wake(self):
        if not self._pass_is_due:
            self._pass_is_due = True
            self.clock.at((self.clock.now // self.machine.cycle + 1) * self.machine.cycle, self._pass)

    def _pass(self):
        self._pass_is_due = False
        now, waiting = self.clock.now, []
        promised = spare = None
        for job in self._queue:
            fits = job.cores <= self.free
            if fits and (promised is None or now + job.walltime <= promised):
                self._start(job)
            elif fits and job.cores <= spare:
                spare -= job.cores
                self._start(job)
            else:
                waiting.append(job)
                if promised is None:
                    promised, spare = self._reserve(job)
        self._queue = waiting

    def _reserve(self, job):
        """When the first job in line can start at the latest, and the cores that it leaves free then."""
        free = self.free
        for end, cores in sorted(self._running.values()):
            free += cores
            if free >= job.cores:
                return end, free - job.cores
        raise ValueError("a job is wider than the cluster")

    def _start(self, job):
        job.started = self.clock.now
        self.free -= job.cores
        self._running[job] = (job.started + job.walltime, job.cores)
        job.on_start(job)

    def _other_user_submits(self):
        rng, machine = self._rng, self.machine
        widths = [width for width in _WIDTHS if width <= max(machine.nodes // 4, 1)]
        seconds = math.exp(rng.uniform(math.log(_SHORTEST), math.log(_LONGEST)))
        cores, walltime = rng.choice(widths) * machine.cores_per_node, seconds * rng.uniform(1, 3)
        self.submit(cores, walltime, lambda job: self.clock.after(seconds, self.end, job), ours=False)
        mean_work = sum(widths) / len(widths) * (_LONGEST - _SHORTEST) / math.log(_LONGEST / _SHORTEST)
        self.clock.after(rng.expovariate(machine.load * machine.nodes / mean_work), self._other_user_submits)
