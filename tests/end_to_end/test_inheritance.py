"""What a job on a local site inherits, leaves behind and uses. The submitter's shell is the oracle."""

import os
import stat
import subprocess
import sys

import pytest

import pilotq
from support.basics import wait_for
from support.inheritance import in_other_shell, unexplained, write_probe
from support.lab import PILOTQ

BURN = "import time\ndata = bytearray(b'x') * (20 << 20)\nwhile time.process_time() < 0.15: pass"


def test_a_job_inherits_what_a_child_of_the_submitters_shell_does(lab):
    probe, cpu = write_probe(lab), max(os.sched_getaffinity(0))
    # The scheduler's shell has a descriptor and an ignored signal that the job must not get.
    subprocess.run(
        ["bash", "-c", 'trap "" HUP ALRM; exec "$@" 7</dev/null', "-", *PILOTQ, "up"], cwd=lab.dir, env=lab.env
    )
    options = {"cwd": lab.dir, "env": lab.env | {"PILOTQ_CONFIG": str(lab.dir / "pilotq.toml")}, "process_group": 0}
    options |= {"stdin": subprocess.DEVNULL, "text": True, "preexec_fn": lambda: os.sched_setaffinity(0, {cpu})}
    ours = subprocess.check_output(in_other_shell(*PILOTQ, "run", "--", probe), **options)
    assert unexplained(subprocess.check_output(in_other_shell(probe), **options), ours, "On a local site") == {}


def test_each_submitters_umask_decides_the_modes_of_its_files(lab):
    lab.run("up", umask=0o022)
    for umask, mode in ((0o077, 0o600), (0o002, 0o664)):
        lab.run(f"run --stdout {umask}/out -- touch {umask}.txt", umask=umask)
        assert {stat.S_IMODE((lab.dir / name).stat().st_mode) for name in (f"{umask}/out", f"{umask}.txt")} == {mode}


def test_folders_that_are_carried_back_keep_the_submitters_umask_too(lab):
    lab.run("up", umask=0o022)
    lab.run("run --outputs a --outputs b/c/f --stdout d/out -- sh -c", "mkdir -p a/e b/c; touch b/c/f", umask=0o007)
    assert {stat.S_IMODE((lab.dir / name).stat().st_mode) for name in ("a", "a/e", "b", "b/c", "d")} == {0o770}


def test_a_job_cannot_spoil_the_output_pipes_for_the_next(lab):
    lab.local(cores=1)
    jobs = [
        [sys.executable, "-c", f"import os; {code}"] for code in ("os.set_blocking(1, 0)", "print(os.get_blocking(1))")
    ]
    assert lab.run("run", lab.jsonl({"command": job} for job in jobs)).stdout == "True\n"


@pytest.mark.parametrize("detach", ["setsid", "setsid env -i TEST_LAB=$TEST_LAB", "trap '' TERM; setsid nohup"])
def test_a_detached_process_ends_with_its_job_and_not_with_another(lab, detach):
    leave = f"({detach} sleep {{}} >/dev/null 2>&1 &)"
    lab.run("submit --batch stays -- sh -c", f"{leave.format(998)}; touch began; {lab.until()}")
    lab.run("run -- sh -c", f"{lab.until('began')}; {leave.format(999)}; sleep 0.2")
    assert not lab.processes("sleep 999")
    assert [process for process in lab.processes("sleep 998") if process.name() == "sleep"]


def test_cpu_time_and_peak_memory_are_recorded_for_short_jobs_too(lab):
    jobs = [[sys.executable, "-S", "-c", BURN], ["true"], ["sleep", "0.3"]]
    lab.run("run --batch b", lab.jsonl({"command": job} for job in jobs))
    burn, nothing, idle = lab.jobs("b").values()
    assert 20 << 20 < burn["max_rss"] < 40 << 20 and 0 < nothing["max_rss"] < 12 << 20
    assert 0.14 < burn["cpu_time"] < 0.3 and idle["cpu_time"] < 0.05
    assert ",max_rss,reason,cpu_time," in lab.run("jobs b --csv").stdout.splitlines()[0]


def test_each_python_call_is_measured_by_itself(inside):
    inside.local(cores=1)
    with pilotq.Executor() as pool:
        pool.submit(exec, BURN.replace("20 <<", "100 <<").replace("0.15", "0.5"), {}).result()
        pool.submit(len, "").result()
        large, small = inside.jobs(inside.reader.batches()[-1].name).values()
    assert large["max_rss"] > 100 << 20 > 2 * small["max_rss"]
    assert large["cpu_time"] > 0.3 and small["cpu_time"] < 0.1


def test_jobs_that_would_overwrite_one_file_are_refused(lab):
    said = lab.run("run --array 1-4 --stdout all.log -- echo {index}", status=2).stderr
    assert "the job 2 would overwrite" in said and "all.log, which the job 1 writes too" in said
    clash = [{"command": "true", "stdout": "a/x"}, {"command": "true", "cwd": "a", "stderr": "./x"}]
    assert "line 2" in lab.run("run", lab.jsonl(clash), status=2).stderr
    lab.run("run --array 1-2 --stdout /dev/null --stderr {name}.log -- true")
    chain = [{"command": "echo one"}, {"command": "echo two; echo three >&2", "after": "1", "stderr": "./x"}]
    lab.run("run --stdout x", lab.jsonl(chain))
    assert lab.lines("x") == ["two", "three"]


def test_tasks_must_fit_the_cores_and_the_nodes(lab):
    assert lab.run("run --tasks 3 -- printenv PILOTQ_CORES OMP_NUM_THREADS").stdout == "3\n1\n"
    assert "give at least 3" in lab.run("run --tasks 3 --cores 2 -- true", status=2).stderr


def test_under_pbs_a_job_stays_in_the_session_by_which_pbs_knows_it(lab):
    lab.local(env={"PBS_JOBID": "7"})
    session = lab.run("run --", sys.executable, "-c", "import os; print(os.getsid(0))").stdout
    assert [os.getsid(agent.pid) for agent in lab.agents()] == [int(session)]


@pytest.mark.parametrize("setup", [[], ["export PATH=/site/bin:$PATH COPY=$SECRET"]], ids=["plain", "setup"])
def test_nothing_of_the_schedulers_shell_reaches_a_job(lab, setup):
    lab.write(".bash_profile", "echo noise; export FROM_PROFILE=yes\n")
    lab.env["HOME"] = str(lab.dir)
    lab.local(setup=setup)
    lab.run("up", env=lab.env | {"SECRET": "hidden", "PATH": f"/hidden/bin:{lab.env['PATH']}"})
    inherited = lab.run("run -- env").stdout
    clean = lab.run("run --export none --on-end 'env > hook.txt' -- env", env=lab.env | {"MINE": "1"}).stdout
    hook = wait_for(lambda: "\n".join(lab.lines("hook.txt")))
    assert "hidden" not in inherited + clean + hook
    assert "FROM_PROFILE=yes" in clean and "FROM_PROFILE=yes" in hook and "MINE=" not in clean
    assert ("PATH=/site/bin:" in clean) == ("PATH=/site/bin:" in inherited) == bool(setup)


def test_setup_lines_run_for_each_job(lab):
    for word in ("old", "new"):
        lab.write("env/activate", f"export WORD={word}; umask 027\n")
        assert lab.run("run --setup 'source env/activate' -- sh -c 'echo $WORD; umask'").stdout == f"{word}\n0027\n"
