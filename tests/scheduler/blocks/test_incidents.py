"""Four things that went wrong with Coasters, from its users' own settings. Jobs wait on a gate, not for minutes."""

import os
import time
from collections import Counter

import pytest

from support.basics import wait_for


def test_idle_workers_199_run_at_once_and_none_leaves_while_work_waits(stage, lab):
    # The block must outlast the jobs however long the 199 processes take to start.
    times = {"job_time": "2s", "idle_timeout": "1s", "min_block_time": "24h", "max_block_time": "24h"}
    lab.configure(cluster=stage.imported("idle-workers") | times)
    os.mkfifo(lab.dir / "gate")
    with open(lab.dir / "gate", "r+b", buffering=0) as gate:
        lab.run("submit --batch b --array 1-200 -- sh -c", "head -c1 gate")
        lab.wait_until("b", running=199)
        wait_for(lambda: len(lab.processes("head -c1 gate")) >= 199, "199 processes", interval=0.5)
        all_running = time.monotonic()
        assert "199 jobs run, which is max_jobs" in lab.run("why b").stdout
        wait_for(lambda: time.monotonic() - all_running > 2, "the jobs' stated time, and idle_timeout, to pass")
        assert lab.json("status b")["jobs"]["running"] == 199
        gate.write(b"x" * 200)
        lab.run("wait b")
    assert {job["attempts"] for job in lab.jobs("b").values()} == {1}
    assert [block["nodes"] for block in stage.blocks()] == [199]


@pytest.mark.cluster
def test_three_active_every_node_of_a_block_works_and_a_dead_agent_takes_no_other(slurm, lab):
    slurm.configure(**slurm.imported("three-active") | {"lrm": "slurm", "max_blocks": 1, "lease": "10s"})
    slurm.hold("b", 20)
    lab.wait_until("b", running=20)
    (block,) = slurm.blocks()
    assert (block["nodes"], block["agents"], slurm.queue("%D")) == (3, 3, ["3"])

    held = Counter(job.fields["agent"] for job in lab.reader.batch_jobs("b"))
    victim = lab.reader.block(block["id"]).fields["first_agent"]  # The other nodes must not be given back meanwhile.
    lost = held[victim]
    pid = int(lab.reader.agents()[victim]["pid"])
    next(agent for agent in lab.agents() if agent.pid == pid).kill()
    lab.open("b")
    lab.run("wait b")
    assert Counter(job["attempts"] for job in lab.jobs("b").values()) == {1: 20 - lost, 2: lost}
    assert {job["block"] for job in lab.jobs("b").values()} == {block["id"]}


@pytest.mark.cluster
def test_big_blocks_ask_for_199_nodes_and_shrink_with_the_demand(slurm, lab):
    """The blocks are wider than this cluster, so they stay queued. Their reason is made that of a large, busy one."""
    slurm.command("squeue", 'set -o pipefail; "$real" "$@" | sed -E "s/Partition(Config|NodeLimit)/Resources/"')
    slurm.configure(**slurm.imported("big-blocks") | {"lrm": "slurm", "queue": "main", "idle_timeout": "4s"})
    lab.run("submit --batch many --time 5m --array 1-5329 -- true")
    slurm.wait_for_blocks(5, "queued")
    assert sorted(map(int, slurm.queue("%D"))) == [8, 24, 40, 56, 71]
    lab.run("submit --batch some --time 5m --array 1-30 -- true")
    lab.run("submit --batch one --time 5m -- true")
    assert len(slurm.blocks()) == 5
    lab.run("cancel many")
    wait_for(lambda: sorted(map(int, slurm.queue("%D"))) == [8, 24], "the surplus to be cancelled", interval=0.2)
    lab.run("cancel some")
    lab.run("wait one")
    assert slurm.queue("%D") == ["1"]


# Cobalt's commands, over a folder with a file for each job. A new job is left out of the first three listings.
QSUB = r"""
cd "$lab/queue"; id=$((100 + $(wc -l <../submitted))); script=$OLDPWD/${!#}
cat "$script" >"../script$id"; echo "$id" >>../submitted
echo "$id queued $(basename "$script" .sh)" >"$id"; : >"../polls$id"
[ -e ../hold ] || { bash "$script" </dev/null >/dev/null 2>&1; rm "$id"; }
echo "$id"
"""
QSTAT = r"""
cd "$lab/queue"; echo "JobID  State  JobName"; echo "====================="
for id in $(ls); do echo >>"../polls$id"; (($(wc -l <"../polls$id") <= 3)) || cat "$id"; done
"""
QDEL = 'cd "$lab/queue"; rm "$@"'


@pytest.fixture
def cobalt(stage, lab):
    (lab.dir / "queue").mkdir()
    lab.write("submitted", "")
    for name, body in {"qsub": QSUB, "qstat": QSTAT, "qdel": QDEL}.items():
        stage.command(name, body)
    return stage


def test_ended_prematurely_one_block_outlasts_late_listings_and_can_be_cancelled(cobalt, lab):
    lab.configure(cluster=cobalt.imported("ended-prematurely") | {"replicate_after": "1s"})
    lab.open("hold")
    lab.run("submit --batch b --time 5m --array 1-256 -- true")
    wait_for(lambda: len(lab.lines("polls100")) > 3, "the block to be listed")
    assert [(block["state"], block["nodes"]) for block in cobalt.blocks()] == [("queued", 64)]
    assert {"#COBALT -n 64", "#COBALT -A HTCScienceApps", "#COBALT --kernel zeptoos"} <= set(lab.lines("script100"))
    lab.run("cancel b")
    cobalt.wait_for_blocks(1, "ended")
    assert (lab.lines("submitted"), os.listdir(lab.dir / "queue")) == (["100"], [])


def test_ended_prematurely_one_error_for_the_block_and_none_for_its_jobs(cobalt, lab):
    setup = ["echo 'zoid: the kernel did not boot' >&2; false"]
    lab.configure(cluster=cobalt.imported("ended-prematurely") | {"setup": setup, "poll_interval": "0.5s"})
    lab.run("submit --batch b --time 5m --array 1-256 -- true")
    cobalt.wait_for_failures(1)
    said = lab.run("why b").stdout
    assert said.startswith("256 pending")
    assert said.count("the kernel did not boot") == 1
    assert {(job["attempts"], job["reason"]) for job in lab.jobs("b").values()} == {(0, None)}
    lab.run("cancel b")
    assert cobalt.log().count("the kernel did not boot") <= len(lab.lines("submitted"))
