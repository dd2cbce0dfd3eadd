"""Looking inside a job on another host, and moving it off that host."""

import pytest

from support.basics import wait_for

pytestmark = pytest.mark.cluster


def test_a_job_is_visited_on_its_node_and_then_leaves_it(centre):
    lab = centre.lab
    centre.init("whole", poll_interval="1s", max_nodes=1)
    lab.run("submit --batch b -- sh -c", f"hostname >> hosts; {lab.until('moved')}")
    (first,) = wait_for(lambda: lab.lines("hosts"), "the job", 120)
    assert lab.run("exec b/1 -- hostname", input="").stdout == f"{first}\n"
    lab.run(f"retry b/1 --kill --avoid {first}")
    wait_for(lambda: len(lab.lines("hosts")) == 2, "the second run", 120)
    lab.open("moved")
    lab.run("wait b")
    assert lab.lines("hosts")[1] != first
