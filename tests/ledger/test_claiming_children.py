"""A child goes straight to its parent's agent, but only where that takes nothing from another job."""

import time

import pytest

from pilotq.config.jobs.placement import ShapeClassifier
from pilotq.ledger.leader import Assignment
from pilotq.ledger.submitting.admission import admit
from pilotq.ledger.submitting.spool import NewJob, Spool
from pilotq.ledger.sync import Report
from support.ledger.play import SITES, Play
from support.recount import Dump, discrepancies

SHAPE = "cores=1"


class Family:
    """b/parent is running, and the given jobs are stored beside it."""

    def __init__(self, servers, jobs):
        self.play = play = Play(servers, 0)
        new_jobs = [
            NewJob({"command": "true", "name": name} | job, "") for name, job in ({"parent": {}} | jobs).items()
        ]
        admit(play.store, "b", Spool("b", new_jobs, ShapeClassifier(SITES)), {})
        height = max(group.height for group in play.reader.snapshot(()).groups)
        [[self.parent]] = play.leader.dispatch([Assignment("b", SHAPE, "east", 1, height=height)])
        self.agent = play.new_agent("east")
        self.agent.ledger.sync(Report(claims=[(self.parent.id, self.parent.ticket, True)]))

    def end_parent(self, **more):
        now = time.monotonic()
        result = {"id": self.parent.id, "ticket": self.parent.ticket, "started": now, "ended": now, "log_from": 0}
        return self.sync(Report(results=[result | {"outcome": "done"}], **{"freed": [SHAPE]} | more))

    def sync(self, report):
        answer = self.agent.ledger.sync(report)
        assert not discrepancies(Dump.of(self.play.store))
        return [(queue, grant.id) for queue, grant in answer.children]

    @property
    def child(self):
        fields = self.play.reader.job("b/child").fields
        return fields["state"], fields.get("holder"), int(fields.get("attempts", 0))


CHILD = {"after": ["parent"]}


def test_the_child_is_claimed_ahead_and_goes_back_if_the_answer_was_lost(servers):
    family = Family(servers, {"child": CHILD})
    assert family.end_parent() == [(SHAPE, "b/child")]
    assert family.child == ("queued", family.agent.name, 0)
    assert family.end_parent(jobs=[]) == []
    assert family.child == ("ready", None, 0)


@pytest.mark.parametrize(
    ("jobs", "report"),
    [
        ({"child": CHILD, "earlier": {}}, {}),
        ({"child": CHILD, "twin": CHILD}, {}),
        ({"child": CHILD | {"cores": 2}}, {}),
        ({"child": CHILD}, {"freed": []}),
        ({"child": CHILD}, {"closing": True}),
    ],
    ids=["another job waits", "too many children", "another shape", "no room is offered", "the agent is closing"],
)
def test_otherwise_it_waits_its_turn(servers, jobs, report):
    family = Family(servers, jobs)
    assert family.end_parent(**report) == []
    assert family.child == ("ready", None, 0)


def test_a_paused_batch_starts_no_child(servers):
    family = Family(servers, {"child": CHILD})
    family.play.store.get("hset", "batch:b", "paused", "by its failures")
    assert family.end_parent() == []
    assert family.child == ("ready", None, 0)
