"""Parts of nodes, on a Slurm with accounting, as an ordinary user."""

import pytest

from support.basics import wait_for

pytestmark = pytest.mark.cluster


def test_init_finds_out_which_queues_share_nodes(centre):
    assert [centre.init(queue)["shared_nodes"] for queue in ("whole", "main")] == [False, True]


def test_each_core_of_long_jobs_goes_back_when_its_job_has_ended(centre):
    lab = centre.lab
    centre.init("main", poll_interval="1s")
    script = f"[ $SLURMD_NODENAME != node1 ] || {{ {lab.until('last')}; }}; {lab.until()}"
    lab.run("submit --batch b --array 1-3 --time 50m -- sh -c", script)
    lab.wait_until("b", running=3)
    hosts = sorted(job["host"] for job in lab.jobs("b").values())
    assert sum(map(int, centre.queue("%C"))) == 3 and len(set(hosts)) > 1
    lab.open()
    wait_for(lambda: centre.queue("%N|%C") == ["node1|1"] * hosts.count("node1"), "the other nodes to go")
    lab.open("last")
    lab.run("wait b")
    assert {job["attempts"] for job in lab.jobs("b").values()} == {1}
    centre.wait_for_empty_queue()


def test_a_block_gives_back_one_node_after_another(centre):
    lab = centre.lab
    centre.init("main", poll_interval="1s", cores_per_node=1, max_blocks=1, without=["memory_per_node"])
    script = "".join(f"[ $SLURMD_NODENAME != node{n} ] || {{ {lab.until(f'gate{n}')}; }}\n" for n in (1, 2, 3))
    lab.run("submit --batch b --array 1-3 --time 50m -- sh -c", script)
    lab.wait_until("b", running=3)
    for node in (3, 2):
        lab.open(f"gate{node}")
        wait_for(lambda left=node - 1: centre.queue("%D") == [str(left)], f"node{node} to go")
    lab.open("gate1")
    lab.run("wait b")
    assert {job["attempts"] for job in lab.jobs("b").values()} == {1}


def test_a_queue_that_grants_whole_nodes_for_parts_is_found_out(centre):
    lab = centre.lab
    centre.init("whole", poll_interval="1s", shared_nodes=True)
    lab.run("run --time 5m -- true")
    newest = lab.reader.block(centre.blocks()[-1]["id"])
    assert int(newest.fields["cores_per_node"]) > 1 and "whole_nodes_until" in centre.site()
