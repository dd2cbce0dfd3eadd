"""Commands beside a running job, signals, and restarts."""

import os
import re
import select
import subprocess
import sys
import termios
from random import Random

import pytest

from support.basics import wait_for

BYTES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": False}


@pytest.fixture
def running(lab):
    """b/1 has written its result, and waits for the gate."""
    (lab.dir / "own").mkdir()
    command = f"echo '{{\"x\": 1}}' > $PILOTQ_RESULT; echo $$ >> ../pid; echo its own; {lab.until()}"
    fields = {"cwd": "own", "cores": 2, "env": {"OWN": "a b"}, "setup": ["echo >> ../set-up", "export LOADED=yes"]}
    lab.run("submit --batch b", lab.jsonl([{"command": command, **fields}]))
    wait_for(lambda: lab.lines("pid"), "the job")
    return lab


def exec_(lab, *words, feed=b""):
    command = lab.start("exec b/1 --", *words, **BYTES)
    return *command.communicate(feed, 60), command.returncode


def test_a_command_has_the_jobs_surroundings_and_changes_nothing_of_it(running):
    lab, (pid,) = running, running.lines("pid")
    line = (
        'echo "${PWD##*/} $OWN $LOADED $PILOTQ_CORES $PILOTQ_JOB {pid}"; echo bad >$PILOTQ_RESULT; echo e >&2; exit 7'
    )
    assert exec_(lab, "sh", "-c", line) == (f"own a b yes 2 b/1 {pid}\n".encode(), b"e\n", 7)
    data = Random(1).randbytes(3 << 20)
    assert exec_(lab, "cat", feed=data) == (data, b"", 0)
    assert exec_(lab, "true", feed=data)[2] == 0
    assert exec_(lab, "no-such-program")[2] == 127
    assert exec_(lab, "sh", "-c", "setsid sleep 1001 & kill -9 $$")[2] == 137
    assert not lab.processes("sleep 1001")
    lab.open()
    lab.run("wait b")
    assert (lab.jobs("b")["1"]["result"], lab.run("logs b/1").stdout, lab.lines("set-up")) == (
        {"x": 1},
        "its own\n",
        [""],
    )
    assert "b/1 is not running: it is done" in lab.run("exec b/1 -- true", status=2).stderr


@pytest.mark.parametrize("ends", ["client", "job", "agent"])
def test_a_command_ends_with(running, ends):
    command = running.start("exec b/1 -- sh -c", "trap '' HUP TERM; sleep 1002 & echo on; yes", **BYTES)
    assert command.stdout.readline() == b"on\n"  # Nobody reads the rest, and the job must not notice.
    {"client": command.kill, "job": running.open, "agent": running.agents()[0].kill}[ends]()
    wait_for(lambda: not [one for one in running.processes("sleep 1002") if one.pid != command.pid], "its end")
    _, said = command.communicate(timeout=60)
    assert (command.returncode, bool(said)) == ((-9, False) if ends == "client" else (255, True))
    running.open()
    running.run("wait b")


def test_a_shell_has_a_terminal(running):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (31, 97))
    before = termios.tcgetattr(theirs)
    shell = running.start("shell b/1", stdin=theirs, stdout=theirs, stderr=theirs)
    seen = bytearray()

    def type_until(keys, text):
        os.write(ours, keys)
        while text not in seen:
            assert select.select([ours], [], [], 60)[0], seen
            seen.extend(os.read(ours, 4096))

    type_until(b"echo $OWN-$(stty size)\n", b"a b-31 97")
    type_until(b"sh -c 'echo $((6*7))s; exec sleep 1003'\n", b"42s")
    os.write(ours, b"\x03")
    wait_for(lambda: not running.processes("sleep 1003"), "Ctrl-C")
    os.write(ours, b"exit 5\n")
    assert (shell.wait(60), termios.tcgetattr(theirs)) == (5, before)
    assert running.jobs("b")["1"]["state"] == "running"
    os.close(ours), os.close(theirs)


def test_a_signal_reaches_the_selected_jobs(lab):
    line = "trap 'echo {index} >> got' USR1; echo >> up; " + lab.until()
    lab.run("submit --batch b --array 1-3 -- sh -c", line)
    wait_for(lambda: len(lab.lines("up")) == 3, "the jobs")
    assert "unknown signal 'USRR1'" in lab.run("signal b USRR1", status=2).stderr
    assert "sent SIGUSR1 to 1 job" in lab.run("signal b sigusr1 --where index=2").stderr
    wait_for(lambda: lab.lines("got"), "the trap")
    lab.open()
    lab.run("wait b")
    assert lab.lines("got") == ["2"] and lab.run("signal b 10", status=1)


def test_retry_kills_a_running_job_only_if_told_to(running):
    assert "add --kill" in running.run("retry b").stderr
    assert running.run("retry b --kill --dry-run").stdout == "b/1\n"
    assert "retrying 1 job" in running.run("retry b --kill --env OWN=other").stderr
    wait_for(lambda: len(running.lines("pid")) == 2, "the second run")
    assert not os.path.exists(f"/proc/{running.lines('pid')[0]}")
    assert exec_(running, "printenv", "OWN")[0] == b"other\n"


def test_running_jobs_show_what_they_use_and_stragglers_are_named(lab):
    hog = [sys.executable, "-c", "kept = b'x' * 60_000_000\nwhile True: pass"]
    chatty = "while :; do echo; sleep 0.1; done"
    jobs = {"hog": hog, "hung": "sleep 1004", "chatty": chatty, "to-file": f"({chatty}) > file", "done": "true"}
    more = {"hung": {"time": 1}, "chatty": {"cores": 2}}
    lab.local(cores=6)
    lab.run("submit --batch b", lab.jsonl({"name": name, "command": jobs[name], **more.get(name, {})} for name in jobs))

    def rows():
        found = {row["name"]: row for row in lab.rows("jobs b")}
        return (found["hung"]["silent_for"] or 0) > 4 and found["hog"]["cpu_now"] > 0.06 and found

    now = wait_for(rows, "four silent seconds")
    assert now["hung"]["cpu_now"] == 0 and now["hung"]["rss_now"] < 60e6 < now["hog"]["rss_now"]
    assert max(now[name]["silent_for"] for name in ("chatty", "to-file")) < now["hung"]["silent_for"] - 1
    assert now["done"]["cpu_now"] is now["done"]["rss_now"] is now["done"]["silent_for"] is None
    assert lab.rows("jobs b --sort -rss_now")[0]["name"] == "hog"
    assert "cores" in lab.run("jobs b/hog").stdout and "silent_for: " in lab.run("status b/hung").stdout
    assert "now, in 4 running jobs: " in lab.run("status b").stdout
    said = lab.run("why b").stdout
    assert re.search(r"b/hung has run on .* and its --time is 1s. It is idle", said)
    assert re.search(r"b/chatty uses 0.\d of its 2 cores", said) and "It is idle" in lab.run("why b/hung").stdout
    lab.run("cancel b")


def test_a_job_is_not_sent_away_from_its_only_node_or_from_a_slip(running):
    host = running.jobs("b")["1"]["host"]
    assert "a local site has no other" in running.run(f"retry b --kill --avoid {host}", status=2).stderr
    assert "unknown node 'nowhere'" in running.run("retry b --kill --avoid nowhere", status=2).stderr
    assert running.jobs("b")["1"]["attempts"] == 1 and running.jobs("b")["1"]["state"] == "running"
