"""The block manager's decisions, against a batch system and a ledger that are a few lines of Python."""

import itertools
from random import Random

import pytest

from pilotq.config.digests import block_digest
from pilotq.config.queue_limits import QueueLimits
from pilotq.ledger.store.fields import as_text
from pilotq.lrm.model import BlockRequest, BlockStatus
from pilotq.model.records import BlockRecord, Capacity, Group, SiteRecord, Snapshot
from pilotq.model.states import RequestedState
from pilotq.model.transitions import BLOCK_TRANSITIONS, legal_pairs
from pilotq.remote.errors import SiteError, SubmitRefused
from pilotq.scheduler.blocks import events
from pilotq.scheduler.blocks.decisions import FAILED_LOGS_KEPT, BlockDecisions
from pilotq.scheduler.blocks.planner_input import PlannerInput
from pilotq.scheduler.planning.model import Conditions
from pilotq.scheduler.planning.planner import plan_blocks
from support.basics import examples
from support.planning import cluster

SITE = cluster(max_nodes=8, poll_interval=10.0)


class World:
    """`odds` are those that a block is refused, dies at its start or is preempted, and that a listing fails."""

    def __init__(self, seed, **odds):
        self.rng, self.odds, self.now, self.decisions = Random(seed), odds, 1000.0, BlockDecisions(SITE)
        self.jobs, self.requested, self._numbers = 500, None, itertools.count(1)
        self.refusal = self.obstacle = lambda request: None  # They give the words for a block that is over a limit.
        self.stated = QueueLimits()
        self.ledger, self.queue, self.logs, self.actions = {}, {}, set(), []

    def happens(self, fault):
        return self.rng.random() < self.odds.get(fault, 0)

    def live(self):
        return [BlockRecord(name, dict(fields)) for name, fields in self.ledger.items() if fields["state"] != "ended"]

    def times_of(self, kind):
        return [at for at, action in self.actions if isinstance(action, kind)]

    def run(self, seconds):
        for _ in range(seconds // 2):
            self.now += 2
            self._run_batch_system()
            for _ in range(10):
                self._round()
                assert sum(block.nodes for block in self.live()) <= SITE.max_nodes
                if not self.decisions.look_again:
                    break
            else:
                pytest.fail("the decisions never came to rest")

    def _round(self):
        groups = [Group("b", "cores=1", ready=self.jobs)] if self.jobs else []
        snapshot, blocks, breaker = (
            Snapshot(self.now, groups, {SITE.name: Capacity()}),
            self.live(),
            self.decisions.breaker,
        )
        given = PlannerInput({SITE.name: SITE}, snapshot, {SITE.name: blocks}, {SITE.name: SiteRecord({})})
        views = given.views(SITE.name, blocks)
        learned = self.decisions.learned
        site = learned.at(self.now).applied_to(SITE)
        plan = plan_blocks(
            site, given.demand(SITE.name), views, self.now, Conditions(allowance=breaker.allowance(self.now))
        )
        self._handle(events.LedgerRead(snapshot, blocks, breaker, plan, self.requested, learned=learned))

    def _run_batch_system(self):
        for name, status in self.queue.items():
            fields = self.ledger[name]
            if status.state == "queued" and not status.reason and self.rng.random() < 0.2:
                self.logs.add(name)
                self.queue[name] = BlockStatus(name, *(("ended", "FAILED") if self.happens("dies") else ("running",)))
            elif status.state == "running" and fields["state"] == "queued":
                fields |= {"state": "running", "agents": fields["nodes"], "joined": fields["nodes"]}
                fields |= dict.fromkeys(("started", "idle_since"), str(self.now))
            elif fields["state"] == "ending" and self.odds.get("lingers"):
                fields["agents"] = "0"
            elif status.state == "running" and (fields["state"] == "ending" or self.happens("preempted")):
                fields["agents"], self.queue[name] = "0", BlockStatus(name, "ended", "PREEMPTED")

    def _handle(self, event):
        for action in self.decisions.handle(event, self.now):
            self.actions.append((self.now, action))
            if result := self._perform(action):
                self._handle(result)

    def _perform(self, action):
        match action:
            case events.Submit(new):
                request = BlockRequest("", new.nodes, new.walltime)
                if self.happens("refused"):
                    return events.Refused(SubmitRefused("no"), request)
                if words := self.refusal(request):
                    return events.Refused(SubmitRefused(words), request)
                name = f"pq-{next(self._numbers)}"
                fields = {"nodes": new.nodes, "walltime": new.walltime, "reason": new.reason, "submitted": self.now}
                self.ledger[name] = as_text(
                    fields | {"state": "queued", "lrm_id": name, "settings": block_digest(SITE)}
                )
                self.queue[name] = BlockStatus(name, "queued", self.obstacle(request) or "")
                return events.Submitted()
            case events.Poll(blocks):
                if self.happens("silent"):
                    return events.ListingFailed(SiteError("no answer"))
                return events.Listed(blocks, {block.id: self.queue[block.id] for block in blocks})
            case events.Update(block, change, expect):
                before = self.ledger[block.id]["state"]
                if expect and before not in expect:
                    return None
                assert change.state in (None, before) or (before, change.state) in legal_pairs(BLOCK_TRANSITIONS)
                assert change.state != "ended" or self.queue[block.id].state == "ended", (
                    "a living block was written off"
                )
                fields = self.ledger[block.id] | as_text(change.fields) | {"state": change.state or before}
                self.ledger[block.id] = {name: value for name, value in fields.items() if value is not False}
                return events.Updated(action)
            case events.Cancel(ids):
                assert all(self.ledger[name]["state"] == "ending" for name in ids)
                if not self.odds.get("lingers"):
                    self.queue |= {name: BlockStatus(name, "ended", "CANCELLED") for name in ids}
                return events.Cancelled(ids)
            case events.ReadLimits():
                return events.LimitsRead(action, self.stated)
            case events.ReadLog(update):
                return events.LogRead(update, "ImportError")
            case events.RemoveFiles(name, keep_log=False):
                self.logs.discard(name)
        return None


@pytest.mark.parametrize("seed", range(examples(4)))
@pytest.mark.parametrize("ending", ["the jobs end", "down"])
def test_whatever_fails_meanwhile_the_site_fills_up_and_no_block_is_left_over(seed, ending):
    world = World(seed, refused=0.1, dies=0.2, preempted=0.02, silent=0.3)
    world.run(100)
    world.odds = {}
    world.run(400)
    assert sum(block.nodes for block in world.live() if block.state == "running") == SITE.max_nodes
    assert not world.decisions.breaker.is_open
    world.jobs, world.requested = (0, None) if ending == "the jobs end" else (world.jobs, RequestedState.DOWN)
    world.run(160)
    assert not world.live() and {status.state for status in world.queue.values()} == {"ended"}


def test_one_block_is_tried_after_each_refusal_and_the_pauses_double():
    world = World(0, refused=1)
    world.run(320)
    assert [later - earlier for earlier, later in itertools.pairwise(world.times_of(events.Submit))] == [
        20,
        40,
        80,
        160,
    ]


def test_blocks_that_die_are_reported_and_leave_exactly_five_logs():
    world = World(0, dies=1)
    world.run(150)
    world.requested = RequestedState.DOWN
    world.run(30)
    assert len(world.ledger) > 8 and len(world.logs) == FAILED_LOGS_KEPT
    assert world.decisions.breaker.error.endswith("it ended before any agent connected (FAILED)\nImportError")


def test_nothing_is_submitted_cancelled_or_written_off_while_listings_fail():
    world = World(0)
    world.run(60)
    world.odds, before = {"silent": 1, "preempted": 1}, len(world.ledger)
    world.run(12)
    world.actions.clear()
    world.run(50)
    assert len(world.live()) == before and not world.times_of(events.Submit | events.Cancel)
    assert world.decisions.listing_error


def test_a_block_that_lingers_is_cancelled_again_after_ever_longer_pauses():
    world = World(0, lingers=1)
    world.run(60)
    world.requested = RequestedState.DOWN
    world.run(400)
    name = world.live()[0].id
    times = [at for at, action in world.actions if isinstance(action, events.Cancel) and name in action.lrm_ids]
    pauses = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert [pause // 10 for pause in pauses] == [1, 2, 4, 8, 16]


def test_settled_blocks_are_polled_once_in_each_interval():
    world = World(0)
    world.run(100)
    world.actions.clear()
    world.run(100)
    assert len(world.times_of(events.Poll)) == 10


def running(world):
    return [block for block in world.live() if block.state == "running"]


@pytest.mark.parametrize("jobs", [1, 2, 3])
def test_a_limit_on_jobs_breaks_no_site_and_leaves_it_its_nodes(jobs):
    world = World(jobs)
    world.refusal = lambda _: len(world.live()) >= jobs and "QOSMaxSubmitJobPerUserLimit"
    world.run(200)
    assert sum(block.nodes for block in running(world)) == SITE.max_nodes
    assert not world.decisions.breaker.is_open and len(world.times_of(events.Submit)) <= jobs + 3


@pytest.mark.parametrize("how", ["refusal", "obstacle"])
@pytest.mark.parametrize(
    ("is_over", "words", "stated"),
    [
        (lambda block: block.walltime > 1000, "QOSMaxWallDurationPerJobLimit", QueueLimits()),
        (lambda block: block.walltime > 1000, "QOSMaxWallDurationPerJobLimit", QueueLimits(longest=1000)),
        (lambda block: block.nodes < 4, "QOSMinNode", QueueLimits(narrowest=4)),
    ],
)
def test_blocks_are_brought_within_a_limit_whether_or_not_it_is_stated(how, is_over, words, stated):
    world = World(0)
    world.stated = stated
    setattr(world, how, lambda request: is_over(request) and words)
    world.run(100)
    assert sum(block.nodes for block in running(world)) == SITE.max_nodes and not world.decisions.breaker.is_open


@pytest.mark.parametrize("words", ["QOSMinGRES", "InvalidAccount", "QOSMaxMemoryPerJob"])
def test_a_block_that_no_other_could_replace_breaks_the_site(words):
    world = World(0)
    world.obstacle = lambda _: words
    world.run(100)
    assert f"will never start it: {words}" in world.decisions.breaker.error and world.decisions.refusal.permanent
