"""What a job finds around it on Slurm 24.11 with binding. The real sbatch is the oracle."""

import pytest

from support.as_sbatch import MASK, AsSbatch
from support.lab import PILOTQ

pytestmark = pytest.mark.cluster


@pytest.fixture
def slurm(centre):
    centre.use = lambda **settings: centre.init("main", **{"cores_per_node": 2, "poll_interval": "2s"} | settings)
    centre.binds = True
    return centre


class TestAsSbatch(AsSbatch):
    pass


def test_pinning_can_be_turned_off(slurm):
    slurm.use(pin=False, shared_nodes=False)
    assert not slurm.lab.run("run -- sh -c", MASK).stdout.strip().isdigit()


def test_a_job_gets_the_clusters_own_variables_and_not_the_schedulers(slurm):
    slurm.use()
    shell = slurm.lab.env | {"TMPDIR": "/proc/none"}
    said = slurm.lab.run(
        "run -- sh -c", "echo $CENTRE_SCRATCH = /scratch/$(hostname) $TMPDIR", env=shell
    ).stdout.split()
    assert said[0] == said[2] and said[3] == "/tmp"


def test_here_gives_the_agents_whole_nodes_and_asks_squeue_once(slurm):
    lab = slurm.lab
    slurm.command("squeue", 'echo >>"$lab/asked-$SLURM_JOB_ID"; exec env PATH="${PATH#*:}" squeue "$@"')
    line = f"run --here --nodes 2 --cores 2 -- srun sh -c '{MASK}'"
    lab.write("here.sh", f"#!/bin/sh\nexport PATH={lab.env['PATH']}\n{' '.join(PILOTQ)} {line} >masks\n")
    options = ["--parsable", "--wait", "-N2", "--ntasks-per-node=2", "-c1", "-t10", "here.sh"]
    job = slurm.cluster.run(["sbatch", *options], cwd=lab.dir, env=lab.env, check=True).stdout.strip()
    assert len(lab.lines("masks")) == 4 and len(set(lab.lines("masks"))) == 2
    assert len(lab.lines(f"asked-{job}")) == 1


def test_commands_work_from_the_other_login_host(slurm):
    slurm.use()
    lab = slurm.lab
    lab.run("submit --batch b -- hostname")
    lab.prefix = slurm.cluster.on("login2")
    try:
        lab.run("wait b")
        assert lab.run("logs b").stdout.startswith("node")
    finally:
        lab.prefix = slurm.cluster.on("login1")
