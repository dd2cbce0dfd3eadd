"""Batches that compete for a site's cores, played against queues that hand out their jobs in order."""

from collections import Counter, deque
from random import Random

import pytest

from pilotq.config.site import Site
from pilotq.model.records import Backlog, Capacity, Group, Snapshot
from pilotq.model.resources import Resources
from pilotq.scheduler.dispatch.dispatcher import Dispatcher, QueueStates
from support.basics import examples

QUEUE, SLOTS = "cores=1", 12


class World:
    def __init__(self, seed):
        self.rng, self.now, self.queue, self.running = Random(seed), 0.0, deque(), []
        self.ready, self.run_times, self.slot_seconds = Counter(), {}, Counter()

    def submit(self, batch, jobs, run_time):
        self.ready[batch], self.run_times[batch] = jobs, run_time

    def run(self, seconds):
        for _ in range(seconds * 2):
            self.now += 0.5
            self.running = [(batch, end) for batch, end in self.running if end > self.now]
            for _ in range(2):
                while self.queue and len(self.running) < SLOTS:
                    batch = self.queue.popleft()
                    self.running.append((batch, self.now + self.run_times[batch] * self.rng.uniform(0.5, 1.5)))
                self._dispatch()
            self.slot_seconds.update(batch for batch, _ in self.running)

    def _dispatch(self):
        queued, running = Counter(self.queue), Counter(batch for batch, _ in self.running)
        groups = [
            Group(batch, QUEUE, 0, ready, +Counter(s=queued[batch]), +Counter(s=running[batch]), self.run_times[batch])
            for batch, ready in self.ready.items()
        ]
        capacity = Capacity(1, Resources(SLOTS), 0, {QUEUE: Backlog(len(self.queue), 1)})
        dispatcher = Dispatcher(
            {"s": Site("s", cores_per_node=SLOTS)}, Snapshot(self.now, groups, {"s": capacity}), {QUEUE: {"s": QUEUE}}
        )
        for recall in dispatcher.recalls:
            self.queue.reverse()
            for _ in range(recall.jobs):
                self.queue.remove(recall.batch)
            self.queue.reverse()
            self.ready[recall.batch] += recall.jobs
        for assignment in dispatcher.assignments:
            self.queue += [assignment.batch] * assignment.jobs
            self.ready[assignment.batch] -= assignment.jobs


@pytest.mark.parametrize("seed", range(examples(10)))
def test_batches_share_the_slots_evenly_whatever_their_run_times_and_no_slot_idles(seed):
    world = World(seed)
    for batch in "abc":
        world.submit(batch, 20_000, world.rng.choice((2, 5, 20)))
        world.run(30)
    world.slot_seconds.clear()
    world.run(100)
    assert world.slot_seconds.total() == 200 * SLOTS
    assert all(0.25 < used / world.slot_seconds.total() < 0.42 for used in world.slot_seconds.values())


def test_a_small_batch_gets_the_next_slots_that_come_free():
    world = World(0)
    world.submit("large", 20_000, 60)
    world.run(20)
    assert len(world.queue) > 100
    world.submit("small", 5, 1000)
    world.run(70)
    assert sum(batch == "small" for batch, _ in world.running) == 5


def queued_for_an_empty_node(queues, run_time, stalled=(), blocked=()):
    """The jobs that each batch is given when all that ran on 8 cores have ended at once."""
    groups = [Group(batch, queue, 0, 1000, Counter(), Counter(), run_time) for batch, queue in queues.items()]
    capacity = Capacity(1, Resources(8), 0, dict.fromkeys(queues.values(), Backlog(0, 0)))
    dispatcher = Dispatcher(
        {"s": Site("s", cores_per_node=8)},
        Snapshot(0, groups, {"s": capacity}),
        {queue: {"s": queue} for queue in queues.values()},
        QueueStates([("s", queue) for queue in stalled], [("s", queue) for queue in blocked]),
    )
    return {assignment.batch: assignment.jobs for assignment in dispatcher.assignments}


@pytest.mark.parametrize(("preferred", "share"), [("cores=2", 2), ("cores=4", 1), ("cores=1 time=600", 4)])
@pytest.mark.parametrize(("run_time", "stalled"), [(0.3, []), (60, []), (0.01, [QUEUE])])
def test_a_queue_that_agents_prefer_holds_only_its_share_while_another_batch_lacks_cores(
    preferred, share, run_time, stalled
):
    queued = queued_for_an_empty_node({"first": preferred, "second": QUEUE}, run_time, stalled)
    assert queued["first"] == share
    assert queued["second"] > 4


def test_short_jobs_are_queued_ahead_while_every_queue_moves():
    assert queued_for_an_empty_node({"first": "cores=2", "second": QUEUE}, 0.01)["first"] > 100


@pytest.mark.parametrize("run_time", [0.01, 60])
@pytest.mark.parametrize(("blocked", "other"), [("cores=1 time=600", QUEUE), (QUEUE, "cores=1 time=600")])
def test_a_blocked_queue_keeps_one_job_and_leaves_all_cores_to_the_others(blocked, other, run_time):
    queued = queued_for_an_empty_node({"first": blocked, "second": other}, run_time, [blocked], [blocked])
    assert queued["first"] == 1
    assert queued["second"] >= 8
