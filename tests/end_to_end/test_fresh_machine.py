"""Work on one machine needs only a base system, and an error that waiting can't cure reaches whoever waits."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

import pilotq
from pilotq.servers import service
from support.base_system import BASE, path_with
from support.basics import wait_for
from support.sshd import sshd


@pytest.fixture
def base_only(lab, tmp_path):
    lab.env["PATH"] = path_with(tmp_path / "base", BASE.__contains__)


def python(lab, program, **options):
    lab.write("program.py", program)
    return subprocess.Popen([sys.executable, "program.py"], cwd=lab.dir, env=lab.env, text=True, **options)


def test_large_calls_and_staged_files_need_no_other_program(base_only, inside):
    with pilotq.Executor() as pool:
        assert pool.submit(len, os.urandom(5 << 20)).result(60) == 5 << 20
    inside.write("data/in.txt", "text")
    inside.run("run --inputs data --outputs out -- sh -c 'mkdir out; cp data/in.txt out/copy.txt'")
    assert inside.lines("out/copy.txt") == ["text"]


@pytest.mark.parametrize(
    ("site", "words"),
    [
        ({"lrm": "local", "ssh": "nowhere.invalid"}, "ssh, which reaches remote sites, was not found on this machine"),
        ({"lrm": "slurm"}, "sbatch: command not found"),
        ({"lrm": "local", "workdir": "pilotq.toml/below"}, "set workdir to a folder that you may write"),
    ],
)
def test_run_wait_check_and_futures_all_hear_of_an_error_that_lasts(base_only, inside, site, words):
    inside.configure(far=site)
    assert words in inside.run("run --batch b -- true", status=1, timeout=60).stderr
    assert words in inside.run("wait b", status=1, timeout=60).stderr
    inside.run("submit --batch child --after b -- true")
    assert words in inside.run("wait child/1", status=1, timeout=60).stderr
    assert words in inside.run("check", status=1, timeout=60).stdout
    with pilotq.Executor() as pool, pytest.raises(pilotq.PilotqError, match=words):
        pool.submit(abs, 1).result(60)
    with pilotq.Client() as client, pytest.raises(pilotq.PilotqError, match=words):
        client.batch("b").wait(60)
    assert inside.jobs("b")["1"]["attempts"] == 0


def test_once_the_cause_is_gone_waiting_again_goes_on(lab):
    in_the_way = lab.write("file", "")
    lab.local(workdir="file/below", poll_interval="1m")
    assert "`pilotq wait b` goes on" in lab.run("run --batch b -- true", status=1).stderr
    in_the_way.unlink()
    lab.run("wait b", timeout=60)


@pytest.mark.cluster
def test_a_remote_site_without_rsync_here_runs_plain_jobs_and_says_what_staged_ones_need(lab, tmp_path):
    with sshd() as server:
        lab.env |= server.env | {"PATH": path_with(tmp_path / "bin", lambda name: name != "rsync")}
        lab.configure(far={"lrm": "local", "ssh": server.host, "python": sys.executable})
        lab.write("input", "")
        words = "rsync, which carries inputs and outputs, was not found on this machine; install it"
        assert words in lab.run("check", status=1).stdout
        lab.run("run -- true")
        assert words in lab.run("run --inputs input -- true", status=1).stderr
        lab.run("down")


@pytest.mark.parametrize("form", ["with Executor() as pool:", "if pool := Executor():"])
@pytest.mark.parametrize("ending", ["raise ValueError", "future.result()"])
def test_an_exception_or_ctrl_c_ends_the_program_and_its_calls(lab, form, ending):
    lines = ["future = pool.submit(time.sleep, 1000)", "while not future.running(): time.sleep(0.05)"]
    body = "".join(f"\n    {line}" for line in [*lines, "print(flush=True)", ending])
    program = python(lab, f"import time\nfrom pilotq import Executor\n{form}{body}", stdout=subprocess.PIPE)
    try:
        program.stdout.readline()
        if ending == "future.result()":
            program.send_signal(signal.SIGINT)
        assert program.wait(60) in (1, -signal.SIGINT)
    finally:
        program.kill()
    wait_for(lambda: not lab.job_processes(attempt=1), "the call to be stopped")


def test_an_exception_ends_the_program_while_the_servers_do_not_answer(private_lab):
    program = (
        "with __import__('pilotq').Executor() as pool:\n print(pool.submit(abs, 1).result(), flush=True)\n input()\n"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = python(private_lab, program + " pool.submit(abs, 2)\n raise ValueError", **pipes)
    assert process.stdout.readline() == "1\n"
    redis = psutil.Process(service.processes(private_lab.home)["redis"])
    redis.suspend()
    try:
        assert "ValueError" in process.communicate("\n", timeout=30)[1]
    finally:
        redis.resume()
        process.kill()
