"""Which `setup` lines may run once for all of a node's jobs."""

import pytest

from pilotq.agent.execution.setup import is_reusable


@pytest.mark.parametrize(
    "line",
    [
        "module purge; module load gcc/12 openmpi",
        'source "$HOME/conda/etc/profile.d/conda.sh" && conda activate my-env',
        'eval "$(conda shell.bash hook)"',
        ". venv/bin/activate",
        "export PATH=${HOME}/bin:$PATH",
    ],
)
def test_reused(line):
    assert is_reusable([line])


@pytest.mark.parametrize(
    "line",
    [
        "export T=$(mktemp -d)",
        "export T=/scratch/${SLURM_JOB_ID}",
        "export S=$RANDOM",
        "export P=$$",
        "source mine.sh",
        "module load a > log",
        "cd data",
        "ulimit -s unlimited",
    ],
)
def test_run_for_each_job(line):
    assert not is_reusable(["module load a", line])
