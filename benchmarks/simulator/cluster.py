"""A batch system that serves its queue by priority, with EASY backfill, and the other users who keep it busy."""

import math
import random
from collections import Counter
from dataclasses import dataclass

WARM_UP = 2 * 86400.0
OURS = 0
_WIDTHS = (1, 2, 4, 8, 16, 32, 64)
_SHORTEST, _LONGEST = 300.0, 8 * 3600.0
_OTHER_USERS = 24
_HALF_LIFE = 86400.0
_FAIR_SHARE_SECONDS = 4 * 3600.0  # Having used one more equal share costs a user's jobs so much of their age.


@dataclass(frozen=True)
class Machine:
    nodes: int = 256
    cores_per_node: int = 16
    load: float = 0.9  # This is the share of it that other users ask for.
    cycle: float = 10.0  # The batch system passes over its queue at this interval.
    prolog: float = 10.0  # This is charged before any batch job's script runs.
    agent_start: float = 2.0  # After that, a pilot needs so long before it takes work.
    dispatch: float = 0.01  # A pilot's core loses so long between two tasks.
    gpus_per_node: int = 4
    whole_nodes: bool = False
    most_running: int | None = None  # This and the next two count one user's batch jobs.
    most_queued: int | None = None
    backfill_depth: int | None = None
    fair_share: bool = False

    def charged(self, cores, gpus=0):
        """Returns the cores that a job is charged on one node, by the resource of which it has the largest share."""
        return self.cores_per_node if self.whole_nodes else max(cores, gpus * self.cores_per_node // self.gpus_per_node)


CLUSTERS = {
    "shared": Machine(),
    "whole": Machine(whole_nodes=True),
    "limited": Machine(most_running=20, most_queued=100, backfill_depth=10, fair_share=True),
}


@dataclass(slots=True, eq=False)
class BatchJob:
    """Once it has started, `nodes` and `walltime` are what it was granted."""

    nodes: int
    node_cores: int
    walltime: float
    on_start: object
    fewest_nodes: int
    shortest: float
    user: int
    submitted: float
    started: float | None = None

    @property
    def cores(self):
        return self.nodes * self.node_cores


class Cluster:
    """Cores are one pool, so a one-core job shares a node and pays for one core, and nodes never fragment."""

    def __init__(self, machine, clock, seed):
        self.machine, self.clock = machine, clock
        self.free = machine.nodes * machine.cores_per_node
        self.charged = 0.0  # These are the core-seconds that our jobs have given back.
        self.submissions = self._in_parts = 0
        self.queued, self._running_of = Counter(), Counter()
        self._usage, self._decayed = Counter(), clock.now
        self._queue, self._running, self._pass_is_due = [], {}, False
        self._rng, self._users = random.Random(f"others {seed}"), random.Random(f"users {seed}")
        if machine.load:
            self._other_user_submits()

    @property
    def takes_more(self):
        return self.queued[OURS] < (self.machine.most_queued or math.inf)

    def submit(self, nodes, node_cores, walltime, on_start, *, fewest_nodes=None, shortest=None, user=OURS):
        """The owner must end the job within its walltime."""
        if user == OURS and not self.takes_more:
            raise ValueError("the user has too many queued jobs")
        job = BatchJob(
            nodes, node_cores, walltime, on_start, fewest_nodes or nodes, shortest or walltime, user, self.clock.now
        )
        self.submissions += user == OURS
        self.queued[user] += 1
        self._queue.append(job)
        self._wake()
        return job

    def end(self, job):
        if job.started is None:
            self._queue.remove(job)
            self.queued[job.user] -= 1
            self._wake()
        else:
            self.shrink(job, job.nodes)
            del self._running[job]
            self._running_of[job.user] -= 1

    def shrink(self, job, nodes):
        used = nodes * job.node_cores * (self.clock.now - job.started)
        self.charged += used * (job.user == OURS)
        self._usage[job.user] += used
        self.free += nodes * job.node_cores
        self._in_parts -= nodes * job.node_cores * (job.node_cores < self.machine.cores_per_node)
        job.nodes -= nodes
        self._running[job] = (job.started + job.walltime, job.cores)
        self._wake()

    def _wake(self):
        if not self._pass_is_due:
            self._pass_is_due = True
            self.clock.at((self.clock.now // self.machine.cycle + 1) * self.machine.cycle, self._pass)

    def _pass(self):
        self._pass_is_due = False
        machine, now, tried = self.machine, self.clock.now, Counter()
        promised = spare = None
        for job in self._by_priority():
            if self._running_of[job.user] >= (machine.most_running or math.inf):
                continue
            nodes = min(job.nodes, self.free // job.node_cores, self._nodes_with_room(self.free))
            if promised is None:
                if nodes >= job.fewest_nodes:
                    self._start(job, nodes, job.walltime)
                else:
                    promised, spare = self._reserve(job)
                continue
            tried[job.user] += 1
            if nodes < job.fewest_nodes or tried[job.user] > (machine.backfill_depth or math.inf):
                continue
            beside = min(nodes, spare // job.node_cores)
            if now + job.walltime <= promised:
                self._start(job, nodes, job.walltime)
            elif beside < nodes and now + job.shortest <= promised:
                self._start(job, nodes, max((promised - now) // 60 * 60, job.shortest))
            elif beside >= job.fewest_nodes:
                spare -= beside * job.node_cores
                self._start(job, beside, job.walltime)
        waiting = [job for job in self._queue if job.started is None]
        if machine.backfill_depth and len(waiting) < len(self._queue):
            self._wake()  # The next pass looks at other jobs.
        self._queue = waiting

    def _nodes_with_room(self, free):
        """A batch job's nodes must all differ. Other users hold whole nodes, so only ours can be partly in use."""
        return math.ceil((free + self._in_parts) / self.machine.cores_per_node)

    def _by_priority(self):
        if not self.machine.fair_share:
            return [*self._queue]
        decay, self._decayed = 0.5 ** ((self.clock.now - self._decayed) / _HALF_LIFE), self.clock.now
        for user in self._usage:
            self._usage[user] *= decay
        mean = sum(used for user, used in self._usage.items() if user != OURS) / _OTHER_USERS or 1.0
        # We begin as a user who has had an equal share.
        shares = {user: self._usage[user] / mean + (user == OURS) for user in self.queued}
        return sorted(self._queue, key=lambda job: job.submitted + shares[job.user] * _FAIR_SHARE_SECONDS)

    def _reserve(self, job):
        """Returns when the first job in line can start at the latest, and the cores that it leaves free then."""
        free, needed = self.free, job.fewest_nodes * job.node_cores
        for end, cores in sorted(self._running.values()):
            free += cores
            if free >= needed and self._nodes_with_room(free) >= job.fewest_nodes:
                return end, free - needed
        raise ValueError("a job is wider than the cluster")

    def _start(self, job, nodes, walltime):
        job.started, job.nodes, job.walltime = self.clock.now, nodes, walltime
        self.free -= job.cores
        self._in_parts += job.cores * (job.node_cores < self.machine.cores_per_node)
        self.queued[job.user] -= 1
        self._running_of[job.user] += 1
        self._running[job] = (job.started + job.walltime, job.cores)
        job.on_start(job)

    def _other_user_submits(self):
        rng, machine = self._rng, self.machine
        widths = [width for width in _WIDTHS if width <= max(machine.nodes // 4, 1)]
        seconds = math.exp(rng.uniform(math.log(_SHORTEST), math.log(_LONGEST)))
        nodes, walltime, user = rng.choice(widths), seconds * rng.uniform(1, 3), self._users.randint(1, _OTHER_USERS)
        self.submit(
            nodes, machine.cores_per_node, walltime, lambda job: self.clock.after(seconds, self.end, job), user=user
        )
        mean_work = sum(widths) / len(widths) * (_LONGEST - _SHORTEST) / math.log(_LONGEST / _SHORTEST)
        self.clock.after(rng.expovariate(machine.load * machine.nodes / mean_work), self._other_user_submits)
