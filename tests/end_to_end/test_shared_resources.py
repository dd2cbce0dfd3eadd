"""Limits over all sites, shares of a GPU, named resources, and memory that grows."""

import itertools
import json
import sys
from collections import Counter

import pytest
import tomli_w

from support.basics import wait_for
from support.recount import Dump, discrepancies

STAMPED = "echo +1 >> stamps; sleep 0.2; echo -1 >> stamps"


def two_sites(lab, pools=(), **more):
    site = {"lrm": "local", "cores_per_node": 4, **more}
    lab.configure(east=site, west=site)
    lab.write("pilotq.toml", (lab.dir / "pilotq.toml").read_text() + tomli_w.dumps({"resources": dict(pools)}))


def most_at_once(lab):
    most = max(itertools.accumulate(map(int, lab.lines("stamps"))))
    (lab.dir / "stamps").unlink()
    return most


def test_max_running_and_a_pool_hold_over_all_sites_and_batches(lab):
    two_sites(lab, {"licence": 3})
    lab.run("run --array 1-15%5 -- sh -c", STAMPED)
    assert 1 < most_at_once(lab) <= 5
    lab.run("submit --batch a --array 1-10 --uses licence=1 -- sh -c", STAMPED)
    lab.run("submit --batch b --array 1-3 --uses licence=2 -- sh -c", STAMPED.replace("1 >>", "2 >>"))
    lab.run("wait a b")
    assert most_at_once(lab) == 3
    assert "it needs 4 licence, and [resources] has 3" in lab.run("submit --uses licence=4 -- true", status=2).stderr
    assert "did you mean 'licence'?" in lab.run("submit --uses license=1 -- true", status=2).stderr


def test_a_lost_agents_share_of_a_pool_comes_back_and_no_nodes_are_asked_for_in_vain(lab):
    two_sites(lab, {"licence": 2}, max_nodes=8, lease="2s")
    jobs = "--sites east --array 1-100 --uses licence=1 -- sh -c"
    planned = json.loads(lab.run(f"plan --json {jobs} true").stdout)["sites"]["east"]["blocks"]
    assert [block["nodes"] for block in planned] == [1]
    lab.run(f"submit --batch b {jobs}", lab.until())
    lab.wait_until("b", running=2)
    assert "the pool licence: 2 of 2 are taken, by b" in lab.run("why b").stdout
    assert [block.nodes for block in lab.reader.blocks()] == [1]
    lab.agents()[0].kill()
    wait_for(lambda: len(lab.job_processes(2)) >= 2, "both jobs to run again")
    lab.wait_until("b", running=2)


def test_shares_of_a_gpu_and_a_resource_of_each_node(lab):
    lab.local(cores=16, gpus_per_node=2, resources={"scratch_gb": 800})
    lab.run(
        "submit --batch g --array 1-9 --gpus 0.25 -- sh -c", f"echo $CUDA_VISIBLE_DEVICES >> devices; {lab.until()}"
    )
    lab.run("submit --batch s --array 1-3 --uses scratch_gb=300 -- sh -c", lab.until())
    wait_for(lambda: len(lab.lines("devices")) == 8 and lab.reader.batch("s").counts["running"] == 2, "full nodes")
    assert "2 of 2 GPUs are busy" in lab.run("why g").stdout
    assert "600 of 800 scratch_gb are taken" in lab.run("why s").stdout
    assert Counter(lab.lines("devices")) == {"0": 4, "1": 4}
    assert "a share of one GPU" in lab.run("submit --gpus 1.5 -- true", status=2).stderr
    lab.open()
    lab.run("wait g s")


def test_memory_grows_up_to_the_node_and_usage_suggests_what_works(lab):
    lab.local(cores=2, memory_per_node="300M")
    hog = [sys.executable, "-c", "import sys, time; data = b'x' * (int(sys.argv[1]) << 20); time.sleep(1)", "{index}"]
    lab.run("run --batch b --array 100,400 --memory 40M --grow-memory 4 --", *hog, status=1)
    jobs = lab.jobs("b")
    assert [(job["state"], job["attempts"], job["memory"] >> 20) for job in jobs.values()] == [
        ("done", 2, 160),
        ("failed", 3, 300),
    ]
    (request, _) = lab.json("usage b")["requests"]
    assert 100 << 20 < request["used"]["memory"] < request["suggested"]["memory"] <= 200 << 20
    assert request["suggested"]["options"] in lab.run("usage b").stdout
    lab.run(f"run --array 100 {request['suggested']['options']} --", *hog)


def test_a_job_that_no_agent_fits_holds_no_part_of_a_limit(lab):
    lab.configure(mine={"lrm": "manual", "cores_per_node": 4})
    lab.run("submit --batch b --max-running 1", lab.jsonl({"command": "true", "cores": cores} for cores in (4, 1, 1)))
    lab.start("agent --site mine --cores 2")
    lab.wait_until("b", done=2)


@pytest.mark.parametrize("limit", ["--max-running 3", "--uses licence=1"])
def test_short_jobs_keep_their_places_and_never_exceed_the_limit(lab, limit):
    lab.write("pilotq.toml", (lab.dir / "pilotq.toml").read_text() + "\n[resources]\nlicence = 3\n")
    lab.run(f"run --batch b {limit} --array 1-600 -- sh -c 'echo + >> marks; echo - >> marks'")
    at_once = list(itertools.accumulate(1 if mark == "+" else -1 for mark in lab.lines("marks")))
    spans = [(job["started"], job["ended"]) for job in lab.jobs("b").values()]
    assert len(at_once) == 1200 and max(at_once) <= 3 and len(spans) == 600
    assert not discrepancies(Dump.of(lab.reader.store))


def test_short_jobs_keep_their_order_when_one_runs_at_a_time(lab):
    jobs = ({"command": f"echo {number} >> order; sleep {1.2 * (number % 100 == 50)}"} for number in range(300))
    lab.run("run --max-running 1", lab.jsonl(jobs))
    assert lab.lines("order") == [str(number) for number in range(300)]
