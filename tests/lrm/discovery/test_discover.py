"""Settings from batch systems that are not installed here, imitated after their manuals."""

import os
import tomllib
from dataclasses import replace

import pytest

from pilotq.config.site import Site
from pilotq.lrm.discovery.info import Choice
from pilotq.lrm.discovery.limits import exceeded_limits
from pilotq.lrm.discovery.settings import discover, settings_for
from pilotq.lrm.discovery.slurm import slurm
from pilotq.remote.runner import LocalRunner

QSTAT = """
[[ $1 == -B ]] && exec printf 'Server: s\\n    default_queue = work\\n'
printf 'Queue: off\\n    enabled = False\\n\\nQueue: debug\\n    resources_min.walltime = 00:05:00\\n'
printf '    resources_min.nodect = 2\\n    max_run = [u:PBS_GENERIC=1]\\n    enabled = True\\n\\n'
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
    bench.command("scontrol", "exit 1")
    bench.command("sbatch", "! grep -q -e --time=00:0[12] || { echo 'error: 5 minutes at least' >&2; exit 1; }")
    site, notices = bench.discovers("sinfo", monkeypatch)
    assert site.min_block_time == 300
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
    site = Site("cluster", "pbs", queue="work", max_nodes=3, max_block_time=86400.0)
    assert list(exceeded_limits(site, LocalRunner(site))) == [
        "max_block_time is 24h, and the queue work allows 12h",
        "a block may have 3 nodes, and the queue work allows 2; set max_block_nodes",
    ]
    for other in ({"queue": "off"}, {"queue": "hidden"}, {"directives": ("-q debug",)}):
        assert list(exceeded_limits(replace(site, **other), LocalRunner(site))) == []


def test_a_pbs_queues_least_length_and_size_and_its_number_of_jobs(bench, monkeypatch):
    bench.command("qstat", QSTAT)
    bench.command("pbsnodes", f"printf '%s\\n{PBS_NODE}\\n' n1 n2 n3 n4")
    bench.discovers("pbsnodes", monkeypatch)
    site = tomllib.loads(discover("debug")[0])["sites"]["pbs"]
    assert (site["min_block_time"], site["node_granularity"], site["max_blocks"]) == ("5m", 2, 1)


@pytest.mark.parametrize(
    ("qos", "wanted"),
    [
        ("normal||0|||||||", {"cores_per_node": 56, "max_block_time": "2h", "max_blocks": 9}),
        ("normal|PartitionTimeLimit|0||12:00:00|||cpu=448||node=6", {"max_block_nodes": 4, "max_nodes": 6}),
        ("normal|PartitionTimeLimit|0||12:00:00|3||||", {"max_block_time": "12h", "max_blocks": 3}),
        ("normal||0|||||cpu=28,mem=0.50T||", {"cores_per_node": 14, "memory_per_node": "95000M", "max_block_nodes": 1}),
    ],
)
def test_slurms_reserved_cores_and_the_order_of_its_limits(qos, wanted):
    node = "CPUEfctv=112 CPUTot=128 Sockets=1 CoresPerSocket=64 ThreadsPerCore=2 RealMemory=410000 MemSpecLimit=10000"
    answers = {
        "sinfo": "batch*|up|2:00:00|1-infinite|10|128|410000|(null)",
        "show partition": "PartitionName=batch AllowQos=ALL QoS=N/A Nodes=n[1-10]",
        "show node": f"NodeName=n {node}\n" * 10,
        "show config": "AccountingStorageEnforce = limits\nClusterName = c",
        "show association": "a||normal|||9||||",
        "show user": "a",
        "show qos": qos,
    }
    info = slurm(lambda argv: next(text for words, text in answers.items() if words in " ".join(argv)), Choice())
    site = tomllib.loads(settings_for(info)[0])["sites"]["slurm"]
    assert wanted.items() <= site.items() and site["directives"] == ["--threads-per-core=1"]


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
