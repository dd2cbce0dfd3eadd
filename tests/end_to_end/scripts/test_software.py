"""`--setup` and `--container`, with real Lmod, conda and Apptainer."""

import os
import subprocess

import pytest

from support.scripts import build_image, program

LMOD = "/usr/share/lmod/lmod/init/bash"


@pytest.fixture
def home(lab):
    """The user's profile counts the logins, and prints a greeting."""
    lab.write("home/.bash_profile", f"echo . >> {lab.dir}/logins; echo welcome; cd /; PATH=/usr/bin:/bin")
    lab.env |= {"HOME": str(lab.dir / "home"), "PATH": f"/mine:{lab.env['PATH']}", "GONE": "x"}
    return lab


def test_lines_run_in_a_login_shell_for_each_job(home):
    show = "echo $A ${GONE-unset} ${PATH%%:*} $PWD $PILOTQ_INDEX"
    done = home.run("run -k --array 1-8 --setup 'export A=\"a b\"' --setup 'unset GONE' -- sh -c", show)
    assert done.stdout.splitlines() == [f"a b unset /mine {home.dir} {index}" for index in range(1, 9)]
    assert len(home.lines("logins")) == 8


def test_other_lines_run_for_each_job_and_values_stay_text(home):
    home.write("in.txt", "data\n")
    setup = "--setup 'export A={line} B=$PILOTQ_JOB' --setup 'cat; ulimit -n 77'"
    done = home.run(
        f"run -k --batch b --lines - --stdin in.txt {setup} -- sh -c",
        'echo "$A" $B $(ulimit -n) $(cat)',
        input="x\n$(y); z\n",
    )
    assert done.stdout == "x b/1 77 data\n$(y); z b/2 77 data\n"


@pytest.mark.parametrize("line", ["conda activate absent", "exit 0"])
def test_a_job_whose_setup_fails_does_not_run(home, line):
    assert (
        "setup failed at line 2"
        in home.run("run --setup 'export A=1' --setup", line, "--", "touch", "ran", status=1).stderr
    )
    assert not (home.dir / "ran").exists()


@pytest.mark.cluster  # CI installs it for the tests that need such programs.
@pytest.mark.skipif(not os.path.exists(LMOD), reason="needs Lmod")
def test_lmod(home):
    home.write("tool/greet", "#!/bin/sh\necho $GREETING").chmod(0o755)
    home.write("modules/tool/1.lua", f'prepend_path("PATH", "{home.dir}/tool") setenv("GREETING", "hello")')
    done = home.run("run --array 1-3 --setup", f"module use {home.dir}/modules && module load tool", "--", "greet")
    assert done.stdout == "hello\n" * 3
    assert "setup failed at line 1" in home.run("run --setup 'module load absent' -- true", status=1).stderr


def test_conda(home):
    prefix = home.dir / "env"
    subprocess.run([program("conda"), "create", "-qy", "--offline", "-p", prefix], check=True, env=home.env)
    home.write("env/etc/conda/activate.d/own.sh", "export GREETING=hello")
    home.write("env/bin/greet", "#!/bin/sh\necho $GREETING $CONDA_PREFIX").chmod(0o755)
    assert (
        home.run("run --array 1-3 --setup", f"conda activate {prefix}", "--", "greet").stdout == f"hello {prefix}\n" * 3
    )


def test_apptainer(lab, tmp_path):
    image = build_image(lab, tmp_path)
    lab.local(gpus_per_node=1)
    lab.write("a, b/data", "mine\n")
    lab.write(
        "jobs.txt", 'cat /in-image data > out; echo "$CHOSEN" $OUTER $CUDA_VISIBLE_DEVICES; echo 7 > $PILOTQ_RESULT'
    )
    done = lab.run(
        f"run --batch b jobs.txt --container {image} --cwd 'a, b' --gpus 1 --env 'CHOSEN=$(job)'",
        env=lab.env | {"OUTER": "outer", "APPTAINER_MESSAGELEVEL": "4"},
    )
    assert done.stdout == "$(job) outer 0\n" and "nvidia" in done.stderr  # It says which NVIDIA files it looked for.
    assert lab.lines("a, b/out") == ["inside", "mine"] and lab.rows("jobs b")[0]["result"] == 7
    assert lab.run(f"run --container {image} -- echo '$HOME' 'a  b'").stdout == "$HOME a  b\n"


@pytest.mark.parametrize("place", ["line", "profile"])
def test_a_job_is_not_done_if_another_shell_replaces_its_setup(lab, place):
    lab.write(".bash_profile", "exec sh\n" if place == "profile" else "")
    line = "exec sh" if place == "line" else "true"
    lab.run("run --batch b --env", f"HOME={lab.dir}", "--setup", line, "--", "touch", "ran", status=1)
    assert "its command never ran" in lab.jobs("b")["1"]["reason"] and not (lab.dir / "ran").exists()
