"""Settings from batch systems that are not installed here, imitated after their manuals."""

import os
from dataclasses import replace

import pytest

from pilotq.config.site import Site
from pilotq.lrm.discovery.settings import discover, exceeded_limits
from pilotq.remote.runner import LocalRunner

QSTAT = """
[[ $1 == -B ]] && exec printf 'Server: s\\n    default_queue = work\\n'
printf 'Queue: off\\n    enabled = False\\n\\nQueue: debug\\n    enabled = True\\n\\n'
printf 'Queue: work\\n    resources_max.nodect = 2\\n    resources_max.walltime = 12:00:00\\n    enabled = True\\n'
"""
PBS_NODE = "     resources_available.mem = 100gb\\n     resources_available.ncpus = 32\\n"
TORQUE_NODE = "     np = 32\\n     status = opsys=linux,physmem=104857600kb,ncpus=32\\n"


def test_without_a_batch_system_the_site_is_this_machine(bench, monkeypatch):
    monkeypatch.setenv("PATH", str(bench.dir))
    assert discover() == (
        '[sites.local]\nlrm = "local"\n',
        ["no batch system answers here, so the one site is this machine"],
    )


def test_a_batch_system_that_is_down_is_named(bench, monkeypatch):
    site, notices = bench.discovers(None, monkeypatch)
    assert site.lrm == "local" and "qconf is installed, but its batch system was passed over: down" in notices


def test_slurm_with_mixed_nodes_and_gpus(bench, monkeypatch):
    rows = ["old|down|10:00|1-2|9|4|100|(null)", "gpu*|up|7-00:00:00|1-8|3|16|1000|(null)"]
    rows += ["gpu*|up|7-00:00:00|1-8|40|64|2000|gpu:a100:4(S:0-1)", "debug|up|30:00|1-infinite|2|4|100|(null)"]
    bench.command("sinfo", "echo '" + "\n".join(rows) + "'")
    site, notices = bench.discovers("sinfo", monkeypatch)
    assert (site.queue, site.cores_per_node, site.memory_per_node >> 20, site.gpus_per_node) == ("gpu", 64, 1900, 4)
    assert (site.max_nodes, site.max_block_nodes, site.max_block_time) == (16, 8, 86400)
    assert all(words in notices for words in ("nodes differ", "ask for GPUs", "40 such nodes", "own: debug\n"))


@pytest.mark.parametrize(("lrm", "node"), [("pbs", PBS_NODE), ("torque", TORQUE_NODE)])
def test_pbs_and_torque_are_told_apart(bench, monkeypatch, lrm, node):
    bench.command("qstat", QSTAT)
    bench.command("pbsnodes", f"printf '%s\\n{node}\\n' n1 n2 n3")
    site, notices = bench.discovers("pbsnodes", monkeypatch)
    assert (site.lrm, site.queue, site.cores_per_node, site.memory_per_node) == (lrm, "work", 32, 95 << 30)
    assert (site.max_nodes, site.max_block_nodes, site.max_block_time) == (3, 2, 12 * 3600)
    assert "own: debug\n" in notices


def test_settings_are_held_against_the_limits_of_their_own_queue(bench, monkeypatch):
    bench.command("qstat", QSTAT)
    monkeypatch.setenv("PATH", f"{bench.command('pbsnodes', 'true')}:{os.environ['PATH']}")
    site = Site("cluster", "pbs", max_nodes=3, max_block_time=86400.0)
    assert list(exceeded_limits(site, LocalRunner(site))) == [
        "max_block_time is 24h, and the queue work allows 12h",
        "a block may have 3 nodes, and the queue work allows 2; set max_block_nodes",
    ]
    for other in ({"queue": "debug"}, {"queue": "hidden"}, {"directives": ("-q debug",)}):
        assert list(exceeded_limits(replace(site, **other), LocalRunner(site))) == []


def test_lsf(bench, monkeypatch):
    bench.command("bparams", "echo 'Default Queues:  normal'")
    bench.command("bqueues", "printf 'QUEUE_NAME RUNLIMIT\\nlong -\\nnormal 540.0\\n'")
    bench.command("bhosts", "printf 'HOST_NAME STATUS JL/U MAX\\nlogin closed - 0\\nh1 ok - 36\\nh2 closed_Full - 36'")
    site, _ = bench.discovers("bqueues", monkeypatch)
    assert (site.lrm, site.queue, site.cores_per_node) == ("lsf", "normal", 36)
    assert (site.max_nodes, site.max_block_time) == (2, 9 * 3600)


def test_cobalt_leaves_the_nodes_to_the_user(bench, monkeypatch):
    bench.command("cqstat", "true")
    site, notices = bench.discovers("cqstat", monkeypatch)
    assert site.lrm == "cobalt" and "set cores_per_node" in notices
