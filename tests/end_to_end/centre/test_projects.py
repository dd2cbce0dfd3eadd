"""Two projects side by side on a real Slurm with accounting."""

import pytest

pytestmark = pytest.mark.cluster


def test_each_project_runs_under_its_own_account(centre):
    lab = centre.lab
    for queue in ("main", "biology"):
        lab.write(f"{queue}/pilotq.toml", lab.run("init --queue", queue).stdout)
        (lab.dir / queue / "below").mkdir()
        lab.run(f"submit --batch {queue} --array 1-2 -- sh -c", lab.until("both"), cwd=lab.dir / queue / "below")
    for queue in ("main", "biology"):
        lab.wait_until(queue, running=2)
    accounts = {}
    for queue in ("main", "biology"):
        lrm_id = lab.json(f"show {queue}/1")["run"]["lrm_id"]
        accounts[queue] = centre.ask("squeue", "--noheader", "--jobs", lrm_id, "--format=%P %a").split()
    lab.open("both")
    lab.run("wait main biology")
    assert accounts["biology"] == ["biology", "biology"]
    assert accounts["main"][0] == "main" and accounts["main"][1] != "biology"
    assert "every job is done" in lab.run("why biology").stdout
