"""Inputs and outputs, carried to sites that share no folder with the user."""

import os
import signal
import tempfile
from pathlib import Path

import pytest

from support.basics import wait_for
from support.lab import FIND_AGENT

pytestmark = pytest.mark.cluster

NAMES = ["two words", "it's", '"quoted"', "-rf", "größe 名", "$(false) *"]
SITES = ["desk", "far", "grid"]


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


@pytest.fixture
def three_sites(far_slurm, sge_cluster, lab, tmp_path):
    lab.env |= sge_cluster.env | far_slurm.env
    each = {"cores_per_node": 2, "max_nodes": 1, "idle_timeout": "10m"}
    lab.configure(
        desk={"lrm": "local", **each},
        far={"lrm": "slurm", "ssh": far_slurm.host, "address": "127.0.0.2", "scratch": "$HOME/fast disk", **each},
        grid={"lrm": "sge", "parallel_environment": "smp", "scratch": str(tmp_path / "grid disk"), **each},
    )
    return lab


def test_one_batch_runs_here_through_ssh_and_on_grid_engine(three_sites, far_slurm, tmp_path):
    lab, far = three_sites, far_slurm.home / ".pilotq" / three_sites.namespace / "far"
    lab.write("db/shared", "shared\n")
    script = f'{lab.until()}; mkdir out; cat "./$1" db/shared > "out/$1"; touch litter; pwd; echo "$1" >&2'
    jobs = []
    for number, name in enumerate(f"{name} {number}" for number in range(3) for name in NAMES):
        lab.write(name, f"{name}\n")
        command = ["sh", "-c", script, "sh", name]
        jobs.append({"name": str(number), "command": command, "inputs": [name, "db"], "outputs": [f"out/{name}"]})
    names = [job["inputs"][0] for job in jobs]
    # Each site gets every odd name, from a job that ran at another.
    for before, site in zip([None, *SITES], SITES, strict=False):
        source = f"{before} copy" if before else "out"
        jobs.append(
            {
                "name": site,
                "sites": [site],
                "after": [before] if before else [str(n) for n in range(len(names))],
                "command": ["cp", "-r", source, f"{site} copy"],
                "inputs": [f"{source}/*"],
                "outputs": [f"{site} copy/*"],
            }
        )
    before = files(lab.dir)
    lab.run("submit --batch b", lab.jsonl(jobs))
    lab.wait_until("b", running=6)
    (shared,) = far.glob("inputs/*/db/shared")
    first_copy = tmp_path / "first copy"
    first_copy.hardlink_to(shared)
    lab.open()
    lab.wait_until("b", done=len(jobs))

    results = {f"{folder}/{name}": name for name in names for folder in ("out", *(f"{site} copy" for site in SITES))}
    assert files(lab.dir) - before == {*results, "open", "jobs.jsonl"}
    assert all((lab.dir / path).read_text() == f"{name}\nshared\n" for path, name in results.items())
    ran = lab.jobs("b")
    assert {ran[str(number)]["site"] for number in range(len(names))} == set(SITES)
    assert [ran[site]["site"] for site in SITES] == SITES
    assert {job["attempts"] for job in ran.values()} == {1}

    remote = next(number for number in range(len(names)) if ran[str(number)]["site"] == "far")
    assert lab.run(f"logs b/{remote}").stdout.startswith(f"{far_slurm.home}/fast disk/")
    assert lab.run(f"logs b/{remote} --stderr").stdout == f"{names[remote]}\n"
    assert "offering 2 cores" in lab.run("logs", ran["far"]["block"]).stdout

    # rsync replaces a file that it sends, so the same inode means that it crossed once.
    lab.run("run --batch again --sites far --inputs db --array 1-2 -- test -s db/shared")
    assert shared.samefile(first_copy)
    (lab.dir / "db/shared").rename(lab.dir / "db/renamed")
    assert lab.run("run --batch changed --sites far --inputs db -- ls db").stdout == "renamed\n"

    scratches = [far_slurm.home / "fast disk", tmp_path / "grid disk", lab.home / "sites/desk/scratch"]
    assert all(scratch.is_dir() and not list(scratch.glob("*/[0-9]*")) for scratch in scratches)
    lab.run("down")
    assert not [path for scratch in scratches for path in scratch.glob("*")]
    assert not files(far / "inputs") and not files(far / "outbox")


def test_a_missing_input_or_output_is_named_and_fails_only_its_job(lab):
    lab.write("there", "")
    lab.write("blocked/b/mine", "")
    (lab.write("tangle/plain", "").parent / "knot").symlink_to("knot")
    jobs = [
        {"name": "input", "command": "true", "inputs": ["there", "not there"]},
        {"name": "glob", "command": "true", "inputs": ["*.fasta"]},
        {"name": "output", "command": "touch half", "outputs": ["half", "other half"]},
        {"name": "failed", "command": "touch result; false", "outputs": ["result"]},
        {"name": "blocked", "command": "mkdir blocked; cd blocked; touch a b c", "outputs": ["blocked"]},
        {"name": "loop", "command": "true", "inputs": ["tangle"]},
        {"name": "pipe", "command": "mkfifo fifo", "outputs": ["fifo"]},
        {"name": "fine", "command": "mv there back", "inputs": ["there"], "outputs": ["back"]},
    ]
    lab.run("run --batch b", lab.jsonl(jobs), status=1)
    ran = lab.jobs("b")
    assert [name for name, job in ran.items() if job["state"] != "failed"] == ["fine"]
    named = {"input": f"{lab.dir}/not there", "glob": "*.fasta", "output": "other half", "blocked": "blocked/b"}
    for name, file in (named | {"loop": "tangle/knot", "pipe": "fifo"}).items():
        assert file in ran[name]["reason"]
    assert files(lab.dir) == {
        "pilotq.toml",
        "jobs.jsonl",
        "there",
        "back",
        "blocked/b/mine",
        "tangle/plain",
        "tangle/knot",
    }

    said = lab.run("submit --outputs ../outside -- true", status=2).stderr
    assert "../outside" in said


def test_outputs_keep_what_their_links_hold_and_follow_a_link_to_another_disk(lab):
    script = "mkdir -p out/sub; cd out; echo data > real; ln -s real link; ln -s .. sub/up; ln -s nowhere dangling"
    with tempfile.TemporaryDirectory(dir="/dev/shm") as disk:
        (lab.dir / "out").symlink_to(disk)
        lab.run("run --outputs out -- sh -c", f"{script}; chmod a-w sub .")
        assert {name: Path(disk, name).read_text() for name in files(Path(disk))} == {
            "real": "data\n",
            "link": "data\n",
        }
        assert sorted(os.listdir(disk)) == ["link", "real", "sub"]
    assert not list(lab.home.glob("sites/*/scratch/*/*"))


def test_jobs_leave_a_site_that_their_inputs_cannot_reach(lab):
    each = {"lrm": "local", "cores_per_node": 2, "idle_timeout": "10m"}
    lab.configure(full=each, sound=each)
    lab.run("submit --batch warm --array 1-4 -- sh -c", lab.until())
    lab.wait_until("warm", running=4)
    (lab.home / "sites/full/inputs").write_text("in the way")
    lab.open()
    lab.run("run --batch b --inputs open --array 1-12 -- true")
    assert {(job["site"], job["attempts"]) for job in lab.jobs("b").values()} == {("sound", 1)}
    assert "full: inputs were not sent" in (lab.home / "logs/scheduler.log").read_text()


def test_a_stale_attempt_never_overwrites_the_outputs(lab):
    each = {"lrm": "local", "cores_per_node": 1, "lease": "3s", "idle_timeout": "10m"}
    lab.configure(one=each, two=each)
    lab.run(
        "run --batch warm --array 1-2 -- sh -c",
        f"echo >> {lab.dir}/warm; until [ $(wc -l < {lab.dir}/warm) = 2 ]; do sleep 0.1; done",
    )
    script = (
        f"[ $PILOTQ_ATTEMPT != 1 ] || {{ {FIND_AGENT}; echo $agent > {lab.dir}/agent; {lab.until()}; }}; "
        "echo $PILOTQ_ATTEMPT > result"
    )
    lab.run("submit --batch b --outputs result -- sh -c", f"{script}; echo >> {lab.dir}/ended")
    agent = int(wait_for(lambda: lab.lines("agent"), "the first attempt")[0])
    os.kill(agent, signal.SIGSTOP)
    try:
        lab.wait_until("b", done=1)
        lab.open()
        wait_for(lambda: len(lab.lines("ended")) == 2, "the first attempt to write its result")
    finally:
        os.kill(agent, signal.SIGCONT)
    wait_for(lambda: not list(lab.home.glob("sites/*/scratch/*/*")), "its agent to be done with it")
    lab.run("down")
    assert lab.lines("result") == ["2"]
    assert not list(lab.home.glob("sites/*/outbox/*"))


def test_staleness_is_judged_where_the_files_are(three_sites, far_slurm):
    lab, there = three_sites, far_slurm.home / "reference"
    line = "run --batch b --sites far --inputs in --outputs out -- sh -c", f"cat in {there} > out"
    there.write_text("1\n")
    lab.write("in", "a\n")
    lab.run(*line)
    assert "1 that it already has" in lab.run(*line).stderr
    for edit, reason, result in [
        (lambda: there.write_text("2\n"), f"read {there}", ["a", "2"]),
        (lambda: lab.write("in", "b\n"), "read in", ["b", "2"]),
        ((lab.dir / "out").unlink, "should have left out", ["b", "2"]),
    ]:
        edit()
        assert reason in lab.run(*line, status=2).stderr
        lab.run(line[0].replace("run", "run --update"), line[1])
        assert lab.lines("out") == result
