"""Several sites as one pool, some of them broken, hung or never starting a block."""

import os
import shutil
from collections import Counter

import pytest

from support.basics import wait_for

pytestmark = pytest.mark.cluster


def site(lrm, cores, **settings):
    return {"lrm": lrm, "cores_per_node": cores, "max_nodes": 1, **settings}


def test_jobs_are_shared_by_capacity_and_a_broken_site_is_quoted_once(on_both):
    lab, cores = on_both, {"desk": 4, "grid": 4, "cluster": 8}
    lab.configure(
        desk=site("local", 4),
        grid=site("sge", 4, parallel_environment="smp"),
        cluster=site("slurm", 8),
        broken=site("slurm", 8, setup=["echo 'module blast/2.2 is unknown' >&2; false"]),
    )
    # Every site is up before the first job ends, so that the shares don't depend on how fast this machine starts them.
    lab.run("submit --batch b --array 1-191 -- sh -c", f"{lab.until()}; sleep 1")
    lab.wait_until("b", running=16)
    wait_for(lambda: lab.reader.site("broken").fields.get("health") == "broken", "the site to be found broken")
    lab.open()
    lab.run("wait b")

    jobs = lab.jobs("b").values()
    assert {(job["state"], job["attempts"]) for job in jobs} == {("done", 1)}
    shares = Counter(job["site"] for job in jobs)
    assert shares == {name: pytest.approx(191 * count / 16, rel=0.2) for name, count in cores.items()}
    sites = lab.json("status")["sites"]
    assert {name: one["health"] for name, one in sites.items()} == dict.fromkeys(cores, "ok") | {"broken": "broken"}
    assert "module blast/2.2 is unknown" in sites["broken"]["error"]
    assert lab.run("status").stdout.count("module blast/2.2 is unknown") == 1


def test_a_site_whose_blocks_never_start_holds_up_no_job(on_slurm, slurm_cluster):
    lab = on_slurm
    lab.configure(
        busy=site("slurm", 8, max_nodes=4, directives=["--begin=now+1day"], replicate_after="3s"),
        cluster=site("slurm", 1),
    )
    # One job counts once, and goes to the site with more room.
    lab.run("submit --batch b -- sh -c", lab.until())
    lab.wait_until("b", running=1)
    blocks = lab.rows("blocks")
    assert sorted(block["site"] for block in blocks) == ["busy", "cluster"]
    first, second = (lab.reader.block(block["id"]) for block in sorted(blocks, key=lambda block: block["site"]))
    assert second.seconds("submitted") - first.seconds("submitted") >= 3
    lab.open()
    lab.run("wait b")
    assert lab.jobs("b")["1"]["site"] == "cluster"
    wait_for(lambda: not lab.reader.live_blocks("busy"), "the block that lost to be cancelled")
    assert not slurm_cluster.run(["squeue", "-h", "-n", first.id]).stdout


def test_a_hung_status_command_delays_no_other_site(on_both):
    lab = on_both
    qstat = f'#!/bin/sh\necho $$ >> {lab.dir}/hung\n{lab.until("answer")}\nexec {shutil.which("qstat")} "$@"\n'
    lab.write("bin/qstat", qstat).chmod(0o700)
    lab.env["PATH"] = f"{lab.dir}/bin:{lab.env['PATH']}"
    lab.configure(grid=site("sge", 1, command_timeout="1h", shared_nodes=False), cluster=site("slurm", 2))
    try:
        lab.run("submit --batch pinned --sites grid -- sh -c", lab.until())
        (hung,) = wait_for(lambda: lab.lines("hung"), "qstat to hang")
        lab.wait_until("pinned", running=1)

        lab.run("run --batch b --array 1-6 -- true")
        assert {job["site"] for job in lab.jobs("b").values()} == {"cluster"}
        lab.open()
        lab.run("wait pinned")
        assert lab.jobs("pinned")["1"]["site"] == "grid"
        assert lab.lines("hung") == [hung] and os.path.exists(f"/proc/{hung}")
    finally:
        lab.open("answer")


def test_queued_jobs_move_to_a_site_that_idles(lab):
    lab.configure(slow=site("local", 2), quick=site("local", 2))
    script = f'if [ "$PILOTQ_SITE" = slow ]; then {lab.until("never")}; else {lab.until()}; fi'
    lab.run("submit --batch b --array 1-20 -- sh -c", script)
    lab.wait_until("b", running=4)
    wait_for(lambda: any(job["state"] == "queued" and job["site"] == "slow" for job in lab.jobs("b").values()))
    lab.open()
    lab.wait_until("b", done=18, running=2)
    assert {job["attempts"] for job in lab.jobs("b").values()} == {1}
