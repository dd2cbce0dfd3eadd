"""The manual's search with Optuna, on a Slurm that preempts it."""

import re
import subprocess
import sys

import pytest

from support.basics import ROOT, wait_for

pytestmark = pytest.mark.cluster


def test_bad_trials_are_pruned_and_the_others_resume_after_a_preemption(centre):
    pytest.importorskip("optuna")
    lab = centre.lab
    centre.init("scavenger", max_nodes=1, poll_interval="1s", shared_nodes=False)
    lab.write(
        "search.py", re.search(r'(?s)title="search.py"\n(.*?)```', (ROOT / "docs/guides/training.md").read_text())[1]
    )
    options = {"cwd": lab.dir, "env": lab.env, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*lab.prefix, sys.executable, "search.py"], **options) as search:
        try:

            def good_trial():
                assert search.poll() is None
                jobs = (job.to_json() for job in lab.reader.running_jobs())
                return next((job for job in jobs if (job["progress"] or {}).get("loss", 1) < 0.5), None)

            trial = wait_for(good_trial, "a trial that will not be pruned", 120)
            centre.ask(
                "sbatch", "-p", "urgent", "-w", trial["host"], "--exclusive", "-o", "/dev/null", "--wrap", "true"
            )
            printed = search.communicate(timeout=200)[0]
        finally:
            search.kill()
    starts = re.findall(rf"{trial['name']} starts at epoch (\d+)", printed)
    assert len(starts) == 2 and int(starts[0]) == 0 < trial["progress"]["epoch"] <= int(starts[1])
    rows = [
        (state, float(rate), float(value)) for state, rate, value in re.findall(r"(?m)^\d (\w+) (\S+) (\S+)", printed)
    ]
    assert {state for state, _, _ in rows} == {"COMPLETE", "PRUNED"} and search.returncode == 0
    for state, rate, value in rows:
        assert value == pytest.approx((1 - rate) ** 40) if state == "COMPLETE" else value > 0.5
