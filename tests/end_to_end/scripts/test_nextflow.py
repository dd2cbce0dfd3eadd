"""What Nextflow's wrapper and task handler rely on. They believe the exit status that the wrapper writes to a file."""

import os
import signal
import sys

import pytest

from support.basics import wait_for
from support.scripts import sh, with_shims

WRAPPER = """#!/bin/bash
#SBATCH -J nf-a -o .command.log --no-requeue --signal B:USR2@30 -c 2 -t 01:00:00 --mem 100M -p q
set -eu
trap 'printf $status > .exitcode; exit $status' EXIT
trap 'set +e; kill $task' TERM INT USR2
status=0
{task} &
task=$!
echo $PWD >> ../starts
wait $task || status=$?
"""


@pytest.fixture
def submit(lab):
    def submit(task):
        with_shims(lab).write("w/.command.run", WRAPPER.format(task=task))
        done = sh(lab, "cd w && sbatch .command.run")
        assert not done.stderr and "--partition does not apply" in lab.run("why last").stdout
        return done.stdout.removeprefix("Submitted batch job ").strip()

    return submit


def test_it_submits_polls_and_cancels(lab, submit):
    job = submit("sleep 200")
    status = "squeue --noheader -o '%i %t' -t all -p q -u $(id -un)"
    wait_for(lambda: lab.lines("starts") == [str(lab.dir / "w")])
    wait_for(lambda: sh(lab, status).stdout == f"{job} R\n")
    assert sh(lab, f"scancel {job}; {status}").stdout == f"{job} CA\n"


def test_the_wrapper_outlives_a_task_that_takes_too_much_memory(lab, submit):
    job = submit(f"{sys.executable} -c 'import time; kept = b\"x\" * (300 << 20); time.sleep(200)'")
    lab.wait_until("sbatch", failed=1)
    assert lab.lines("w/.exitcode") == ["137"]
    assert sh(lab, f"sacct -nXP -j {job} -o state").stdout == "OUT_OF_MEMORY\n"


def test_a_task_whose_block_ends_does_not_run_again_unseen(lab, submit):
    submit("sleep 200")
    wait_for(lambda: lab.lines("starts"))
    (agent,) = lab.reader.agents().values()
    os.kill(int(agent["pid"]), signal.SIGTERM)
    lab.wait_until("sbatch", failed=1)
    assert lab.lines("w/.exitcode") == ["143"] and len(lab.lines("starts")) == 1
    assert "forbids a second start" in lab.run("why sbatch").stdout
