"""Work that the first release began goes on after an upgrade."""

import pytest

from pilotq.servers import service
from support.basics import wait_for
from support.blocks import SlurmStage
from support.release import Installation


@pytest.mark.cluster
@pytest.mark.parametrize("scheduler", ["the old one keeps running", "a new one takes over"])
def test_a_block_that_was_queued_before_the_upgrade_starts_and_runs_the_jobs(on_slurm, slurm_cluster, scheduler):
    lab, installation = on_slurm, Installation(on_slurm)
    slurm = SlurmStage(lab, slurm_cluster)
    slurm.configure(shared_nodes=None)
    slurm.close_queue()
    lab.run("submit --batch b --array 1-4 -- echo {index}")
    (queued,) = slurm.wait_for_blocks(1, "queued")
    installation.upgrade()
    if scheduler == "a new one takes over":
        (old,) = lab.processes("pilotq.scheduler")
        old.kill()
        wait_for(lambda: service.processes(lab.home).get("scheduler") not in (None, old.pid), "a new scheduler")
        lab.run("status")
        wait_for(lambda: int((lab.reader.scheduler() or {}).get("epoch", 0)) > 1, "it to lead")
    slurm.open_queue()
    lab.wait_until("b", done=4)
    assert {job["block"] for job in lab.jobs("b").values()} == {queued["id"]}
    assert lab.run("logs b").stdout == "1\n2\n3\n4\n"


def test_a_half_finished_campaign_goes_on_and_can_be_updated(lab):
    def stages(first):
        jobs = [{"name": "a", "command": f"echo {first} > a"}, {"name": "b", "command": f"{lab.until()}; cat a"}]
        return lab.jsonl([jobs[0], jobs[1] | {"after": ["a"]}])

    installation = Installation(lab)
    lab.run("run --batch first -- sh -c", "echo old > first")
    lab.run("run --batch second --after first -- cat first")
    lab.run("submit --batch half", stages("old"))
    lab.wait_until("half", done=1, running=1)
    installation.upgrade()
    assert "2 that it already has" in lab.run("submit --batch half", stages("old")).stderr
    lab.open()
    lab.wait_until("half", done=2)
    assert lab.run("run --batch half --update", stages("new")).stdout == "new\n"
    assert "rerun: second/1" in lab.run("run --batch first --update -- sh -c", "echo new > first").stderr
    lab.run("wait second")
    assert lab.run("logs second").stdout == "new\n"
