"""What a job gets of its node's GPUs, and who answers when the node runs out of memory."""

from types import SimpleNamespace

import pytest

from pilotq.agent.execution.launch.share import node_gpus
from pilotq.agent.execution.processes.memory import verdict
from pilotq.model.gpus import AMD, INTEL, NVIDIA, chosen
from pilotq.model.resources import Resources
from pilotq.model.shape import Shape
from pilotq.model.states import RunOutcome

ORDINAL = "GPU_DEVICE_ORDINAL"
ALL_MAKERS = dict.fromkeys((NVIDIA, AMD, INTEL, ORDINAL), "2,3")


@pytest.mark.parametrize(
    ("environ", "maker", "second"),
    [
        ({}, None, {NVIDIA: "3"}),
        ({NVIDIA: "GPU-a,GPU-b"}, NVIDIA, {NVIDIA: "GPU-b"}),
        ({AMD: "2,3"}, None, {AMD: "3"}),
        ({}, INTEL, {NVIDIA: "3", INTEL: "3"}),
        (ALL_MAKERS, NVIDIA, dict.fromkeys(ALL_MAKERS, "3")),
        (ALL_MAKERS, AMD, {AMD: "3", INTEL: "3", NVIDIA: "0", ORDINAL: "0"}),
    ],
)
def test_each_makers_runtime_sees_only_the_jobs_gpu(environ, maker, second):
    gpus = node_gpus(["2", "3"], environ, maker)
    assert chosen(gpus.devices, [1], is_amd=gpus.is_amd) == second


@pytest.mark.parametrize(
    ("stated", "used", "attempt", "outcome"),
    [
        (600, 500, 1, RunOutcome.PREEMPTED),
        (600, 700, 1, RunOutcome.FAILED),
        (0, 200, 1, RunOutcome.PREEMPTED),
        (0, 300, 1, RunOutcome.FAILED),
        (600, 500, 10, RunOutcome.FAILED),
    ],
)
def test_the_kernels_victim_fails_only_if_it_took_more_than_its_share(stated, used, attempt, outcome):
    grant = SimpleNamespace(spec={"memory": stated} if stated else {}, attempt=attempt)
    run = SimpleNamespace(grant=grant, max_rss=used, shape=Shape.of(memory=stated))
    assert verdict(run, Resources(4, memory=1000)).outcome is outcome
