"""A site behind a real sshd: its connection is cut, wants a person, or finds another agent there."""

import contextlib
import os
import pty
import re
import select
import shlex
import shutil
import subprocess
import sys

import pytest

from pilotq.model.version import VERSION
from support.basics import ROOT, wait_for
from support.sshd import sshd

pytestmark = pytest.mark.cluster


@pytest.fixture
def server():
    """Named before the lab, so that it still answers when the lab stops."""
    with sshd() as running:
        yield running


def reach(lab, server, **settings):
    """Makes it the lab's one site, and returns its workdir."""
    lab.env |= server.env
    settings["env"] = {"TEST_LAB": lab.env["TEST_LAB"]}  # so that the lab knows the processes there as its own
    lab.configure(far={"lrm": "local", "ssh": server.host, "cores_per_node": 2, "max_nodes": 1, **settings})
    return server.home / ".pilotq" / lab.namespace / "far"


def health(lab):
    return lab.reader.site("far").fields.get("health")


@contextlib.contextmanager
def turning_away(server):
    """The connection is cut, and until the block ends a new one is refused before it could log in."""
    usual = server.config.read_text()
    server.config.write_text(f"ProxyCommand false\n{usual}")
    server.cut()
    try:
        yield
    finally:
        server.config.write_text(usual)


def answer_prompt(lab, line, prompt, answer):
    """Runs a command on a terminal of its own."""
    terminal, its_side = pty.openpty()
    try:
        command = lab.start(line, stdin=its_side, preexec_fn=lambda: os.login_tty(0))
        shown = b""
        while prompt not in shown:
            assert select.select([terminal], [], [], 60)[0], shown
            shown += os.read(terminal, 4096)
        os.write(terminal, answer)
        assert command.wait(60) == 0
    finally:
        os.close(terminal)
        os.close(its_side)


def test_the_manuals_commands_reach_a_cluster(far_slurm, lab):
    lab.env |= far_slurm.env
    lab.configure(cluster={"lrm": "slurm", "ssh": far_slurm.host, "address": "127.0.0.2"})
    lab.write("reads/a b.fq", "1\n2\n3\n")
    commands = re.search("```sh\n(.*?)```", (ROOT / "docs/guides/several-sites.md").read_text(), re.S)[1]
    for command in commands.splitlines():
        lab.run("", *shlex.split(command, comments=True)[1:])
    assert lab.lines("a b.count") == ["3"]


def test_jobs_run_on_through_a_cut_connection(far_slurm, lab):
    reach(lab, far_slurm, lrm="slurm", address="127.0.0.2")
    lab.run("submit --batch b --array 1-8 -- sh -c", f"{lab.until()}; echo {{index}} | tee -a {lab.dir}/ran")
    lab.wait_until("b", running=2)
    with turning_away(far_slurm):
        wait_for(lambda: health(lab) == "unreachable", "the cut to be noticed")
        assert "ssh to far failed" in lab.json("status")["sites"]["far"]["error"]
        lab.open()
        wait_for(lambda: len(lab.lines("ran")) == 2, "the jobs to end while their agent is cut off")
    lab.wait_until("b", done=8)
    assert sorted(lab.lines("ran")) == list("12345678")
    assert len(lab.rows("blocks")) == 1 and lab.run("logs b/1").stdout == "1\n"
    wait_for(lambda: health(lab) == "ok", "the site to be well again")


def test_a_cut_in_either_transfer_leaves_no_partial_file(server, lab):
    far, data = reach(lab, server), os.urandom(4 << 20)
    lab.write("input", data)
    # At this rate a transfer lasts for minutes, so the cut can't miss it.
    limit = f"$([ -e {lab.dir}/slow ] && echo --bwlimit=40K)"
    lab.write("bin/rsync", f'#!/bin/sh\nexec {shutil.which("rsync")} {limit} "$@"\n').chmod(0o700)
    lab.env["PATH"] = f"{lab.dir}/bin:{lab.env['PATH']}"

    def cut_when_there_is(folder, partial, error):
        wait_for(lambda: list(folder.glob(partial)), "the transfer to begin")
        with turning_away(server):
            wait_for(lambda: error in lab.reader.site("far").fields, "the transfer to fail")
            assert not (lab.dir / "output").exists() and not lab.reader.batch("b").counts["done"]
            (lab.dir / "slow").unlink()

    lab.open("slow")
    lab.run("submit --batch b --inputs input --outputs output -- sh -c", f"{lab.until()}; cat input input > output")
    cut_when_there_is(far, "inputs/*/.input.*", "sending_error")
    lab.wait_until("b", running=1)
    lab.open("slow")
    lab.open()
    cut_when_there_is(lab.home, "incoming/far@*/*/*/.output.*", "fetching_error")
    lab.wait_until("b", done=1)

    assert (lab.dir / "output").read_bytes() == data * 2 and lab.jobs("b")["1"]["attempts"] == 1
    assert {path.name for path in lab.dir.iterdir()} == {"pilotq.toml", "bin", "open", "input", "output"}
    wait_for(lambda: lab.json("status")["sites"]["far"]["error"] is None, "the errors to be withdrawn")


def test_a_site_that_wants_a_person_says_so_and_goes_on_after_login(server, lab):
    reach(lab, server)
    subprocess.run(["ssh-keygen", "-q", "-p", "-N", "open sesame", "-f", server.dir / "user_key"], check=True)
    assert "run: pilotq login far" in lab.run("deploy far", status=1).stderr
    answer_prompt(lab, "login far", b"passphrase", b"open sesame\n")
    assert "installing the agent" in lab.run("deploy far").stderr
    lab.run("submit --batch b --array 1-3 -- sh -c", lab.until())
    lab.wait_until("b", running=2)

    server.cut()
    wait_for(lambda: health(lab) == "needs login", "the site to ask for a login")
    for command in ("status", "why b"):
        assert lab.run(command).stdout.count("pilotq login far") == 1
    running = next(job["id"] for job in lab.jobs("b").values() if job["state"] == "running")
    assert "pilotq login far" in lab.run("logs", running, status=1).stderr
    lab.open()
    answer_prompt(lab, "login far", b"passphrase", b"open sesame\n")
    lab.wait_until("b", done=3)
    assert {job["attempts"] for job in lab.jobs("b").values()} == {1}
    assert server.logins() == 2
    lab.run("down")
    wait_for(lambda: not server.connections(), "`down` to end the connection")


def test_an_installed_agent_of_another_version_is_replaced(server, lab):
    far = reach(lab, server)
    lab.run("deploy far")
    (old,) = far.glob("agent/releases/*")
    wrapper, version = far / "agent/python", next(old.rglob("model/version.py"))
    wrapper.write_text(re.sub("# pilotq .*", "# pilotq 0.0.1 abc", wrapper.read_text()))
    version.write_text(version.read_text().replace(VERSION, "0.0.1"))
    lab.run("submit --batch b -- sh -c", lab.until())
    lab.wait_until("b", running=1)
    assert [agent["version"] for agent in lab.reader.agents().values()] == [VERSION]
    assert "in place of 0.0.1" in (lab.home / "logs/scheduler.log").read_text()
    assert len(list(far.glob("agent/releases/*"))) == 1 and not old.exists()


def test_a_site_with_no_python_for_the_agent_says_what_to_set(server, lab):
    reach(lab, server, python="~/absent/python")
    lab.run("submit --batch b -- true")
    wait_for(
        lambda: "name a newer one with python" in lab.reader.site("far").fields.get("error", ""), "the site's error"
    )
    assert not lab.rows("blocks")
    reach(lab, server)
    lab.run("wait b")


def test_an_agent_of_another_version_takes_no_job_and_says_why(lab):
    change = "import pilotq.model.version as v; v.VERSION = '0.0.1'"
    start = f"{change}; import runpy; runpy.run_module('pilotq.agent', {{}}, '__main__')"
    python = lab.write("python", f'#!/bin/sh\nshift 2\nexec {sys.executable} -P -c "{start}" "$@"\n')
    python.chmod(0o700)
    lab.configure(far={"lrm": "local", "cores_per_node": 1, "python": str(python)})
    lab.run("submit --batch b -- true")
    wait_for(lambda: health(lab) == "broken", "the agent to refuse")
    assert f"is pilotq 0.0.1, and the scheduler is {VERSION}" in lab.json("status")["sites"]["far"]["error"]
    assert lab.jobs("b")["1"]["attempts"] == 0


def test_output_over_ssh_is_backed_up_and_forgotten(server, private_lab):
    far = reach(lab := private_lab, server)
    for batch in ("kept", "gone"):
        lab.run(f"run --batch {batch} -- printf %s-output {batch}")
    lab.run("forget gone")
    logs = b"".join(path.read_bytes() for path in far.glob("logs/*"))
    assert b"kept-output" in logs and b"gone-output" not in logs
    lab.run("backup b.tar.gz")
    lab.run("down")
    shutil.rmtree(far / "logs")
    lab.run("restore b.tar.gz")
    assert lab.run("logs kept").stdout == "kept-output"
