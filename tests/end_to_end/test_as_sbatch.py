"""What a job finds around it on Slurm 22.05, which binds nothing here. The real sbatch is the oracle."""

import os

import pytest

from support.as_sbatch import AsSbatch
from support.blocks import SlurmStage

pytestmark = pytest.mark.cluster


@pytest.fixture
def slurm(on_slurm, slurm_cluster):
    stage = SlurmStage(on_slurm, slurm_cluster)
    stage.use = lambda **settings: stage.configure(**{"cores_per_node": 2, "memory_per_node": "2G"} | settings)
    stage.binds = len(os.sched_getaffinity(0)) == 2  # Only then is the grant as wide as the agent's mask.
    return stage


class TestAsSbatch(AsSbatch):
    pass
