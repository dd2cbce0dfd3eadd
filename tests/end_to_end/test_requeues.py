"""A lost agent or a block's walltime requeues a job, and never fails it."""

import signal
from collections import Counter

import pytest

from support.basics import wait_for


def ledger_of(lab, batch="b"):
    return [(job["state"], job["attempts"], job["requeues"]) for job in lab.jobs(batch).values()]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_the_jobs_of_a_struck_agent_run_again_and_end_once(lab, blow):
    lab.local(cores=2, lease="3s")
    job = f"echo >> started; [ $PILOTQ_ATTEMPT = 2 ] || sleep 1000; {lab.until()}; echo {{index}} >> ended"
    lab.run("submit --batch b --array 1-2 -- sh -c", job)
    wait_for(lambda: len(lab.lines("started")) == 2)
    (agent,) = lab.agents()
    agent.send_signal(blow)
    wait_for(lambda: len(lab.lines("started")) == 4, "the jobs to start again")
    lab.open()
    lab.run("wait b")
    assert ledger_of(lab) == [("done", 2, 1)] * 2
    assert sorted(lab.lines("ended")) == ["1", "2"]
    wait_for(lambda: not lab.processes("sleep 1000"), "the first runs to be killed")


def test_blocks_that_expire_mid_run_are_replaced_and_fail_no_job(lab):
    lab.local(cores=1, max_nodes=4, max_block_nodes=1, max_block_time="5s")
    lab.run("run --batch b --array 1-120 -- sh -c", "sleep 0.3; echo {index} >> ended")
    assert set(lab.lines("ended")) == {str(n) for n in range(1, 121)}
    assert len(lab.reader.blocks()) > 4
    assert all(attempts == requeues + 1 for _, attempts, requeues in ledger_of(lab))


def test_a_job_cut_by_walltime_asks_for_more_and_fails_only_when_there_is_none(lab):
    lab.local(max_block_time="4s")
    jobs = [
        {"name": "once", "command": "[ $PILOTQ_ATTEMPT != 1 ] || sleep 1000"},
        # Without a time, it would reach the longest in one step or two, depending on how fast its first agent starts.
        {"name": "ever", "command": "sleep 1000", "time": 3.3},
    ]
    lab.run("run --batch b", lab.jsonl(jobs), status=1)
    once, ever = lab.jobs("b").values()
    assert (once["state"], once["attempts"], once["requeues"]) == ("done", 2, 1)
    assert lab.reader.job("b/once").shape.time > 0
    assert (ever["state"], ever["attempts"]) == ("failed", 2)
    assert "raise max_block_time, or give it a checkpoint" in ever["reason"]


def test_a_block_whose_set_up_is_slow_still_runs_the_job_that_it_came_for(lab):
    # The planner allows this block 10 seconds to start, and the job asks for all the rest.
    lab.local(max_block_time="200s", setup="sleep 11")
    lab.run("submit --batch b --time 170s -- true")
    wait_for(lambda: lab.reader.batch("b").counts["done"] or len(lab.reader.blocks()) > 1, "the job, or another block")
    assert len(lab.reader.blocks()) == 1


def test_a_job_of_unknown_length_leaves_an_old_block_to_short_ones(lab):
    lab.local(cores=2, max_block_time="1h", max_nodes=2)
    lab.run("submit --batch first --time 2m -- sh -c", lab.until())
    lab.wait_until("first", running=1)
    lab.run("run --batch short --time 10s -- true")
    lab.run("run --batch unknown -- true")
    first, short, unknown = (lab.jobs(batch)["1"]["block"] for batch in ("first", "short", "unknown"))
    assert first == short != unknown
    assert lab.reader.block(unknown).seconds("walltime") == 3600


def test_an_agent_takes_only_the_job_that_fits_its_time_left(lab):
    lab.configure(mine={"lrm": "manual"})
    jobs = [{"name": "long", "command": "true", "time": "40m"}, {"name": "short", "command": "true", "time": "5m"}]
    lab.run("submit --batch b", lab.jsonl(jobs))
    lab.start("agent --site mine --walltime 20m")
    lab.run("wait b/short")
    assert "they need 40m, and its agents have" in lab.run("why b/long").stdout
    lab.start("agent --site mine --walltime 1h")
    lab.run("wait b")
    assert len(Counter(job["block"] for job in lab.jobs("b").values())) == 2
