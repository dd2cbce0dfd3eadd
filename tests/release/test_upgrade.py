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
    slurm.configure()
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
