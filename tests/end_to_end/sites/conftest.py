import pytest

from support import clusters
from support.sshd import sshd


@pytest.fixture(scope="module")
def sge_cluster():
    with clusters.sge() as cluster:
        yield cluster


@pytest.fixture
def on_both(slurm_cluster, sge_cluster, lab):
    """The lab, on a login node of a real Slurm and a real Grid Engine."""
    lab.env |= slurm_cluster.env | sge_cluster.env
    return lab


@pytest.fixture(scope="module")
def far_slurm(slurm_cluster):
    """A login node that is reached by ssh, and alone knows of the Slurm."""
    with sshd(slurm_cluster.env) as server:
        yield server
