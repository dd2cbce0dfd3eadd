"""Jobs of several nodes in a block, and pilotq inside the user's own allocation, on real Slurm."""

import shlex

import pytest

from support.basics import wait_for
from support.lab import PILOTQ

pytestmark = pytest.mark.cluster

WHERE = "srun sh -c 'echo $SLURMD_NODENAME'"


def test_a_jobs_own_srun_starts_and_sees_only_its_share_of_the_block(on_slurm):
    lab = on_slurm
    lab.configure(cluster={"lrm": "slurm", "cores_per_node": 8, "node_granularity": 4, "max_nodes": 4})
    wide = [{"name": name, "nodes": 2, "cores": 3, "command": f"{WHERE} > {name}; {lab.until()}"} for name in "ab"]
    lab.run(
        "submit --batch b", lab.jsonl([*wide, {"name": "c", "cores": 2, "after": ["a"], "command": f"{WHERE} > c"}])
    )
    wait_for(lambda: len(lab.lines("a")) == len(lab.lines("b")) == 6, "both to run at once", 120)
    lab.open()
    lab.run("wait b")
    first, second = set(lab.lines("a")), set(lab.lines("b"))
    assert len(first) == len(second) == 2 and not first & second
    assert lab.lines("c") == [lab.jobs("b")["c"]["host"]] * 2


def test_gpu_jobs_get_the_devices_that_slurm_granted(on_slurm):
    lab = on_slurm
    lab.configure(gpu={"lrm": "slurm", "cores_per_node": 8, "gpus_per_node": 2, "max_nodes": 1})
    lab.run("submit --gpus 1 --array 1-2 -- sh -c", f"echo $CUDA_VISIBLE_DEVICES >> devices; {lab.until()}")
    wait_for(lambda: len(lab.lines("devices")) == 2, "both to run at once", 120)
    assert sorted(lab.lines("devices")) == ["0", "1"]


def test_here_fills_the_allocation_and_then_frees_it(on_slurm, slurm_cluster):
    lab = on_slurm
    lab.configure()
    job = "echo $SLURMD_NODENAME >> ran; until [ $(wc -l < ran) -ge 6 ]; do sleep 0.2; done"
    run = shlex.join([*PILOTQ, "run", "--here", "--batch", "b", "--array", "1-6", "--", "sh", "-c", job])
    lab.write("job.sh", f"#!/bin/sh -e\n{run}\n{WHERE} > afterwards\n")
    sbatch = ["sbatch", "--wait", "--nodes=2", "--ntasks-per-node=3", "--time=10", "--output=out", "job.sh"]
    assert slurm_cluster.run(sbatch, cwd=lab.dir, env=lab.env).returncode == 0, lab.lines("out")
    assert sorted(lab.lines("ran")) == sorted(lab.lines("afterwards")) and len(set(lab.lines("ran"))) == 2
    assert [block["site"] for block in lab.rows("blocks")] == ["here"]
