"""The heartbeat does not wait for the shared file system."""

import pytest

from support.basics import wait_for
from support.slow_disk import slow_disk


@pytest.mark.parametrize("slow", ["the log", "the job's folder"])
def test_an_agent_keeps_its_lease_while_a_call_to_the_file_system_stalls(lab, tmp_path, slow):
    folder = lab.home / "sites" / "local" / "logs" if slow == "the log" else lab.dir / "stalled"
    lab.write("stalled/file", "")
    variables, stall = slow_disk(tmp_path, folder)
    lab.local(lease="2s", env=variables)
    lab.run("run -- true")
    stall.touch()
    try:
        lab.run("submit --batch b --cwd stalled -- echo output")
        lab.wait_until("b", running=1)
        began = lab.reader.store.now()

        def has_beaten_for_three_leases():
            (agent,) = lab.reader.agents().values()
            return float(agent["heartbeat"]) > began + 6

        wait_for(has_beaten_for_three_leases)
        assert lab.jobs("b")["1"]["state"] == "running"
    finally:
        stall.unlink()
    lab.run("wait b")
    assert [lab.jobs("b")["1"][key] for key in ("attempts", "requeues")] == [1, 0]
