"""On real Slurm, a site has the blocks that its jobs can use, and no others."""

import pytest

from support.basics import wait_for

pytestmark = pytest.mark.cluster


def test_twenty_jobs_get_three_nodes_outlive_scancel_and_leave_an_empty_queue(slurm, lab):
    slurm.configure(max_nodes=3, idle_timeout="2s", poll_interval="30s")
    slurm.hold("b", 20, "--time", "5m")
    lab.wait_until("b", running=20)
    assert sum(map(int, slurm.queue("%D"))) == 3
    first = slurm.queue()
    assert sorted(row["lrm_id"] for row in lab.rows("blocks")) == sorted(first)

    slurm.ask("scancel", *first)
    wait_for(lambda: all(job["attempts"] >= 2 for job in lab.jobs("b").values()), "every job to start again")
    lab.open("b")
    lab.run("wait b")
    assert {(job["state"], job["attempts"] - job["requeues"]) for job in lab.jobs("b").values()} == {("done", 1)}
    slurm.wait_for_empty_queue()
    assert sum(block["nodes"] for block in slurm.blocks()) == 6
    assert ["CANCELLED" in block["reason"] for block in slurm.blocks()] == [True] * 3 + [False] * 3
    assert slurm.site()["health"] == "ok"


def test_jobs_that_come_one_by_one_use_the_queued_block_and_then_its_free_cores(slurm, lab):
    slurm.close_queue()
    slurm.hold("a", 1)
    slurm.wait_for_blocks(1, "queued")
    slurm.hold("b", 1)
    wait_for(lambda: "2 jobs" in slurm.site()["plan"], "a plan for both jobs")
    slurm.open_queue()
    for batch in "cdef":
        slurm.hold(batch, 1)
        lab.wait_until(batch, running=1)
    (block,) = slurm.blocks()
    assert (block["nodes"], block["busy_cores"]) == (1, 6)


def test_idle_blocks_end_and_the_busy_one_is_left_alone(slurm, lab):
    slurm.configure(cores_per_node=1, idle_timeout="2s")
    slurm.hold("long", 1)
    slurm.hold("short", 3)
    lab.wait_until("short", running=3)
    lab.wait_until("long", running=1)
    assert len(slurm.blocks("running")) == 4
    lab.open("short")
    slurm.wait_for_blocks(3, "ended")
    (job,) = lab.jobs("long").values()
    assert (job["state"], job["attempts"], slurm.queue("%j")) == ("running", 1, [job["block"]])


def test_waiting_blocks_are_cancelled_with_their_jobs_and_by_down(slurm, lab):
    slurm.close_queue()
    for batch, command in (("a", "cancel a"), ("b", "down")):
        slurm.hold(batch, 24)
        wait_for(lambda: slurm.queue("%T") == ["PENDING"] * 3, "three waiting blocks")
        lab.run(command)
        slurm.wait_for_empty_queue()
    assert [(block["state"], block["started"]) for block in slurm.blocks()] == [("ended", None)] * 6
    assert lab.json("status b")["jobs"]["cancelled"] == 0


def test_a_job_that_no_block_could_start_is_refused_with_the_limit(slurm, lab):
    slurm.configure(max_block_time="30m")
    for time in ("60m", "30m"):
        said = lab.run(f"submit --time {time} -- true", status=2).stderr
        assert "max_block_time is 30m, which leaves a job 28m after start-up and reserve" in said
    assert slurm.blocks() == []
    lab.run("run --time 28m -- true")
    assert [block["walltime"] for block in slurm.blocks()] == [1800]


def test_max_jobs_bounds_the_jobs_at_once_and_the_nodes(slurm, lab):
    slurm.configure(max_jobs=10)
    slurm.hold("b", 40)
    lab.wait_until("b", running=10)
    assert "10 jobs run, which is max_jobs" in lab.run("why b").stdout
    assert sum(map(int, slurm.queue("%D"))) == 2
    lab.open("b")
    lab.run("wait b")
    spans = [(job["started"], job["ended"]) for job in lab.jobs("b").values()]
    assert max(sum(start <= time < end for start, end in spans) for time, _ in spans) == 10


def test_max_node_hours_is_never_overbooked_and_why_names_it(slurm, lab):
    slurm.configure(max_node_hours=0.26, idle_timeout="1s")
    slurm.close_queue()
    slurm.hold("b", 32, "--time", "5m")
    wait_for(lambda: "max_node_hours is 0.26, and" in slurm.site().get("plan", "") and slurm.blocks("queued"))
    blocks = slurm.wait_for_blocks(2, "queued")
    assert 2 * 300 < sum(block["nodes"] * block["walltime"] for block in blocks) <= 0.26 * 3600

    lab.run("cancel b")
    slurm.wait_for_blocks(2, "ended")
    slurm.open_queue()
    slurm.hold("long", 1, "--time", "20m")
    (cause,) = lab.json("why long")["causes"]
    assert "max_node_hours is 0.26" in cause["cause"]
    assert "raise max_node_hours" in cause["advice"]
    slurm.wait_for_empty_queue()
