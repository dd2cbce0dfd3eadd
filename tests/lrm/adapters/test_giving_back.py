"""Which batch systems take nodes back or grant parts of them. LSF's command is as its manual gives it."""

import pytest

from pilotq.config.errors import BadInput
from pilotq.config.site import Site
from pilotq.lrm.model import BlockRequest
from pilotq.lrm.registry import adapter_for, effective
from pilotq.model.resources import Resources


def adapter(lrm, **settings):
    return adapter_for(lrm)(effective(Site("s", lrm, cores_per_node=16, **settings)))


def test_the_commands():
    assert adapter("lsf").give_back_argv("7", ["n2", "n3"]) == ["bresize", "release", "n2 n3", "7"]
    assert not adapter("torque").takes_nodes_back() and not adapter("slurm", launcher="mpiexec").takes_nodes_back()


def test_a_part_is_worded_as_a_smaller_node():
    request = BlockRequest("b", 3, 60, Resources(2, 1 << 30))
    assert "#PBS -l select=3:ncpus=2:mem=1024mb" in adapter("pbs").for_request(request).header(request)


def test_several_queues():
    assert ["-q", "a b"] in adapter("lsf", queue="a,b").options(BlockRequest("b", 1, 60))
    with pytest.raises(BadInput, match="declare a site for each"):
        adapter("pbs", queue="a,b")
