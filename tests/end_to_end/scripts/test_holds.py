"""Scripts that are held, requeued, signalled or told when to begin, on a local site."""

import time

import pytest

from support.basics import wait_for
from support.scripts import sh, with_shims


@pytest.fixture
def shims(lab):
    return with_shims(lab)


def sbatch(lab, options, command="true"):
    return sh(lab, f"sbatch --parsable {options} --wrap '{command}'").stdout.strip()


def state(lab, job):
    return sh(lab, f"squeue -h -t all -j {job} -o '%T %r'").stdout.strip()


def test_a_held_job_asks_for_no_block_until_it_is_released(shims):
    job = sbatch(shims, "--hold")
    follower = sbatch(shims, f"-d afterok:{job}")
    sh(shims, f"scontrol hold {follower}")
    assert state(shims, job) == "PENDING JobHeldUser" and "held" in shims.run("why sbatch").stdout
    assert not shims.reader.blocks()
    sh(shims, f"scontrol release {job}")
    shims.wait_until("sbatch", done=1, waiting=1)
    shims.run("resume sbatch")
    shims.wait_until("sbatch", done=2)


def test_a_job_waits_for_its_time_and_another_for_its_start(shims):
    begin = time.time() + 3
    first = sbatch(shims, "--begin=now+3", f"date +%s.%N > first; {shims.until()}")
    sbatch(shims, f"-d after:{first}", "date +%s.%N > second")
    shims.wait_until("sbatch", running=1, done=1)
    started = [job["started"] for job in shims.jobs("sbatch").values()]
    assert begin <= started[0] <= started[1]


def test_afternotok_follows_only_a_failure(shims):
    for status in (0, 1):
        sbatch(shims, f"-d afternotok:{sbatch(shims, '', f'{shims.until()}; exit {status}')}", f"echo {status} >> ran")
    shims.open()
    shims.wait_until("sbatch", done=2, failed=1, skipped=1)
    assert shims.lines("ran") == ["1"]


def test_a_job_is_requeued_by_its_user_or_by_itself_and_gets_signals(shims):
    script = "echo ${SLURM_RESTART_COUNT:-0} >> starts; [ $SLURM_RESTART_COUNT = 1 ] && scontrol requeue $SLURM_JOB_ID"
    job = sbatch(shims, "", f'trap "exit 0" USR1; {script}; {shims.until()}; exit 1')
    wait_for(lambda: shims.lines("starts"))
    sh(shims, f"scontrol requeue {job}")
    wait_for(lambda: shims.lines("starts") == ["0", "1", "2"])
    sh(shims, f"scancel --batch --signal=USR1 {job}")
    shims.wait_until("sbatch", done=1)


def test_the_script_is_warned_before_its_time_limit(shims):
    sbatch(shims, "-t 1 --signal=B:USR1@58", f'trap "exit 0" USR1; {shims.until()}; exit 1')
    shims.wait_until("sbatch", done=1, timeout=40)
