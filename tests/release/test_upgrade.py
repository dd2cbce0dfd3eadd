"""Work that an earlier release began goes on after an upgrade."""

import pytest

from support.basics import wait_for
from support.blocks import SlurmStage
from support.release import FIRST_RELEASE, SECOND_RELEASE, Installation


@pytest.mark.cluster
def test_an_agent_of_another_version_says_so_and_its_block_is_replaced(on_slurm, slurm_cluster):
    lab, installation = on_slurm, Installation(on_slurm, SECOND_RELEASE)
    slurm = SlurmStage(lab, slurm_cluster)
    slurm.configure(shared_nodes=None)
    slurm.close_queue()
    lab.run("submit --batch b --array 1-4 -- echo {index}")
    (queued,) = slurm.wait_for_blocks(1, "queued")
    installation.upgrade()
    slurm.open_queue()
    wait_for(lambda: "the scheduler is older" in (lab.reader.site(queued["site"]).error or ""), "the agent's message")
    lab.run("down")
    lab.run("up")
    lab.wait_until("b", done=4)
    assert queued["id"] not in {job["block"] for job in lab.jobs("b").values()}
    assert lab.run("logs b").stdout == "1\n2\n3\n4\n"


@pytest.mark.parametrize("release", [FIRST_RELEASE, SECOND_RELEASE])
def test_a_half_finished_campaign_goes_on_and_can_be_updated(lab, release):
    def stages(first):
        jobs = [{"name": "a", "command": f"echo {first} > a"}, {"name": "b", "command": f"{lab.until()}; cat a"}]
        return lab.jsonl([jobs[0], jobs[1] | {"after": ["a"]}])

    installation = Installation(lab, release)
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
