"""The login node's whole side dies while jobs run on a real Slurm."""

import pytest

from support.basics import wait_for
from support.faults.outage import assert_carries_on, kill_everything, outlast_leases, start_work

pytestmark = pytest.mark.cluster


def test_blocks_and_jobs_outlive_the_scheduler_and_both_servers(slurm_cluster, private_lab):
    lab = private_lab
    lab.env |= slurm_cluster.env
    site = {"lrm": "slurm", "cores_per_node": 2, "max_nodes": 3, "lease": "5s", "poll_interval": "1s"}
    lab.configure({"address": "127.0.0.1"}, cluster=site | {"idle_timeout": "10m"})
    blocks = start_work(lab, running=6)

    def in_slurm():
        return sorted(slurm_cluster.run(["squeue", "-h", "-o", "%j %i %T"]).stdout.splitlines())

    before = in_slurm()
    assert [line.split()[::2] for line in before] == [[block, "RUNNING"] for block in sorted(blocks)]
    assert kill_everything(lab) == 4
    outlast_leases(5)
    assert len(lab.processes("b.started")) >= 6
    lab.open("b")
    wait_for(lambda: not lab.processes("b.started"), "the running jobs to end with nobody to tell")
    lab.run("up")
    assert_carries_on(lab, blocks)
    assert in_slurm() == before
    lab.run("down")
    wait_for(lambda: not in_slurm(), "the blocks to be released")
