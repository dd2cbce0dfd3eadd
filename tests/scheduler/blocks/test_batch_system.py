"""Slurm's commands fail, lie or answer oddly, and no block is lost or doubled."""

import shlex

import pytest

from support.basics import wait_for
from support.lab import PILOTQ

pytestmark = pytest.mark.cluster


def test_blocks_keep_their_state_while_status_fails_or_the_controller_is_away(slurm, lab):
    slurm.configure(command_timeout="3s", poll_interval="0.2s")
    slurm.hold("a", 8)
    lab.wait_until("a", running=8)
    slurm.close_queue()
    slurm.hold("b", 8)
    slurm.wait_for_blocks(1, "queued")

    def fails_for_some_polls(body, words, polls=4):
        lab.write("polls", "")
        slurm.command("squeue", f'echo >>"$lab/polls"; {body}')
        wait_for(lambda: len(lab.lines("polls")) >= polls and words in slurm.site().get("error", ""), words)
        assert [block["state"] for block in slurm.blocks()] == ["running", "queued"]
        wait_for(lambda: words in slurm.log(), "the log to have it")

    fails_for_some_polls("echo 'squeue: error: Munge decode failed' >&2; exit 1", "Munge decode failed")
    fails_for_some_polls("""echo '{"jobs": [{"job_i'""", '{"jobs": [{"job_i')
    slurm.cluster.outage()
    try:
        fails_for_some_polls('exec $real "$@"', "gave no answer", polls=2)
        assert "the site does not answer" in lab.run("why b").stdout
    finally:
        slurm.cluster.recover()
    wait_for(lambda: slurm.site()["health"] == "ok", "the site to answer")
    slurm.open_queue()
    lab.wait_until("b", running=8)
    assert [block["state"] for block in slurm.blocks()] == ["running"] * 2
    assert {job["attempts"] for job in lab.jobs("a").values()} == {1}


@pytest.mark.parametrize(
    "failure",
    ["echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1", "exec sleep 1000"],
    ids=["socket", "hung"],
)
def test_a_block_whose_submission_seemed_to_fail_is_found_by_name(slurm, lab, failure):
    slurm.configure(command_timeout="3s")
    slurm.command("sbatch", f'$real "$@" >>"$lab/accepted"; {failure}')
    lab.run("run -- true")
    wait_for(lambda: slurm.blocks()[0]["lrm_id"], "the block to be adopted")
    assert [block["lrm_id"] for block in slurm.blocks()] == lab.lines("accepted") == slurm.queue()
    lab.run("down")
    slurm.wait_for_empty_queue()


def test_a_block_that_dies_at_once_and_is_forgotten_is_written_off_and_replaced(slurm, lab):
    slurm.configure(max_blocks=1, poll_interval="0.3s")
    slurm.command("sbatch", '[ -e "$lab/died" ] && exec $real "$@"; touch "$lab/died"; echo 999999')
    lab.run("run -- true")
    first, second = slurm.blocks()
    assert (first["lrm_id"], first["state"], second["state"]) == ("999999", "ended", "running")
    assert "ended before any agent connected" in first["reason"]


def test_the_id_is_found_in_any_dress_and_a_cancel_reaches_it(slurm, lab):
    forms = ["Submitted batch job %s on cluster c7", "%s;c7", "%s", "sbatch: 42 days of allocation are left\n%s"]
    for number, form in enumerate(forms):
        lab.write(f"form{number}", form + "\n")
    lab.write("accepted", "")
    slurm.command(
        "sbatch",
        'form=$(cat "$lab/form$(wc -l <"$lab/accepted")"); printf "$form\\n" $($real "$@" | tee -a "$lab/accepted")',
    )
    # Without a listing, the ids can only have come from sbatch.
    slurm.command("squeue", "exit 0")
    slurm.configure(poll_interval="30s")
    slurm.close_queue()
    slurm.hold("b", 32)
    blocks = slurm.wait_for_blocks(4, "queued")
    assert [block["lrm_id"] for block in blocks] == lab.lines("accepted")
    lab.run("cancel b")
    slurm.wait_for_empty_queue()


def test_output_with_no_id_is_a_visible_error(slurm, lab):
    slurm.configure(command_timeout="3s", poll_interval="0.3s")
    slurm.command("sbatch", "echo 'Welcome to the cluster'")
    lab.run("submit --batch b -- true")
    wait_for(lambda: any("no job id" in block["reason"] for block in slurm.blocks()), "the block to say so")
    assert "sbatch printed no job id: Welcome to the cluster" in lab.run("why b").stdout
    slurm.wait_for_failures(1)
    assert "sbatch printed no job id" in lab.run("status").stdout
    slurm.command("sbatch", 'exec $real "$@"')
    lab.run("wait b")


def test_a_scheduler_inside_a_batch_job_passes_none_of_its_variables_on(slurm, lab):
    slurm.configure(cores_per_node=4, memory_per_node="2G", node_granularity=2)
    lab.write("outer.sh", f"#!/bin/bash\nenv >outer.env\nexec {shlex.join(PILOTQ)} run --batch b -- env\n")
    outer = ["sbatch", "--wait", "--mem-per-cpu=100", "--job-name=outer", "--output=outer.log", "outer.sh"]
    done = slurm.cluster.run(outer, cwd=lab.dir, env=lab.env)
    assert done.returncode == 0, lab.lines("outer.log")
    assert "SLURM_MEM_PER_CPU=100" in lab.lines("outer.env")
    inner = dict(line.partition("=")[::2] for line in lab.lines("outer.log"))
    assert "SLURM_MEM_PER_CPU" not in inner
    (block,) = slurm.blocks()
    assert (inner["PILOTQ_LRM_ID"], block["agents"] > 0) == (block["lrm_id"], True)
    assert slurm.ask("squeue", "--noheader", "--format=%m", "--job", block["lrm_id"]).split() == ["2G"]
