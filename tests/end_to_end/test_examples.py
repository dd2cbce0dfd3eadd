"""Each example, as its own script runs it."""

import csv
import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from support.basics import ROOT


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def output_of(lab, example):
    shutil.copytree(ROOT / "examples" / example, lab.dir / example)
    if (settings := lab.dir / example / "pilotq.toml").exists():
        lab.configure(**tomllib.loads(settings.read_text())["sites"])
    if example == "publish":  # the exchange has the namespace's name
        script = lab.dir / example / "publish.py"
        script.write_text(script.read_text().replace('"pilotq"', repr(lab.namespace)))
    path = os.pathsep.join([os.path.dirname(sys.executable), lab.env["PATH"]])
    env = lab.env | {"PILOTQ_CONFIG": str(lab.dir / "pilotq.toml"), "PATH": path}
    done = subprocess.run(["./run.sh"], cwd=lab.dir / example, env=env, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


@needs("blastp")
def test_sweep(lab):
    hits = [line.split()[:2] for line in output_of(lab, "sweep").splitlines()]
    assert hits == [["001", "beta"], ["002", "alpha"], ["003", "gamma"]]
    results = csv.DictReader(lab.lines("sweep/results.csv"))
    assert [(row["Sample"], row["state"]) for row in results] == [(name, "done") for name, _ in hits]


def test_merge(lab):
    assert output_of(lab, "merge") == "parts\n78498\n"


def test_checkpoint(lab):
    assert re.search(r"counted from [1-9]\d* to 120", output_of(lab, "checkpoint"))
    job = lab.jobs("long")["1"]
    assert job["state"] == "done" and job["attempts"] == job["requeues"] + 1 >= 2


def test_executor(lab):
    assert output_of(lab, "executor") == "6171 takes 261 steps\n"


def test_publish(lab):
    assert sorted(output_of(lab, "publish").splitlines()) == ["published/0 done 0", "published/3 failed 3"]


@pytest.mark.cluster
@needs("mpicc")
def test_mpi(on_slurm):
    assert sorted(output_of(on_slurm, "mpi").splitlines()) == [f"4 ranks, {n}000000 terms: 3.1416" for n in (1, 2, 3)]


@pytest.mark.cluster
def test_own_script(on_slurm):
    output_of(on_slurm, "own_script")
    assert on_slurm.reader.batch("mine").counts["done"] == 40
    on_slurm.run(
        "run --batch wide --array 1-2 --cores 4 -- sh -c", "echo >> n; until [ $(wc -l < n) = 2 ]; do sleep 0.2; done"
    )
    (block,) = on_slurm.rows("blocks")
    assert block["nodes"] == 2 and 300 < block["walltime"] <= 600
    assert on_slurm.json("status")["sites"]["mine"]["cores"] == 8
