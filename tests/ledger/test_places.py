"""Agents fill their places under a cap by themselves. The real claiming code meets the real ledger."""

import math
import time
from random import Random

import pytest

from pilotq.agent.claiming import events
from pilotq.agent.claiming.claims import Claims
from pilotq.agent.claiming.node_resources import NodeResources
from pilotq.ledger.leader import Assignment
from pilotq.ledger.sync import Report
from pilotq.model.resources import Resources
from pilotq.queues.consumer import Delivery
from support.ledger.play import SITES, Play
from support.recount import Dump, discrepancies

CAP, JOBS, SHAPE = 3, 150, "cores=1"


class Node:
    def __init__(self, play, messages):
        self.messages = messages
        self.ledger = play.new_agent("east").ledger
        self.claims = Claims(SITES[0], NodeResources(Resources(cores=8)))
        self.running, self.ended, self.started, self.flight, self.successors = [], [], [], None, 0

    def handle(self, event, now):
        for action in self.claims.handle(event, now):
            if isinstance(action, events.Start):
                action.run.started = now
                self.running.append(action.run)
                self.started += [action.run] * action.prefetched
            elif isinstance(action, events.Settle) and not action.taken:
                self.messages.append(action.delivery)

    def end_one(self, now):
        if self.running:
            run = self.running.pop(0)
            run.status, run.ended = 0, now
            self.ended.append(run)
            self.handle(events.RunEnded(run, True), now)

    def sync(self, now, held):
        """The answer comes with the next turn. The last results are `held` back, as they are in a block."""
        if self.flight:
            self.successors += sum(len(grants) for grants, _ in self.flight[1].successors)
            self.handle(events.Answered(*self.flight, True), now)
            self.flight = None
            return
        clock, sent = time.monotonic(), max(len(self.ended) - held, 0)
        times = {"started": clock, "ended": clock, "log_from": 0, "outcome": "done"}
        report = Report(results=[{"id": run.grant.id, "ticket": run.grant.ticket} | times for run in self.ended[:sent]])
        report.starts = [(*run.claim, clock, 0) for run in self.started]
        self.ended, self.started = self.ended[sent:], []
        self.claims.fill(report, math.inf, reconcile=False)
        self.flight = report, self.ledger.sync(report)


@pytest.mark.parametrize("seed", range(3))
def test_no_more_jobs_run_than_the_cap_allows(servers, seed):
    play, random, now = Play(servers, seed), Random(seed), 0.0
    play.store_jobs("b", [{"name": str(number)} for number in range(JOBS)])
    play.editor.set_max_running("b", CAP)
    messages = []
    nodes, most = [Node(play, messages), Node(play, messages)], 0
    while play.reader.batch("b").unfinished:
        now += 0.002
        assert now < 20, "the jobs are stuck"
        node, move = random.choice(nodes), random.choice(("dispatch", "end", "end", "sync", "sync"))
        if move == "dispatch":
            for job in play.leader.dispatch([Assignment("b", SHAPE, "east", 1)])[0]:
                messages.append(Delivery(SHAPE, [(job.id, job.ticket)], None, job.ticket))
            if messages:
                node.handle(events.Delivered(messages.pop(0)), now)
        elif move == "end":
            node.end_one(now)
        else:
            node.sync(now, random.choice((0, 0, 2)))
        node.handle(events.Tick(list(node.running), math.inf, False), now)
        most = max(most, sum(len(one.running) for one in nodes))
    assert most == CAP and sum(node.successors for node in nodes) > JOBS / 3
    assert {job.fields["attempts"] for job in play.reader.batch_jobs("b")} == {"1"}
    assert not discrepancies(Dump.of(play.store))
