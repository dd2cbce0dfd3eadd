"""The shims on a local site. tests/end_to_end/centre/test_shims.py compares them with real Slurm."""

import pytest

from support.basics import wait_for
from support.scripts import sh, with_shims


@pytest.fixture
def shims(lab):
    return with_shims(lab)


def test_what_cromwell_calls(shims):
    shims.write("c/script", f"{shims.until()}; echo out; echo err >&2")
    line = 'sbatch -J c -D c -o o -e e -t 600 -p short -n 2 --mem-per-cpu=100 --wrap "/usr/bin/env bash script"'
    job = sh(shims, line).stdout.split()[-1]
    assert job in sh(shims, f"squeue -j {job}").stdout
    shims.open()
    shims.wait_until("sbatch", done=1)
    assert (shims.lines("c/o"), shims.lines("c/e")) == (["out"], ["err"])
    assert "Invalid job id specified" in sh(shims, f"squeue -j {int(job) + 1}", status=1).stderr


def test_dependencies_on_an_array(shims):
    first = sh(
        shims, f"sbatch --parsable -J a -a 1-2 --wrap '{shims.until()}; exit $((SLURM_ARRAY_TASK_ID - 1))'"
    ).stdout.strip()
    for options in (
        f"-J b -a 1-2 -d aftercorr:{first}",
        f"-J c -d afterany:{first}",
        f"-J d -d afterok:{first}",
        "-J a -d singleton",
    ):
        sh(shims, f"sbatch {options} --wrap true")
    assert sh(shims, "squeue -h -r -o %j:%r -S i").stdout.split()[2:] == [f"{name}:Dependency" for name in "bbcda"]
    shims.open()
    wait_for(lambda: not sh(shims, "squeue -h").stdout)
    states = ["a|COMPLETED", "a|FAILED", "b|COMPLETED", "b|CANCELLED", "c|COMPLETED", "d|CANCELLED", "a|COMPLETED"]
    assert sh(shims, "sacct -XnP -o jobname,state").stdout.split() == states


def test_what_is_not_supported_is_refused_by_name(shims):
    for line, said in {
        "sbatch --deadline=now+1hour --wrap true": "--deadline",
        "sbatch -d afterburstbuffer:1 --wrap true": "afterburstbuffer:1 is not supported",
        "sbatch -c 99 --wrap true": "sbatch: error: Batch job submission failed",
        "squeue --json": "squeue: error: --json is not supported",
        "scancel 5": "the real scancel",
        "scontrol update JobId=1": "`scontrol update` is not supported",
        "srun true": "srun outside a job is not supported",
    }.items():
        done = sh(shims, line, status=None)
        assert done.returncode and said in done.stderr and not done.stdout
    assert not shims.reader.batches()
    assert "not an empty folder" in shims.run("shims .", status=2).stderr
