"""`import` and `plan`, which need no server and no batch system."""

import re
import subprocess

import pytest

from support.basics import ROOT, outside_data
from support.lab import Lab

pytestmark = pytest.mark.slow  # Each test starts the command several times.


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    assert not lab.processes()
    assert not lab.home.exists()


@pytest.mark.parametrize(
    ("incident", "jobs", "sizes"),
    [
        ("idle-workers", 200, [199]),
        ("three-active", 20, [1, 1, 1]),
        ("big-blocks", 5329, [8, 24, 40, 56, 71]),
        ("ended-prematurely", 256, [64]),
    ],
)
@pytest.mark.slow
def test_the_incidents_own_files_ask_for_what_their_jobs_can_use(lab, incident, jobs, sizes):
    lab.env["rundir"] = str(lab.dir)
    lab.write("pilotq.toml", lab.run("import", outside_data(f"incidents/{incident}.xml")).stdout)
    lab.write("jobs", "sleep 300\n" * jobs)
    (site,) = lab.json("plan jobs --time 5m")["sites"].values()
    assert [block["nodes"] for block in site["blocks"]] == sizes
    assert site.keys() == {"blocks", "reasons"}


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / "guides" / page).read_text(), re.S)


def test_the_manuals_worked_example_is_what_plan_prints(lab):
    lab.write("pilotq.toml", code_blocks("blocks.md", "toml")[0])
    command, _, printed = code_blocks("blocks.md", "console")[0].partition("\n")
    assert lab.run(command.removeprefix("$ pilotq ")).stdout == printed


def test_the_manuals_sites_xml_imports_as_shown(lab):
    lab.write("sites.xml", code_blocks("from-coasters.md", "xml")[0])
    done = lab.run("import sites.xml")
    assert (done.stdout, done.stderr) == tuple(code_blocks("from-coasters.md", kind)[0] for kind in ("toml", "text"))


def test_the_script_is_the_first_blocks_and_is_valid_shell(lab):
    lab.configure(cluster={"lrm": "slurm", "cores_per_node": 8, "queue": "short", "setup": ["module load 'a b'"]})
    shown = lab.run("plan --script --time 5m --array 1-9 -- true").stdout
    script = shown[shown.index("#!/bin/bash") :]
    assert {"#SBATCH --nodes=1", "#SBATCH --time=00:40:00", "#SBATCH --partition=short"} <= set(script.splitlines())
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)


def test_jobs_are_shared_between_sites_and_those_that_wait_ask_for_nothing(lab):
    site = {"lrm": "slurm", "cores_per_node": 4}
    lab.configure(a=site | {"max_nodes": 30}, b=site | {"max_nodes": 10}, mine={"lrm": "manual"})
    jobs = [{"command": "true", "time": "5m"}] * 80 + [{"command": "true", "after": ["1"]}] * 500
    sites = lab.json("plan", lab.jsonl(jobs))["sites"]
    nodes = {name: sum(block["nodes"] for block in site["blocks"]) for name, site in sites.items()}
    assert nodes == {"a": 15, "b": 5, "mine": 0}
    assert "jobs that wait on others (500) ask for no nodes" in sites["a"]["reasons"][-1]


@pytest.mark.parametrize(
    ("settings", "most"), [({"max_block_time": "150s"}, 120), ({"max_node_hours": 0.11, "max_nodes": 1}, 360)]
)
def test_rounding_to_the_batch_systems_minutes_breaks_no_cap(lab, settings, most):
    lab.configure(cluster={"lrm": "slurm"} | settings)
    assert lab.json("plan --time 1m", lab.write("jobs", "true"))["sites"]["cluster"]["blocks"] == [
        {"nodes": 1, "walltime": most}
    ]


def test_a_job_that_fits_no_site_is_refused(lab):
    lab.configure(cluster={"lrm": "slurm", "cores_per_node": 8})
    assert "it needs 9 cores, and cores_per_node is 8" in lab.run("plan --cores 9 -- true", status=2).stderr
