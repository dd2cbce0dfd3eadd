"""`init`, `check` and `why` on real Slurm."""

import tomllib
from collections import defaultdict

import pytest

from support.basics import wait_for

pytestmark = pytest.mark.cluster


def test_init_describes_the_cluster_and_check_passes_on_what_it_printed(slurm, lab):
    done = lab.run("init")
    site = tomllib.loads(done.stdout)["sites"]["slurm"]
    assert {"lrm": "slurm", "queue": "main", "cores_per_node": 8, "max_nodes": 4}.items() <= site.items()
    assert "short" in done.stderr
    lab.write("pilotq.toml", f'[broker]\nnamespace = "{lab.namespace}"\n{done.stdout}')
    findings = {row["subject"]: row for row in lab.rows("check")}
    assert [findings[name]["verdict"] for name in ("settings", "RabbitMQ", "site slurm")] == ["ok"] * 3
    slurm.wait_for_empty_queue()
    assert lab.rows("batches") == []


def test_check_says_what_is_broken_at_each_site(slurm, lab):
    site = {"lrm": "slurm", "poll_interval": "5s"}
    lab.configure(
        queue=site | {"queue": "nowhere"},
        setup=site | {"setup": ["echo 'no module python/9' >&2; false"]},
        cores=site | {"cores_per_node": 999},
        long=site | {"queue": "short", "max_block_time": "1h", "max_nodes": 2},
        wide=site | {"queue": "short", "max_block_time": "10m", "max_nodes": 4},
        mine={"lrm": "manual"},
    )
    done = lab.run("check", status=1)
    said = defaultdict(str)
    for part in done.stdout.replace("\n  ", " ").splitlines():
        said[part.partition(":")[0]] += part
    assert "invalid partition" in said["broken  site queue"]
    assert "set queue (now nowhere)" in said["broken  site queue"]
    assert "no module python/9" in said["broken  site setup"]
    assert "PartitionConfig" in said["broken  site cores"]
    assert "cores_per_node (999)" in said["broken  site cores"]
    assert "max_block_time is 1h, and the queue short allows 10m" in said["warning site long"]
    assert "a block may have 4 nodes, and the queue short allows 2" in said["warning site wide"]
    assert "first start `pilotq agent --site mine`" in said["warning site mine"]
    slurm.wait_for_empty_queue()
    assert "unknown site 'qeue'" in lab.run("check qeue", status=2).stderr


def test_check_gives_up_on_a_block_that_does_not_start(slurm, lab):
    slurm.close_queue()
    said = lab.run("check --timeout 4s", status=1).stdout
    assert "no job ran within 4s" in said
    slurm.wait_for_empty_queue()


def test_why_gives_slurms_own_reason_and_its_advice_cures_it(slurm, lab):
    slurm.configure(queue="main")
    slurm.close_queue()
    lab.run("submit --batch b --time 5m --array 1-3 -- true")
    wait_for(lambda: [block["reason"] for block in slurm.blocks()] == ["PartitionDown"], "Slurm's reason")
    for target in ("b", "b/2"):
        (cause,) = lab.json(f"why {target}")["causes"]
        assert cause["cause"].endswith(": PartitionDown")
        assert "set another queue (now main)" in cause["advice"]
    assert "TimeLimit=00:40:00" in lab.run("why b").stdout
    slurm.configure(queue="short", fill_gaps=False)
    lab.run("wait b")
    # The other queue allows ten minutes, which the first block there finds out.
    _, too_long, last = slurm.blocks()
    assert "PartitionTimeLimit" in too_long["reason"] and (last["state"], last["walltime"]) == ("running", 600)
    assert lab.run("why b").stdout == "every job is done\n"


def test_why_tells_a_slow_setup_from_a_wait_in_the_queue(slurm, lab):
    slurm.configure(setup=["echo loading modules", lab.until()])
    lab.run("submit --batch b -- true")
    (block,) = wait_for(lambda: [block for block in slurm.blocks() if block["started"]], "the block to start")
    (cause,) = lab.json("why b")["causes"]
    assert "no agent there has connected yet" in cause["cause"]
    assert cause["advice"].endswith(f"pilotq logs {block['id']}")
    wait_for(lambda: "loading modules" in lab.run("logs", block["id"]).stdout, "the log to show the set-up")
    lab.open()
    lab.run("wait b")


def test_why_tells_a_full_site_from_a_busy_cluster(slurm, lab):
    slurm.configure(max_nodes=1)
    slurm.hold("b", 10)
    lab.wait_until("b", running=8)
    said = lab.run("why b").stdout
    assert "they wait for room: 8 of 8 cores are busy" in said
    assert "raise max_nodes" in said
    slurm.ask("sbatch", "--nodes=3", "--exclusive", "--output=/dev/null", "--wrap=sleep 300")
    wait_for(lambda: slurm.queue("%T") == ["RUNNING"] * 2, "another user to take the other nodes")
    slurm.configure(max_nodes=2)
    said = wait_for(lambda: ": Resources" in (text := lab.run("why b").stdout) and text, "Slurm's reason")
    assert "the running blocks are full" in said
    assert "the cluster is busy" in said
