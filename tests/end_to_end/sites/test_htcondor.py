"""Real agents in blocks of HTCondor. The tests of sharing and staging have them on Grid Engine."""

import os

import pytest

from support import clusters
from support.basics import wait_for
from support.sshd import sshd

pytestmark = pytest.mark.cluster

# Root's pool runs as nobody, who must own what was written for the block.
HAND_OVER = '#!/bin/sh\nchown -R nobody {workdir} && exec {pool}/bin/condor_submit "$@"\n'


@pytest.fixture
def htcondor():
    """Through ssh, so that its user runs a deployed agent and need not be able to read this installation."""
    with clusters.htcondor() as pool, clusters.open_folder() as folder:
        workdir = folder / "work"
        if os.geteuid() == 0:
            (folder / "condor_submit").write_text(HAND_OVER.format(workdir=workdir, pool=pool.dir))
            (folder / "condor_submit").chmod(0o700)
        with sshd(pool.env | {"PATH": f"{folder}:{pool.dir}/bin:/usr/bin:/bin"}) as server:
            site = {"lrm": "htcondor", "ssh": server.host, "address": "127.0.0.2", "workdir": str(workdir)}
            yield pool, server.env, site


def test_jobs_run_and_survive_the_loss_of_their_block(htcondor, lab):
    cluster, env, site = htcondor
    lab.env |= env
    lab.configure(pool=site | {"cores_per_node": 2, "max_nodes": 1, "poll_interval": "1s"})
    script = '[ "$PILOTQ_ATTEMPT" -gt 1 ] || [ {index} -gt 2 ] || sleep 600; echo {index} on "$PILOTQ_CORES"'
    lab.run("submit --batch b --array 1-6 -- sh -c", script)
    lab.wait_until("b", running=2)
    assert lab.json("status")["sites"]["pool"]["cores"] == 2
    (first,) = lab.rows("blocks")
    assert cluster.run(["condor_vacate_job", first["lrm_id"]]).returncode == 0

    lab.wait_until("b", done=6)
    jobs = lab.jobs("b")
    assert [job["requeues"] for job in jobs.values()] == [1, 1, 0, 0, 0, 0]
    assert first["id"] not in {job["block"] for job in jobs.values()}
    assert lab.run("logs b/2").stdout == "2 on 1\n"
    assert lab.json("status")["sites"]["pool"]["health"] == "ok"
    lab.run("down")
    wait_for(
        lambda: not cluster.run(["condor_q", "-af", "ClusterId"]).stdout, "the blocks to leave the pool", interval=0.3
    )
