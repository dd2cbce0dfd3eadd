"""On real Slurm with default settings, blocks hold little more than their jobs use."""

import subprocess
import sys
import time
import tomllib

import pytest

from support.basics import wait_for

pytestmark = pytest.mark.cluster


def configure(slurm, **settings):
    slurm.configure(idle_timeout=None, **settings)


def test_one_job_gets_one_core_which_goes_as_soon_as_it_has_ended(slurm, lab):
    configure(slurm, shared_nodes=None, memory_per_node="800M")
    slurm.hold("b", 1)
    lab.wait_until("b", running=1)
    assert slurm.queue("%C|%m") == ["1|100M"]
    lab.open("b")
    slurm.wait_for_empty_queue()
    (block,) = slurm.wait_for_blocks(1, "ended")
    assert (block["cores"], block["reason"]) == (1, "no job is left for it")
    assert float(slurm.site()["node_seconds"]) == pytest.approx((block["ended"] - block["started"]) / 8, abs=0.01)
    assert tomllib.loads(lab.run("init").stdout)["sites"]["slurm"]["shared_nodes"] is True


def test_the_job_after_a_wide_stage_runs_on_the_smallest_block(slurm, lab):
    configure(slurm, shared_nodes=True, max_nodes=2)
    wide = [{"name": f"w{n}", "command": f"{lab.until('wide')}; sleep 1"} for n in range(16)]
    lab.run("submit --batch b", lab.jsonl([*wide, {"name": "last", "command": lab.until("last"), "after": ["w*"]}]))
    lab.wait_until("b", running=16)
    lab.open("wide")
    lab.wait_until("b", done=16, running=1)
    wait_for(lambda: slurm.queue("%C") == ["1"], "all but one core to go")
    lab.open("last")
    lab.run("wait b")
    assert {job["attempts"] for job in lab.jobs("b").values()} == {1}


def test_a_block_gives_empty_nodes_back_and_its_jobs_go_on(slurm, lab):
    configure(slurm, cores_per_node=1, max_blocks=1, max_nodes=4)
    script = f"case $SLURMD_NODENAME in *3) {lab.until('short')};; *) {lab.until('long')};; esac"
    lab.run("submit --batch b --array 1-4 -- sh -c", script)
    lab.wait_until("b", running=4)
    lab.open("short")
    wait_for(lambda: slurm.queue("%D") == ["3"] and slurm.blocks()[0]["nodes"] == 3, "the node to go")
    lab.run("submit --batch c --nodes 3 -- srun hostname")
    lab.open("long")
    lab.run("wait b")
    lab.run("wait c")
    jobs = [*lab.jobs("b").values(), *lab.jobs("c").values()]
    assert ({job["attempts"] for job in jobs}, len({job["block"] for job in jobs})) == ({1}, 1)
    assert not [*lab.dir.parent.rglob("slurm_job_*")]


def test_a_block_whose_nodes_the_batch_system_will_not_take_goes_on_using_them(slurm, lab):
    slurm.command(
        "scontrol", '[[ $1 != update ]] || { echo "Access/permission denied" >&2; exit 1; }; exec "$real" "$@"'
    )
    configure(slurm, cores_per_node=1, max_blocks=1, max_nodes=2)
    lab.run(
        "submit --batch b --array 1-2 -- sh -c",
        f"case $SLURMD_NODENAME in *1) {lab.until('b')};; *) {lab.until('a')};; esac",
    )
    lab.wait_until("b", running=2)
    lab.open("a")
    wait_for(lambda: "keeps its idle nodes" in slurm.log())
    lab.run("run -- true")
    assert (slurm.queue("%D"), slurm.site()["health"], slurm.log().count("keeps its idle nodes")) == (["2"], "ok", 1)


def test_a_block_starts_in_a_gap_and_works_with_what_it_was_granted(slurm, lab):
    """Another job holds two nodes for 20 minutes, and all four are promised to the next."""
    for nodes, minutes in ((2, 20), (4, 60)):
        slurm.ask("sbatch", f"-N{nodes}", "--exclusive", f"-t{minutes}", "-o/dev/null", "--wrap", "sleep 600")
    wait_for(lambda: sorted(slurm.queue("%t")) == ["PD", "R"])
    configure(slurm, max_nodes=4, max_blocks=4, spread=None, queue=["main", "short"], max_block_nodes=4)
    slurm.hold("b", 400, "--time", "5m")
    lab.wait_until("b", running=16)
    granted = slurm.blocks("running")
    assert sum(block["nodes"] for block in granted) == 2 and all(360 <= block["walltime"] <= 1200 for block in granted)
    assert all(float(agent["ends"]) < time.time() + 1200 for agent in lab.reader.agents().values())
    lab.run("cancel b")
    slurm.ask("scancel", *slurm.queue())


def test_an_attached_client_keeps_its_block_between_rounds(slurm, lab):
    configure(slurm)
    script = (
        "import pilotq, time\nwith pilotq.Executor() as pool:\n for _ in 'ab': pool.submit(int).result(); time.sleep(4)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=lab.dir, env=lab.env, check=True)
    slurm.wait_for_empty_queue()
    assert len(slurm.blocks()) == 1


def test_a_centre_that_takes_only_whole_nodes_gets_them_after_one_refusal(slurm, lab):
    refusal = 'grep -q cpus-per-task=8 "${!#}" || { echo "error: jobs must ask for whole nodes" >&2; exit 1; }'
    slurm.command("sbatch", f'{refusal}; exec "$real" "$@"')
    configure(slurm, shared_nodes=None)
    lab.run("run -- true")
    assert ([block["cores"] for block in slurm.blocks()], slurm.site()["health"]) == ([1, 8], "ok")
