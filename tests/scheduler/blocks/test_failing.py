"""Blocks that fail to start are reported in their own words, and tried ever more rarely."""

import socket
from itertools import pairwise

import pytest

from support.basics import wait_for

pytestmark = pytest.mark.cluster


def untouched(lab, batch):
    return {(job["attempts"], job["requeues"], job["ended"]) for job in lab.jobs(batch).values()} == {(0, 0, None)}


def test_an_agent_that_cannot_be_imported_is_shown_and_probed_for_until_it_is_mended(slurm, lab):
    broken = lab.write("site-packages/msgpack.py", "raise ImportError('libfoo.so.1: cannot open shared object file')")
    slurm.configure(env={"PYTHONPATH": str(broken.parent)}, poll_interval="0.5s")
    lab.run("submit --batch b --array 1-24 -- true")
    slurm.wait_for_failures(2)
    slurm.close_queue()  # The next block then stays queued, so that it can be counted.
    wait_for(lambda: "PENDING" in slurm.queue("%T") and len(slurm.blocks("queued")) == 1, "the next try")
    assert slurm.queue("%T %D") == ["PENDING", "1"]
    assert lab.json("status")["sites"]["cluster"]["health"] == "broken"
    for command in ("status", "why b", f"logs {slurm.blocks('ended')[-1]['id']}"):
        assert lab.run(command).stdout.count("ImportError: libfoo.so.1") == 1
    assert untouched(lab, "b")
    broken.unlink()
    slurm.open_queue()
    lab.wait_until("b", done=24)
    wait_for(lambda: slurm.site()["health"] == "ok" and "error" not in slurm.site(), "the site to recover")
    assert "submitted: one smallest block" in slurm.log()


def test_refusals_back_off_are_shown_and_leave_no_files(slurm, lab):
    slurm.configure(poll_interval="0.1s")
    refuse_slowly = 'sleep 0.3; echo "sbatch: error: account x has expired" >&2; exit 1'
    slurm.command("sbatch", f'date +%s.%N >>"$lab/tries"; {refuse_slowly}')
    lab.run("submit --batch b --array 1-600 -- true")
    slurm.wait_for_failures(5)
    tries = [float(line) for line in lab.lines("tries")]
    pauses = [later - earlier - 0.3 for earlier, later in pairwise(tries[:5])]
    assert all(pause > 0.19 * 2**step for step, pause in enumerate(pauses)), pauses
    said = lab.run("why b").stdout
    assert "account x has expired" in said
    assert "set another project" in said
    wait_for(lambda: not slurm.files(), "the scripts to be removed")
    assert untouched(lab, "b")


def test_the_logs_of_failed_blocks_do_not_pile_up(slurm, lab):
    slurm.configure(cores_per_node=1, setup=["false"], spread=0, poll_interval="5s")
    slurm.hold("b", 9, "--time", "5m")
    wait_for(lambda: len(slurm.blocks("ended")) >= 9, "the blocks to fail")
    slurm.close_queue()  # A later block never starts, and so writes no log.
    wait_for(lambda: not any(block["started"] for block in slurm.blocks("queued")), "those that started to end")
    lab.run("down")
    assert [path.suffix for path in slurm.files()] == [".log"] * 5


def test_ten_preemptions_in_a_row_fail_no_job_and_never_break_the_site(slurm, lab):
    with open(slurm.cluster.env["SLURM_CONF"], "a") as settings:
        settings.write("PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\n")
        settings.write("PartitionName=urgent Nodes=ALL PriorityTier=9\n")
    slurm.cluster.outage()
    slurm.cluster.recover()
    slurm.hold("b", 2)
    for attempt in range(1, 11):
        wait_for(lambda n=attempt: {job["attempts"] for job in lab.jobs("b").values()} == {n}, f"start {attempt}")
        assert slurm.site()["health"] == "ok"
        slurm.ask("sbatch", "--partition=urgent", "--nodes=4", "--exclusive", "--output=/dev/null", "--wrap=true")
    wait_for(lambda: {job["attempts"] for job in lab.jobs("b").values()} == {11}, "the last start")
    lab.open("b")
    lab.run("wait b")
    assert [(job["state"], job["requeues"]) for job in lab.jobs("b").values()] == [("done", 10)] * 2
    assert ["PREEMPTED" in block["reason"] for block in slurm.wait_for_blocks(10, "ended")] == [True] * 10


def test_agents_that_cannot_connect_name_the_address_and_another_can_be_set(slurm, lab):
    port = int(lab.contact.redis.rpartition(":")[2].partition("/")[0])
    with socket.socket() as deaf:
        try:
            deaf.bind(("127.0.0.2", port))  # ours, and it refuses every connection
        except OSError:
            pytest.skip("the servers listen on every address")
        slurm.configure(address="127.0.0.2", lease="3s")
        lab.run("submit --batch b -- true")
        slurm.wait_for_failures(1)
        said = lab.run("why b").stdout
    assert f"127.0.0.2:{port}" in said
    assert "set `address` for the site" in said
    assert untouched(lab, "b")
    slurm.configure(address="127.0.0.1")
    lab.run("up")
    lab.run("wait b")


def test_a_setup_that_repeats_an_error_without_end_is_cut_and_other_sites_go_on(slurm, lab):
    flooded = {"lrm": "slurm", "poll_interval": "5s", "setup": ["yes 'module: no such file' >&2"]}
    lab.configure(cluster=flooded, local={"lrm": "local"})
    lab.run("submit --batch b --sites cluster -- true")
    lab.run("run --sites local -- true")
    slurm.wait_for_failures(1)
    error = lab.json("status")["sites"]["cluster"]["error"]
    assert "module: no such file" in error
    assert "the output of setup was cut here" in error
    assert "setup was stopped, because it wrote more than 16M" in error
    assert len(error.splitlines()) < 10
    assert max(path.stat().st_size for path in slurm.files()) < 300_000
