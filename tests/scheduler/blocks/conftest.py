import pytest

from support.blocks import SlurmStage, Stage


@pytest.fixture
def stage(lab):
    return Stage(lab)


@pytest.fixture
def slurm(on_slurm, slurm_cluster):
    stage = SlurmStage(on_slurm, slurm_cluster)
    stage.configure()
    yield stage
    stage.open_queue()
