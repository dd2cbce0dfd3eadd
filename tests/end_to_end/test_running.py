"""`run` and `submit`, with each form of JOBS."""

import json
import os
import pty
import signal
import subprocess

from pilotq.model.version import FORMAT
from support.basics import wait_for


def test_a_file_of_commands_runs_and_each_output_is_printed_whole(lab):
    lab.write("jobs.txt", "# a comment\n\n" + "".join(f"echo {n}a; sleep 0.0{n}; echo {n}b\n" for n in range(8)))
    lines = lab.run("run jobs.txt --batch b").stdout.splitlines()
    assert sorted(zip(lines[::2], lines[1::2], strict=True)) == [(f"{n}a", f"{n}b") for n in range(8)]
    assert lab.json("status b")["jobs"]["done"] == 8
    (first, *_) = lab.rows("jobs b")
    assert first["started"] <= first["ended"]
    expected = {
        "id": "b/1",
        "name": "1",
        "state": "done",
        "exit_code": 0,
        "attempts": 1,
        "requeues": 0,
        "site": "local",
    }
    assert expected.items() <= first.items()


def test_a_job_that_exits_3_has_failed_with_its_stderr_and_is_not_requeued(lab):
    done = lab.run(
        "run --batch b -- sh -c", r"echo ran >> ran; printf 'o\377'; echo broken >&2; exit 3", status=1, text=False
    )
    assert b"exited with code 3" in done.stderr
    job = lab.jobs("b")["1"]
    assert (job["state"], job["exit_code"], job["attempts"], job["requeues"]) == ("failed", 3, 1, 0)
    assert lab.lines("ran") == ["ran"]
    assert lab.run("logs b/1 --stderr").stdout == "broken\n"
    assert lab.run("logs b/1", text=False).stdout == b"o\xff"


def test_redis_cli_reads_a_job_plainly(lab):
    lab.run("run --batch b --name hello -- echo hi")
    words = lab.run(f"redis-cli hgetall {lab.namespace}:job:b/hello").stdout.splitlines()
    fields = dict(zip(words[::2], words[1::2], strict=True))
    assert (fields["state"], fields["exit_code"], fields["site"]) == ("done", "0", "local")
    assert json.loads(fields["spec"])["command"] == ["echo", "hi"]
    assert lab.run(f"redis-cli get {lab.namespace}:format").stdout == f"{FORMAT}\n"


def test_jobs_run_after_their_parents_and_are_skipped_when_one_fails(lab):
    jobs = [
        {"name": "merge", "command": "cat a b > merged", "after": ["a", "b"]},
        {"name": "a", "command": "sleep 0.2; echo a > a"},
        {"name": "b", "command": "echo b > b"},
        {"name": "bad", "command": "test -e mended"},
        {"name": "child", "command": "touch child", "after": ["bad", "a"]},
        {"name": "grandchild", "command": "test -e child", "after": ["child"]},
    ]
    lab.run("run --batch b", lab.jsonl(jobs), status=1)
    assert lab.lines("merged") == ["a", "b"]
    found = lab.jobs("b")
    assert [found[name]["state"] for name in ("bad", "child", "grandchild")] == ["failed", "skipped", "skipped"]
    assert "b/bad" in found["child"]["reason"]
    lab.open("mended")
    assert "retrying 3 jobs" in lab.run("retry b").stderr
    lab.run("wait b")


def test_after_reaches_jobs_and_whole_batches_elsewhere(lab):
    lab.run("submit --batch first --array 1-3 -- sh -c", f"{lab.until()}; echo first >> order")
    lab.run("submit --batch all --after first -- sh -c", "echo all >> order")
    lab.run("submit --batch one --after first/2 -- true")
    lab.wait_until("first", running=3)
    assert "runs after" in lab.run("why one/1").stdout
    lab.open()
    lab.run("wait all")
    lab.run("wait one/1")
    assert lab.lines("order") == ["first"] * 3 + ["all"]


def test_stdin_carries_lines_or_objects(lab):
    assert lab.run("run -", input="echo plain\n").stdout == "plain\n"
    assert lab.run("run -", input='{"command": ["echo", "$HOME"]}\n').stdout == "$HOME\n"


def test_a_bad_line_submits_nothing(lab):
    lab.run("up")
    done = lab.run("submit", lab.jsonl([{"command": "true"}, {"command": "true", "corse": 2}]), status=2)
    assert "jobs.jsonl, line 2: unknown field 'corse'; did you mean 'cores'?" in done.stderr
    assert lab.rows("batches") == []


def test_running_again_adds_new_jobs_skips_known_ones_and_refuses_changed_ones(lab):
    lab.run("run --batch b --array 1-2 -- sh -c", "echo {index} >> ran")
    lab.run("run --batch b --array 1-3 -- sh -c", "echo {index} >> ran")
    assert sorted(lab.lines("ran")) == ["1", "2", "3"]
    assert "another command" in lab.run("run --batch b --array 3-4 -- true", status=2).stderr
    assert lab.reader.batch("b").total == 3


def test_a_hang_up_leaves_the_batch_running_and_ctrl_c_cancels_it(lab):
    command = ("run --batch b --array 1-6 -- sh -c", lab.until())
    client = lab.start(*command)
    lab.wait_until("b", running=4)
    client.send_signal(signal.SIGHUP)
    client.wait()
    client = lab.start(*command, stderr=subprocess.PIPE)
    assert "6 that it already has" in client.stderr.readline()
    assert lab.reader.batch("b").counts["running"] == 4
    client.send_signal(signal.SIGINT)
    assert client.wait() == 130
    lab.wait_until("b", cancelled=6)
    wait_for(lambda: not lab.processes("until"), "the jobs to be killed")
    lab.open()
    lab.run(*command)


def test_a_job_gets_the_submitters_environment_and_folder_but_no_secret(lab):
    lab.run("up")
    env = lab.env | {"MINE": "é 'x'", "SLURM_MEM_PER_CPU": "7"}
    seen = lab.run("run --batch b --cores 2 --env EXTRA=1 --not-here -- env", env=env).stdout
    expected = ["MINE=é 'x'", "EXTRA=1", "PILOTQ_JOB=b/1", "PILOTQ_ATTEMPT=1", "PILOTQ_SITE=local", "PILOTQ_CORES=2"]
    assert {*expected, "OMP_NUM_THREADS=2", f"PWD={lab.dir}"} <= set(seen.splitlines())
    assert "SLURM_MEM_PER_CPU" not in seen
    assert "amqp://" not in seen and "redis://" not in seen
    assert "MINE" not in lab.run("run --export none -- env", env=env).stdout


def test_what_setup_sets_wins_over_the_submitters_environment(lab):
    lab.write("tools/hello", "#!/bin/sh\necho $FLAVOUR $KEPT").chmod(0o755)
    lab.local(setup=["export FLAVOUR=site", f"PATH={lab.dir}/tools:$PATH"])
    assert lab.run("run -- hello", env=lab.env | {"FLAVOUR": "laptop", "KEPT": "yes"}).stdout == "site yes\n"


def test_a_terminal_gets_a_progress_bar(lab):
    ours, theirs = pty.openpty()
    client = lab.start(
        "run --batch b --array 1-3 -- sh -c", lab.until(), stderr=theirs, env=lab.env | {"TERM": "xterm"}
    )
    os.close(theirs)
    screen = b""
    while b"3 running" not in screen:
        screen += os.read(ours, 4096)
    assert b"0/3" in screen
    lab.open()
    assert client.wait() == 0
    os.close(ours)


def test_down_keeps_every_job_and_up_goes_on(lab):
    lab.run("submit --batch b --array 1-6 -- sh -c", lab.until())
    lab.wait_until("b", running=4)
    lab.run("down")
    wait_for(lambda: not lab.processes(), "everything to stop")
    assert lab.reader.batch("b").unfinished == 6
    lab.open()
    lab.run("up")
    lab.wait_until("b", done=6)


def test_changed_settings_are_picked_up_or_refused_with_the_cure(lab):
    lab.local(cores=2)
    lab.run("submit --batch b --cores 2 --array 1-3 -- sh -c", lab.until())
    lab.wait_until("b", running=1)
    lab.local(cores=1)
    assert "pilotq cancel b" in lab.run("status", status=2).stderr
    lab.local(cores=2, max_nodes=3)
    lab.run("status")
    lab.wait_until("b", running=3)


def test_a_closed_pipe_is_quiet(lab):
    lab.run("run --batch b -q -- seq 1000000")
    reader = lab.start("logs b/1", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert reader.stdout.readline() == "1\n"
    reader.stdout.close()
    assert reader.stderr.read() == ""


def test_unreachable_servers_exit_3_and_name_no_secret(lab, tmp_path):
    done = lab.run("status", status=3, env=lab.env | {"PILOTQ_REDIS_URL": f"unix://:hunter2@{tmp_path}/none.sock"})
    assert "none.sock" in done.stderr and "hunter2" not in done.stderr
