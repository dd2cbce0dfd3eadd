"""Where a batch system renumbers nodes, a block either gives some back or runs jobs that span them."""

import pytest

from pilotq.ledger.leader import Assignment
from pilotq.ledger.sync import Report
from support.ledger.play import Play

WIDE = "cores=1 nodes=2"


def idle_block(play):
    agents = [play.new_agent("east") for _ in range(4)]
    for agent in [*agents, agents[0]]:
        agent.ledger.sync(Report())
    play.store.get("hset", "block:block-east", "first_agent", agents[0].name)
    return agents


def claim_wide_job(play, agent):
    play.store_jobs("b", [{"name": "wide", "nodes": 2, "cores": 1}])
    ((job,),) = play.leader.dispatch([Assignment("b", WIDE, "east", 1)])
    play.leader.list_queue("east", WIDE, listed=True)
    is_shown = bool(agent.ledger.sync(Report()).queues)
    return is_shown, bool(agent.ledger.sync(Report(claims=[(job.id, job.ticket, True)])).grants)


@pytest.mark.parametrize("renumbers", [False, True])
def test_no_job_spans_a_block_that_has_shrunk(servers, renumbers):
    play = Play(servers, 0)
    agents = idle_block(play)
    assert play.leader.begin_give_back("block-east", [agents[3].name], 60, renumbers=renumbers)
    assert claim_wide_job(play, agents[0]) == (not renumbers, not renumbers)


@pytest.mark.parametrize("renumbers", [False, True])
def test_no_block_shrinks_under_a_job_that_spans_it(servers, renumbers):
    play = Play(servers, 0)
    agents = idle_block(play)
    assert claim_wide_job(play, agents[0]) == (True, True)
    leaving = play.leader.begin_give_back("block-east", [one.name for one in agents[1:]], 60, renumbers=renumbers)
    assert len(leaving) == (0 if renumbers else 2)
