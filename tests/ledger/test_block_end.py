"""However large a block is, the call that ends it does a bounded amount of work."""

from pilotq.client.inspect.usage import usage
from pilotq.ledger.leader import Assignment
from pilotq.ledger.sync import Report
from pilotq.model.states import BlockState
from support.ledger.play import REASON, Play
from support.recount import Dump, discrepancies


def test_the_jobs_of_a_large_block_are_requeued_in_steps(servers):
    play = Play(servers, 0)
    play.store_jobs("b", [{}] * 3000)
    for _ in range(30):
        (jobs,) = play.leader.dispatch([Assignment("b", "cores=1", "east", 100)])
        play.new_agent("east").ledger.sync(Report(claims=[(job.id, job.ticket, True) for job in jobs]))
    assert play.leader.put_block("block-east", "ended", {"reason": REASON})
    assert 0 < play.reader.counts()["ready"] <= 600
    play.editor.finish_deferred_steps()
    assert play.reader.counts()["ready"] == 3000
    assert str(play.reader.job("b/1").reason) == "its block block-east ended: a reason"
    assert not discrepancies(Dump.of(play.store))


def test_usage_counts_the_blocks_whose_records_were_dropped(servers):
    play = Play(servers, 0)
    play.store.get("rpush", "blocks", *["old"] * 10_000)
    fields = {"site": "east", "state": "ended", "nodes": 2, "cores_per_node": 4, "started": 3600, "ended": 7200}
    play.store.get("hset", "block:old", None, None, fields)
    play.leader.put_block("new", BlockState.SUBMITTING, {"site": "east"})
    play.leader.put_block("new", BlockState.ENDED, {})
    assert not play.reader.block("old") and usage(play.reader)["core_hours"]["total"] == 8
