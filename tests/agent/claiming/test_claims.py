"""The agent's claiming, against a queue and a ledger that are a few lines of Python and act in a seeded order."""

import itertools
from collections import Counter, deque
from random import Random

import pytest

from pilotq.agent.claiming import events
from pilotq.agent.claiming.claims import Claims
from pilotq.agent.claiming.node_resources import NodeResources
from pilotq.agent.claiming.pinning import Core
from pilotq.config.site import Site
from pilotq.ledger.sync import Answer, Grant, QueueView, Report
from pilotq.model.resources import Resources
from pilotq.model.shape import parse_shape
from pilotq.queues.consumer import Delivery

NODE = Resources(cores=8, memory=1000, gpus=2)
SHAPES = ["cores=1", "cores=2 memory=400", "cores=1 gpus=1", "cores=8", "cores=1 priority=2", "cores=1 alone=1"]


class World:
    def __init__(self, seed, shapes, run_times=(0.01, 0.01, 0.5), time_left=1e9):
        self.rng, self.now, self._run_times, self._time_left = Random(seed), 0.0, run_times, time_left
        self.node = NodeResources(NODE, ["0", "1"], [Core(cpu % 2, cpu, (cpu,)) for cpu in range(NODE.cores)])
        self.claims = Claims(Site("s"), self.node)
        self._numbers = itertools.count(1)
        self.shapes = {f"b/{number}": shape for number, shape in enumerate(shapes)}
        self.queues = {shape: deque() for shape in shapes}
        self.tickets, self.owned, self.unsettled, self.credits = {}, set(), {}, {}
        self.running, self.results, self.report, self.started = {}, [], None, []
        self.refused = 0
        for job in self.shapes:
            self.publish(job)

    def publish(self, job):
        self.tickets[job] = next(self._numbers)
        self.queues[self.shapes[job]] += [[(job, self.tickets[job])]] * self.rng.choice((1, 1, 1, 2))

    def run(self, seconds, *, claiming=True):
        until = self.now + seconds
        while self.now < until and not (claiming and self.is_over):
            self.now += 0.005
            self.rng.choice((self._deliver, self._sync, self._end_runs))()
            pending = bool(self.results or (self.report and self.report.results))
            self.handle(
                events.Tick(list(self.running), self._time_left, pending) if claiming else events.StopClaiming()
            )

    @property
    def is_over(self):
        return not (self.tickets or self.unsettled or self.report or self.results)

    def handle(self, event):
        for action in self.claims.handle(event, self.now):
            match action:
                case events.Start(run):
                    assert run.claim in self.owned, "it started a job that the ledger has not granted"
                    run.started, self.running[run] = self.now, self.now + self.rng.choice(self._run_times)
                    self.started.append(run.grant.id)
                    self._check_resources()
                case events.Settle(delivery, taken):
                    del self.unsettled[delivery.tag]
                    unclaimed = [one for one in delivery.claims if self.tickets.get(one[0]) == one[1]]
                    if not taken:
                        self.queues[delivery.queue].appendleft(delivery.claims)
                    elif set(unclaimed) - self.owned:  # Only a duplicate may be acknowledged before the claim.
                        assert any(other.claims == delivery.claims for other in self.unsettled.values())
                case events.Subscribe(credits):
                    self.credits = credits

    def _check_resources(self):
        taken = Resources()
        for run in self.running:
            taken = taken.plus(run.shape.takes(NODE))
        assert taken.fits_in(NODE)
        gpus = [gpu for run in self.running for gpu in run.devices.gpus]
        assert len(set(gpus)) == len(gpus) == taken.gpus
        cpus = [cpu for run in self.running for cpu in run.devices.cpus]
        assert len(set(cpus)) == len(cpus) == sum(run.shape.cores for run in self.running if run.shape.nodes == 1)

    def _deliver(self):
        for shape, messages in self.queues.items():
            while messages and Counter(one.queue for one in self.unsettled.values())[shape] < self.credits.get(
                shape, 0
            ):
                delivery = Delivery(shape, messages.popleft(), None, next(self._numbers))
                self.unsettled[delivery.tag] = delivery
                self.handle(events.Delivered(delivery))

    def _end_runs(self):
        for run in [run for run, end in self.running.items() if end <= self.now]:
            del self.running[run]
            run.status, run.ended = 0, self.now
            self.results.append({"id": run.grant.id, "ticket": run.grant.ticket})
            self.handle(events.RunEnded(run, may_start=True))

    def _sync(self):
        if not (report := self.report):
            self.report, self.results = Report(results=self.results), []
            self.claims.fill(self.report, self._time_left, reconcile=True)
            return
        for result in report.results:
            self.owned.remove((result["id"], self.tickets.pop(result["id"])))
        for claim in report.returns:
            self.owned.remove(claim)
            self.publish(claim[0])
        assert set(report.jobs) == self.owned, "the agent and the ledger disagree on what it has"
        granted = [(job, ticket) for job, ticket, _ in report.claims if self.tickets.get(job) == ticket]
        self.owned.update(granted)
        self.refused += len(report.claims) - len(granted)
        backlog = {shape: [] for shape in self.queues}
        for job, ticket in self.tickets.items() - self.owned:
            backlog[self.shapes[job]].append(ticket)
        views = [QueueView(shape, len(queued), True, True, min(queued, default=0)) for shape, queued in backlog.items()]
        grants = [Grant(job, ticket, {}, "", {}, 1, [], False, []) for job, ticket in granted]
        self.report = None
        self.handle(events.Answered(report, Answer("work", grants, [], views, True, False, []), may_start=True))


@pytest.mark.parametrize("seed", range(15))
def test_every_job_starts_once_within_the_nodes_resources(seed):
    world = World(seed, Random(seed).choices(SHAPES[: 1 + seed % len(SHAPES)], k=40))
    world.run(60)
    assert world.is_over
    assert sorted(world.started) == sorted(world.shapes)
    assert world.node.free == NODE and world.claims.is_empty


@pytest.mark.parametrize("seed", range(10))
def test_an_agent_that_stops_claiming_gives_back_all_that_has_not_started(seed):
    world = World(seed, ["cores=1"] * 300, run_times=[0.01])
    world.run(0.3 + seed / 50)
    world.run(1, claiming=False)
    assert 0 < len(world.started) < 300
    assert not (world.owned or world.unsettled or world.credits) and world.node.free == NODE
    published = {claim for message in world.queues["cores=1"] for claim in message}
    assert published >= world.tickets.items()


@pytest.mark.parametrize("seed", range(5))
def test_a_wide_job_is_not_starved_by_narrow_ones_and_priority_goes_first(seed):
    world = World(seed, ["cores=1"] * 60 + ["cores=8", "cores=1 priority=2"], run_times=[0.3, 0.5])
    world.run(60)
    assert world.started.index("b/61") < world.started.index("b/60") < 20


@pytest.mark.parametrize("seed", range(5))
def test_the_messages_of_recalled_jobs_are_dropped_without_asking_the_ledger_for_each(seed):
    world = World(seed, ["cores=1"] * 200, run_times=[0.5])
    for job in world.shapes:
        world.publish(job)
    world.run(60)
    assert sorted(world.started) == sorted(world.shapes)
    assert world.refused < 50


def test_a_job_that_needs_more_time_than_is_left_is_not_taken():
    world = World(0, ["cores=1 time=100", "cores=1 time=10"], time_left=50)
    world.run(3)
    assert [parse_shape(world.shapes[job]).time for job in world.started] == [10]
