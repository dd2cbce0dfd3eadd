"""Blocks on a real Slurm of four emulated nodes."""

import os
import shutil
import signal
import time

import pytest

from pilotq.lrm.advice import advise
from pilotq.lrm.allocation.current import current_allocation
from pilotq.lrm.model import BlockRequest
from pilotq.remote.errors import SiteError, SubmitRefused
from support import clusters
from support.basics import wait_for

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with clusters.slurm() as cluster, cluster.as_default():
        yield cluster


def test_a_block_has_an_agent_on_each_node_and_outlives_one(bench):
    system = bench.system("slurm", cores_per_node=2, memory_per_node=1 << 30, setup=("export FROM_SETUP=yes",))
    lrm_id = system.submit(BlockRequest("pq-wide", 3, 250))
    first, *others = agents = bench.agents("pq-wide", 3)
    assert len({agent.env["SLURMD_NODENAME"] for agent in agents}) == len(agents) == 3
    assert {agent.env["FROM_SETUP"] for agent in agents} == {"yes"}
    allocation = current_allocation(first.env)
    assert (allocation.id, len(allocation.hosts), allocation.cores, allocation.memory) == (lrm_id, 3, 2, 1 << 30)
    assert allocation.end_time() == pytest.approx(time.time() + 300, abs=30)

    os.kill(first.pid, signal.SIGKILL)
    wait_for(lambda: "Killed" in system.log_tail("pq-wide"))
    assert bench.reaches(system, "pq-wide", "running").lrm_id == lrm_id
    assert [agent.signal() for agent in others] == [None, None]

    system.cancel([lrm_id])
    assert bench.reaches(system, "pq-wide", "ended").reason == "CANCELLED"
    assert [agent.signal() for agent in others] == ["TERM", "TERM"]
    system.cancel([lrm_id, "99999"])


@pytest.mark.skipif(not shutil.which("mpiexec"), reason="no MPI is installed")
def test_mpiexec_starts_an_agent_on_each_node(bench):
    system = bench.system("slurm", launcher="mpiexec")
    lrm_id = system.submit(BlockRequest("pq-mpi", 2, 300))
    agents = bench.agents("pq-mpi", 2)
    assert len({agent.env["SLURMD_NODENAME"] for agent in agents}) == 2
    system.cancel([lrm_id])
    # When Slurm ends MPICH's helpers, the agents are killed before they can handle a signal.
    wait_for(lambda: not any(agent.alive() for agent in agents), "the agents' end", 20)


def test_a_command_can_run_on_each_node_beside_the_agents(bench, cluster):
    system = bench.system("slurm", cores_per_node=4, memory_per_node=1 << 30)
    lrm_id = system.submit(BlockRequest("pq-steps", 2, 300))
    agent = max(bench.agents("pq-steps", 2), key=lambda agent: agent.env["SLURMD_NODENAME"])
    allocation = current_allocation(agent.env)

    done = cluster.run(allocation.on_each_node(["printenv", "SLURMD_NODENAME"]), env=agent.env, timeout=30)
    system.cancel([lrm_id])
    assert sorted(done.stdout.split()) == allocation.hosts, done.stderr


def test_an_outer_jobs_variables_do_not_reach_a_block(bench, monkeypatch):
    outer = {"SLURM_JOB_ID": "777", "SLURM_MEM_PER_CPU": "100", "SLURM_NTASKS": "9", "SBATCH_GRES": "nosuch"}
    for name, value in (outer | {"SQUEUE_PARTITION": "short", "CUDA_VISIBLE_DEVICES": "5"}).items():
        monkeypatch.setenv(name, value)
    system = bench.system("slurm", memory_per_node=1 << 29, env={"STAND_IN_RUNS": "exit"})
    lrm_id = system.submit(BlockRequest("pq-inner", 2, 60))
    for agent in bench.agents("pq-inner", 2):
        assert (agent.env["SLURM_JOB_ID"], agent.env["SLURM_MEM_PER_NODE"]) == (lrm_id, "512")
        assert "SLURM_MEM_PER_CPU" not in agent.env and agent.env.get("CUDA_VISIBLE_DEVICES") != "5"
    assert bench.reaches(system, "pq-inner", "ended").reason == "COMPLETED"


def test_gpus_and_awkward_text_arrive(bench, cluster):
    text = """a b'c"$HOME`id`%j\\"""
    workdir = bench.dir / text
    settings = {"directives": ('--comment="a $b"',), "project": "p 'q' $r", "env": {"TEXT": text}}
    system = bench.system("slurm", gpus_per_node=2, workdir=str(workdir), **settings)
    lrm_id = system.submit(BlockRequest("pq-text", 1, 60))
    [agent] = bench.agents("pq-text")
    assert (agent.env["TEXT"], agent.env["PWD"]) == (text, str(workdir))
    assert current_allocation(agent.env).gpus == ["0", "1"]
    assert cluster.run(["squeue", "-h", "-j", lrm_id, "-o", "%a|%k"]).stdout == "p 'q' $r|a $b\n"
    system.cancel([lrm_id])


@pytest.mark.parametrize(
    ("settings", "nodes", "walltime", "state", "reason", "cure"),
    [
        ({"queue": "short"}, 1, 3600, "queued", "PartitionTimeLimit", "max_block_time"),
        ({"queue": "short"}, 3, 60, "queued", "PartitionNodeLimit", "max_block_nodes"),
        ({"cores_per_node": 999}, 1, 60, "queued", "PartitionConfig", "cores_per_node"),
        ({"directives": ("--hold",)}, 1, 60, "stuck", "JobHeldUser", "scontrol release"),
    ],
)
def test_a_block_that_cannot_start_says_why(bench, settings, nodes, walltime, state, reason, cure):
    system, name = bench.system("slurm", **settings), f"pq-{reason}"
    lrm_id = system.submit(BlockRequest(name, nodes, walltime))
    wait_for(lambda: bench.reaches(system, name, state).reason == reason, reason, 20)
    assert f"Reason={reason}" in system.explain(lrm_id)
    assert cure in advise(system.site, reason) == advise(system.site, system.explain(lrm_id))
    system.cancel([lrm_id])


def test_a_refusal_has_slurms_words_and_leaves_no_files(bench):
    system = bench.system("slurm", queue="no such $queue")
    with pytest.raises(SubmitRefused, match=r"invalid partition specified: no such \$queue"):
        system.submit(BlockRequest("pq-refused", 1, 60))
    assert list((bench.dir / "work" / "blocks").iterdir()) == []


def test_discovery_gives_settings_whose_block_starts(bench, monkeypatch):
    site, notices = bench.discovers("sinfo", monkeypatch)
    assert (site.lrm, site.queue, site.cores_per_node, site.gpus_per_node) == ("slurm", "main", 8, 0)
    assert (site.max_nodes, site.max_block_time) == (4, 86400)
    assert "short" in notices
    system = bench.system("slurm", queue=site.queue, cores_per_node=8, memory_per_node=site.memory_per_node)
    lrm_id = system.submit(BlockRequest("pq-found", site.max_nodes, site.max_block_time))
    assert len(bench.agents("pq-found", 4)) == 4
    system.cancel([lrm_id])


def test_an_outage_is_an_error_and_blocks_are_found_after_it(bench, cluster):
    system = bench.system("slurm")
    lrm_id = system.submit(BlockRequest("pq-outage", 1, 300))
    bench.agents("pq-outage")
    cluster.outage()
    try:
        with pytest.raises(SiteError, match="squeue gave no answer"):
            bench.system("slurm", command_timeout=1).status({"pq-outage": lrm_id})
    finally:
        cluster.recover()
    assert bench.reaches(system, "pq-outage", "running").lrm_id == lrm_id
    system.cancel([lrm_id])
