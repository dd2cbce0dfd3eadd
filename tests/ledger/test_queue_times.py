"""An agent gets a job only if it has the time left that the scheduler has set for the job's queue."""

import time

import pytest

from pilotq.ledger.leader import Assignment
from pilotq.ledger.sync import Report
from support.ledger.play import Play

SHAPE = "cores=1"


def queued_job(play):
    play.store_jobs("b", [{"name": "one"}])
    [[job]] = play.leader.dispatch([Assignment("b", SHAPE, "east", 1)])
    return job


@pytest.mark.parametrize(("left", "basis", "granted"), [(700, "", True), (500, "", False), (500, "trial", True)])
def test_only_a_trial_block_takes_a_job_with_less_time(servers, left, basis, granted):
    play = Play(servers, 0)
    job, agent = queued_job(play), play.new_agent("east")
    play.leader.set_queue_time("east", SHAPE, 600.0)
    assert [view.time for view in agent.ledger.sync(Report()).queues] == [600]
    play.store.get("hset", "block:block-east", "basis", basis)
    answer = agent.ledger.sync(Report(claims=[(job.id, job.ticket, True)], time_left=left))
    assert bool(answer.grants) == granted
    assert play.reader.job(job.id).state == ("running" if granted else "ready")


def test_running_jobs_count_with_their_age(servers):
    play = Play(servers, 0)
    job, agent = queued_job(play), play.new_agent("east")
    agent.ledger.sync(Report(claims=[(job.id, job.ticket, False)]))
    agent.ledger.sync(Report(starts=[(job.id, job.ticket, time.monotonic() - 500, 0)]))
    ((stage,),) = [group.by_stage for group in play.reader.snapshot(()).groups]
    assert (stage.runs.running, stage.runs.mean_age) == (1, pytest.approx(500, abs=30))
