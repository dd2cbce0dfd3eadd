"""Blocks on a real HTCondor pool of one machine."""

import os
import shutil
from pathlib import Path

import pytest

from pilotq.lrm.advice import advise
from pilotq.lrm.allocation.current import current_allocation
from pilotq.lrm.model import BlockRequest
from pilotq.remote.errors import SiteError, SubmitRefused
from pilotq.remote.runner import LocalRunner
from support import clusters
from support.basics import wait_for

pytestmark = pytest.mark.cluster


class PoolUser(LocalRunner):
    """Root's pool runs as nobody, who must own what is written."""

    def write(self, path, data, mode=0o600):
        super().write(path, data, mode)
        if os.geteuid() == 0:
            for owned in (path, *Path(path).parents[:2]):
                shutil.chown(owned, "nobody")


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with clusters.htcondor() as cluster, cluster.as_default():
        yield cluster


def test_a_block_gets_its_slot_and_a_signal_when_cancelled(bench, cluster):
    text = """a b'c"$HOME`id`"""
    settings = {"env": {"TEXT": text}, "workdir": str(bench.dir / text), "directives": ('+Mine = "a b"',)}
    system = bench.system("htcondor", PoolUser, cores_per_node=2, memory_per_node=1 << 29, project="lab", **settings)
    lrm_id = system.submit(BlockRequest("pq-slot", 1, 300))
    [agent] = bench.agents("pq-slot")
    assert (agent.env["TEXT"], agent.env["PWD"]) == (text, settings["workdir"])
    assert agent.env["PATH"].endswith(os.environ["PATH"])
    allocation = current_allocation(agent.env)
    assert (allocation.id, allocation.cores, allocation.memory, allocation.gpus) == (lrm_id, 2, 1 << 29, [])
    assert cluster.run(["condor_q", lrm_id, "-af", "Mine"]).stdout == "a b\n"
    assert bench.reaches(system, "pq-slot", "running").lrm_id == lrm_id
    system.cancel([lrm_id, "99999"])
    bench.reaches(system, "pq-slot", "ended")
    assert wait_for(agent.signal) == "TERM"
    system.cancel([lrm_id])


def test_walltime_and_eviction_end_a_block(bench, cluster):
    system = bench.system("htcondor", PoolUser)
    system.submit(BlockRequest("pq-short", 1, 2))
    lrm_id = system.submit(BlockRequest("pq-evicted", 1, 300))
    agents = bench.agents("pq-short") + bench.agents("pq-evicted")
    assert cluster.run(["condor_vacate_job", lrm_id]).returncode == 0
    for name in ("pq-short", "pq-evicted"):
        bench.reaches(system, name, "ended")
    assert [wait_for(agent.signal) for agent in agents] == ["TERM", "TERM"]


@pytest.mark.parametrize("directives", [(), ("Requirements = Cpus > 0 || Memory > 7",)])
def test_an_evicted_block_does_not_start_again_however_late_it_is_removed(bench, cluster, directives):
    system = bench.system("htcondor", PoolUser, directives=directives)
    lrm_id = system.submit(BlockRequest("pq-once", 1, 300))

    def attribute(name):
        return cluster.run(["condor_q", lrm_id, "-af:r", name], check=True).stdout.strip()

    bench.agents("pq-once")
    assert ("Memory > 7" in attribute("Requirements")) == bool(directives)
    cluster.run(["condor_qedit", lrm_id, "PeriodicRemove", "false"], check=True)
    cluster.run(["condor_vacate_job", lrm_id], check=True)
    wait_for(lambda: attribute("JobStatus") == "1", "the eviction")
    later = system.submit(BlockRequest("pq-later", 1, 300))
    bench.agents("pq-later")
    found = attribute("JobStatus"), attribute("NumJobStarts")
    system.cancel([lrm_id, later])
    assert found == ("1", "1")


def test_blocks_that_cannot_start_say_why(bench):
    held = bench.system("htcondor", PoolUser, directives=("hold = true",))
    wide = bench.system("htcondor", PoolUser, cores_per_node=999)
    ids = [held.submit(BlockRequest("pq-held", 1, 60)), wide.submit(BlockRequest("pq-wide", 1, 60))]
    found = wide.status({"pq-held": None, "pq-wide": None})
    assert [(status.lrm_id, status.state) for status in found.values()] == [(ids[0], "stuck"), (ids[1], "queued")]
    assert "condor_release" in advise(held.site, found["pq-held"].reason)
    assert "no slot has TARGET.Cpus >= RequestCpus" in (explanation := wide.explain(ids[1]))
    assert "cores_per_node (999)" in advise(wide.site, explanation)
    wide.cancel(ids)


def test_a_bad_directive_is_refused_in_its_words(bench):
    with pytest.raises(SubmitRefused, match="Parse error"):
        bench.system("htcondor", PoolUser, directives=("requirements = ((",)).submit(BlockRequest("pq-bad", 1, 60))


def test_discovery_finds_the_slot(bench, monkeypatch):
    site, _ = bench.discovers("condor_status", monkeypatch)
    assert (site.lrm, site.cores_per_node, site.memory_per_node >> 20, site.max_nodes) == ("htcondor", 8, 15200, 1)


def test_an_outage_is_an_error_and_blocks_are_found_after_it(bench, cluster):
    system = bench.system("htcondor", PoolUser, cores_per_node=999)
    lrm_id = system.submit(BlockRequest("pq-outage", 1, 300))
    cluster.outage()
    try:
        for call in (lambda: system.status({"pq-outage": lrm_id}), lambda: system.cancel([lrm_id])):
            with pytest.raises(SiteError, match="schedd"):
                call()
    finally:
        cluster.recover()
    assert bench.reaches(system, "pq-outage", "queued").lrm_id == lrm_id
    system.cancel([lrm_id])
