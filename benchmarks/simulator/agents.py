"""pilotq's blocks and their nodes. The real code chooses which job goes first, and which node gets it."""

import bisect
from collections import Counter

from pilotq.agent.claiming.node_resources import NodeResources
from pilotq.agent.claiming.plan import WorkQueue, child_stays, plan_claims, preference
from pilotq.config.jobs.safe_time import Turn, kept_back
from pilotq.scheduler.dispatch.dispatcher import longest_chain_first
from pilotq.scheduler.planning.model import Basis

from .ledger import Ledger
from .progress import Progress


class Block:
    def __init__(self, name, asked):
        self.name, self.asked = name, asked
        self.job = self.began = self.deadline = self.idle_since = None
        self.nodes, self.draining, self.ended = [], False, False

    @property
    def busy_cores(self):
        return sum(node.offered.cores - node.cores for node in self.nodes)


class Node:
    def __init__(self, name, block, offered, now):
        self.name, self.block, self.offered, self.idle_since = name, block, offered, now
        self.cores, self.gpus = offered.cores, offered.gpus  # These are free.
        self.tasks = {}  # This has each running task's group and start.
        self.reserving, self.joined, self.served = None, now, 0


class Agents:
    def __init__(self, workload, cluster, site, stating):
        self.cluster, self.clock, self.machine, self.site = cluster, cluster.clock, cluster.machine, site
        self.ledger = Ledger(workload, site, self.clock, stating)
        self._times = {}  # This has the time that each group's jobs need left, until the scheduler next looks.
        self.progress = Progress(workload, self.clock, lambda task: self._offer(self.ledger.ready(task)))
        self.blocks, self.waits = {}, []
        self.losses = Counter()  # These core-seconds were charged and did no work, by cause.
        self.events = self._starts = 0  # Events are what the planner should answer at once.
        self._workload, self._nodes, self._backlogs, self._is_offering = workload, {}, {}, False

    def submit(self, new):
        block = Block(str(self.cluster.submissions), new)
        node = new.part or self.site.node
        block.job = self.cluster.submit(
            new.nodes,
            self.machine.charged(node.cores, node.gpus),
            _minutes(new.walltime),
            lambda _: self._started(block),
            fewest_nodes=new.fewest_nodes,
            shortest=new.shortest and _minutes(new.shortest),
        )
        self.blocks[block.name] = block

    def look_again(self):
        """The scheduler tells the agents anew how much time they need left. It may have become less."""
        self._times.clear()
        if self._backlogs:
            self._deliver()

    def drain(self, block):
        block.draining = True
        if not block.busy_cores:
            self.end(block)

    def resume(self, block):
        block.draining = False
        for node in block.nodes:
            self._pull(node)

    def give_back(self, block, names):
        for node in [node for node in block.nodes if node.name in names]:
            self._remove(node)
            self.cluster.shrink(block.job, 1)

    def end(self, block):
        if block.ended:
            return
        block.ended, self.events, job = True, self.events + 1, block.job
        del self.blocks[block.name]
        if job.started is not None and not block.nodes:
            self.losses["start"] += job.cores * (self.clock.now - job.started)
        for node in list(block.nodes):
            self._remove(node)
        self.cluster.end(job)

    def _remove(self, node):
        now, cores = self.clock.now, node.block.job.node_cores
        node.block.nodes.remove(node)
        del self._nodes[node]
        self.losses["start"] += cores * (self.machine.prolog + self.machine.agent_start)
        self.losses["linger"] += cores * (0 if node.tasks else now - node.idle_since)
        for task, (group, started) in node.tasks.items():
            self.losses["cut"] += (now - started) * group.shape.cores
            self._offer(self.ledger.cut(task, group, started))

    def _started(self, block):
        """As in a real block, the agents count its time from the start of its script."""
        job, machine = block.job, self.machine
        block.deadline = job.started + min(machine.prolog + self.site.usable_time(job.walltime), job.walltime)
        self.clock.after(machine.prolog + machine.agent_start, self._agents_up, block)
        self.clock.at(block.deadline, self.end, block)

    def _agents_up(self, block):
        if block.ended:
            return
        now, self.events = self.clock.now, self.events + 1
        block.began, block.idle_since = now - self.machine.agent_start, now
        self.waits.append(now - block.job.submitted)
        offered = block.asked.part or self.site.node
        block.nodes = [Node(f"{block.name}.{index}", block, offered, now) for index in range(block.job.nodes)]
        self._nodes |= dict.fromkeys(block.nodes)
        self._offer_soon()

    def _offer(self, group):
        self._backlogs[group] = None
        self._offer_soon()

    def _offer_soon(self):
        self.events += 1
        if not self._is_offering:
            self._is_offering = True
            self.clock.after(0, self._deliver)

    def _deliver(self):
        """RabbitMQ gives each job to the most preferred agent that wants one, and takes turns among equals."""
        self._is_offering, wanting = False, [node for node in self._nodes if node.cores]
        wanting.sort(key=lambda node: (preference(node.cores), -node.served))
        while wanting and self._backlogs:
            if self._take_one(node := wanting.pop()) and node.cores:
                bisect.insort(wanting, node, key=lambda node: (preference(node.cores), -node.served))

    def _pull(self, node):
        while node.cores and self._backlogs and self._take_one(node):
            pass

    def _take_one(self, node):
        block, now = node.block, self.clock.now
        left = max(block.deadline - now, self.site.offered_time(block.job.walltime) if now - node.joined < 10 else 0)
        for group in self._backlogs.keys() - self._times.keys():
            self._times[group] = self.ledger.time_to_start(group)
        is_trying = block.asked.basis is Basis.TRIAL and now - node.joined < 10
        times = {group: group.shape.time if is_trying else self._times[group] for group in self._backlogs}
        turns = {group: Turn("b", group.shape, group.height, time) for group, time in times.items()}
        kept = kept_back(turns.values())
        queued = [group for group, turn in turns.items() if turn not in kept]
        too_long = {group.shape for group in queued if times[group] > left}
        groups = [one for one in queued if one.shape not in too_long and one.shape.resources.fits_in(node.offered)]
        if block.draining or not groups:
            return False
        if len(groups) > 1:
            shape = self._choose_queue(node, groups)
            groups = sorted(
                (group for group in groups if group.shape == shape),
                key=lambda one: (longest_chain_first(one), self.ledger.ready_since[one.ready[0]]),
            )
        if not groups or groups[0].shape.cores > node.cores or groups[0].shape.resources.gpus > node.gpus:
            return False
        self._start(node, groups[0])
        return True

    def _choose_queue(self, node, groups):
        backlogs = Counter()
        for group in groups:
            backlogs[group.shape] += len(group.ready)
        resources = NodeResources(node.offered)
        resources.free = node.offered._replace(cores=node.cores, gpus=node.gpus)
        reserving = Counter(other.reserving for other in self._nodes if other.reserving and other is not node)
        queues = [WorkQueue(shape, shape, jobs, reserving[shape] < jobs) for shape, jobs in backlogs.items()]
        plan = plan_claims(queues, resources, {group.shape for group, _ in node.tasks.values()})
        node.reserving = plan.reserving
        return next((shape for shape, slots in plan.slots.items() if slots), None)

    def _start(self, node, group):
        task, needs = self.ledger.start(group), group.shape.resources
        if not group.ready:
            del self._backlogs[group]
            self._offer_soon()  # Nodes that kept cores free for this group may take other jobs now.
        node.cores, node.gpus, node.tasks[task] = (
            node.cores - needs.cores,
            node.gpus - needs.gpus,
            (group, self.clock.now),
        )
        self._starts += 1
        node.served, node.reserving, node.block.idle_since = self._starts, None, None
        self.clock.after(self.machine.dispatch + self._workload.seconds[task], self._task_ends, node, task)

    def _task_ends(self, node, task):
        if node not in self._nodes:
            return
        (group, started), block, seconds = node.tasks.pop(task), node.block, self._workload.seconds[task]
        node.cores, node.gpus = node.cores + group.shape.cores, node.gpus + group.shape.resources.gpus
        self.ledger.done(group, started, seconds)
        had_backlog = bool(self._backlogs)
        if not node.tasks:
            node.idle_since = self.clock.now
            block.idle_since = None if block.busy_cores else self.clock.now
        self.progress.done(task)
        if had_backlog or (child_stays(seconds) and sum(len(one.ready) for one in self._backlogs) == 1):
            self._pull(node)
        self.events += not node.tasks or group.runs["runs"] == 1
        if block.draining and block.idle_since is not None:
            self.end(block)


def _minutes(seconds):
    """Slurm counts in whole minutes."""
    return -(-seconds // 60) * 60
