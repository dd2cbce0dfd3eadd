"""The hours that jobs and blocks are charged."""

import math

import pytest

from pilotq.client.inspect.usage import usage
from support.basics import wait_for


def test_batches_share_the_idle_time_only_where_they_ran_and_sum_to_what_was_held(lab):
    lab.configure(**{name: {"lrm": "local", "cores_per_node": cores} for name, cores in (("small", 1), ("large", 16))})
    lab.run("submit --batch wide --sites large -- sh -c", lab.until())
    lab.wait_until("wide", running=1)
    lab.run("run --batch narrow --sites small -- sleep 1")
    lab.run("run --batch second --sites large -- sleep 0.5")
    lab.open()
    lab.run("wait wide")
    lab.run("down")
    hours = {batch.name: usage(lab.reader, batch) for batch in lab.reader.batches()}
    small = next(block.to_json() for block in lab.reader.blocks() if block.site == "small")
    assert hours["narrow"]["core_hours"]["total"] == pytest.approx((small["ended"] - small["started"]) / 3600, abs=3e-6)
    for kind, whole in usage(lab.reader).items():
        for part in whole:
            amounts = [one[kind][part] for one in hours.values()]
            assert sum(amounts) == pytest.approx(whole[part], abs=5e-6)
            assert all(math.copysign(1, amount) == 1 for amount in amounts)

    # The first release kept only each batch's total.
    for batch in hours:
        lab.reader.store.get("delete", f"usage:{batch}")
    for batch in lab.reader.batches():
        assert usage(lab.reader, batch)["core_hours"] == pytest.approx(hours[batch.name]["core_hours"], abs=5e-6)


@pytest.mark.cluster
def test_a_job_on_two_nodes_keeps_all_their_cores_busy(on_slurm):
    lab = on_slurm
    lab.configure(cluster={"lrm": "slurm", "cores_per_node": 4, "poll_interval": "1s"})
    lab.run("submit --batch b --nodes 2 -- sh -c", lab.until())
    lab.wait_until("b", running=1)
    assert lab.json("status")["sites"]["cluster"]["busy_cores"] == 8
    wait_for(lambda: any(one["busy_cores"] == "8" for _, one in lab.reader.store.get("xrange", "timeline")), "a sample")
    lab.open()
    lab.run("wait b")
    job, report = lab.jobs("b")["1"], lab.json("usage b")
    assert report["core_hours"]["busy"] == pytest.approx(8 * (job["ended"] - job["started"]) / 3600, abs=1e-5)
    assert report["node_hours"]["busy"] == pytest.approx(report["core_hours"]["busy"] / 4, abs=1e-5)
    assert lab.json("status")["sites"]["cluster"]["busy_cores"] == 0
