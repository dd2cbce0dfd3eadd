"""Campaigns that leave no process on a login node."""

import contextlib
import os
import shlex

import psutil
import pytest

from pilotq.servers.programs import finding
from pilotq.servers.supervision.state import current_state
from support import clusters
from support.basics import wait_for
from support.handover import hand_over_at
from support.lab import PILOTQ, Lab

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(500)]


@pytest.fixture(scope="module")
def cluster():
    finding.find_servers(print)  # The centre has no route to fetch them by.
    with clusters.centre() as cluster:
        yield cluster


@pytest.fixture
def lab(cluster, tmp_path):
    with contextlib.closing(Lab(tmp_path)) as lab:
        lab.prefix, lab.env = cluster.on("login1"), lab.env | cluster.env
        yield lab
        cluster.run(["scancel", "--me"])


def on_login_nodes(lab, cluster):
    pids = ((cluster.dir / "pids" / f"host-{host}").read_text().split()[0] for host in ("login1", "login2"))
    hosts, found = {os.readlink(f"/proc/{pid}/ns/uts") for pid in pids}, []
    for process in lab.processes():
        with contextlib.suppress(OSError, psutil.Error):
            found += [process.cmdline()] * (os.readlink(f"/proc/{process.pid}/ns/uts") in hosts)
    return found


def queue(cluster):
    return cluster.run(["squeue", "--noheader", "--format=%j"]).stdout.split()


def test_here_resubmits_its_script_until_the_batch_is_done(lab, cluster):
    (lab.dir / "pilotq.toml").unlink()
    job = '[ {index} = 1 ] || [ $PILOTQ_ATTEMPT = 2 ] || sleep 1000; echo "$SLURM_JOB_ACCOUNT"'
    run = shlex.join([*PILOTQ, "run", "--here", "--resubmit", "--array", "1-2"])
    lab.write("job.sh", f'#!/bin/sh -e\n{run} --batch "$1" -- sh -c {shlex.quote(job)}\necho "$1 is over"\n')
    options = ["--time=1", "--cpus-per-task=2", "--account=biology", "--output=out-%j"]
    assert cluster.run(["sbatch", *options, "job.sh", "b"], cwd=lab.dir, env=lab.env).returncode == 0
    wait_for(lambda: any("biology" in path.read_text() for path in lab.dir.glob("out-*")), "the first job", 90)
    assert lab.run("status b").stdout.startswith("b: 1 running, 1 done") and not on_login_nodes(lab, cluster)
    wait_for(lambda: not queue(cluster), "both batch jobs to end", 300, 1)
    first, second = (path.read_text() for path in sorted(lab.dir.glob("out-*")))
    assert "The script was submitted again" in first and "is over\n" not in first
    assert "biology\n" in second and second.endswith("b is over\n") and not lab.processes()
    assert lab.run("status b").stdout.startswith("b: 2 done") and not lab.processes()


def test_the_servers_run_in_batch_jobs_and_any_login_node_finds_them(lab, cluster):
    site = {"lrm": "slurm", "cores_per_node": 2, "memory_per_node": "4000M", "poll_interval": "1s"}
    service = site | hand_over_at(lab, "successor")
    lab.configure({"site": "service"}, cluster=site | {"max_nodes": 1}, service=service)
    lab.run("submit --batch b --array 1-2 -- sh -c", f"echo >> started; {lab.until()}")
    assert not on_login_nodes(lab, cluster)
    wait_for(lambda: len(lab.lines("started")) == 2, "the jobs to start", 120)
    first, lab.prefix = current_state(lab.home), cluster.on("login2")
    assert first.host.name.startswith("node")
    lab.open("successor")
    wait_for(
        lambda: (state := current_state(lab.home)).number > first.number and state.keeps_scheduler, "a successor", 150
    )
    assert lab.run("status b").stdout.startswith("b: 2 running") and not on_login_nodes(lab, cluster)
    lab.open()
    lab.run("wait b")
    assert [job["attempts"] for job in lab.rows("jobs b")] == [1, 1]
    lab.run("down")
    wait_for(lambda: not queue(cluster), "the queue to empty", 60, 0.5)
    assert not on_login_nodes(lab, cluster)
