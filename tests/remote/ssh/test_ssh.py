"""Commands and files through a real sshd."""

import os
import pty
import select
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pilotq.config.errors import BadInput
from pilotq.config.site import Site
from pilotq.remote.connect import runner_for
from pilotq.remote.errors import LoginNeeded, SiteError
from pilotq.remote.runner import LocalRunner
from pilotq.remote.ssh.runner import SshRunner, login, logout
from support.basics import wait_for
from support.sshd import HOST, sshd

pytestmark = pytest.mark.cluster

SITE = Site("cluster", ssh=HOST, command_timeout=30)
ODD = ["two words", "it's", '"$(false)" `false` $HOME', "-n", "line\nbreak\\", "größe!", "", "*", "{a,b}"]


@pytest.fixture
def server():
    with sshd({"FROM_THE_SITE": 'a "b" c'}) as running:
        yield running


@pytest.fixture
def runner(server, tmp_path):
    return runner_for(SITE, tmp_path)


def prepend(server, text):
    server.config.write_text(f"{text}\n{server.config.read_text()}")


def test_arguments_input_output_and_status_pass_unchanged(runner):
    assert runner.run(["printf", "%s|", *ODD]) == (0, "|".join(ODD) + "|", "")
    assert runner.run(["sh", "-c", "cat; echo bad >&2; exit 255"], b"in\n") == (255, "in\n", "bad\n")
    assert runner.run(["printenv", "FROM_THE_SITE"]).stdout == 'a "b" c\n'
    assert runner.run(["sh", "-c", "kill -9 $$"]).status == 137
    assert runner.run(["no-such-program"]) == (127, "", "no-such-program: command not found\n")


def test_paths_start_at_the_home_there(runner, server):
    (server.home / "a b").mkdir()
    assert [runner.path(path) for path in ("~", "~/x/", "x", "/y/../z")] == [
        *(str(server.home), f"{server.home}/x", f"{server.home}/x", "/z")
    ]
    assert runner.run(["pwd"]).stdout == f"{server.home}\n"
    assert runner.run(["pwd"], cwd="~/a b").stdout == f"{server.home}/a b\n"
    assert runner.run(["pwd"], cwd="~/absent").status == 127
    assert runner.user() == LocalRunner(SITE).user()


def test_files_are_written_read_and_removed(runner, server):
    name, data = "~/new/-it's ü", bytes(range(256)) * 2000
    runner.write(name, data)
    path = server.home / name[2:]
    assert [stat.S_IMODE(item.stat().st_mode) for item in (path, path.parent)] == [0o600, 0o700]
    assert runner.read(name) == path.read_bytes() == data
    for offset, size in ((3, 5), (-10, -1), (-10, 4), (10**7, -1), (-(10**7), 2), (0, 0)):
        assert runner.read(name, offset, size) == LocalRunner(SITE).read(str(path), offset, size)
    with pytest.raises(SiteError, match="could not write"):
        runner.write(f"{name}/below", b"")
    with pytest.raises(SiteError, match="could not read"):
        runner.read("~/new", 0, 5)
    runner.remove(name, "~/absent")
    assert not list(path.parent.iterdir())
    with pytest.raises(FileNotFoundError):
        runner.read(name)


def test_start_up_files_may_chatter_and_extend_the_path(runner, server):
    (server.home / ".bashrc").write_text("echo welcome; echo quota >&2\n")
    (server.home / ".profile").write_text("echo news; read answer; PATH=$HOME/tools:$PATH\n")
    runner.write("~/tools/site-qstat", b"#!/bin/sh\ncat\n", 0o700)
    assert runner.run(["site-qstat"], b"listed") == (0, "listed", "")


def test_many_threads_share_one_private_connection(tmp_path):
    with sshd(options=["MaxSessions 2"]) as server, ThreadPoolExecutor(8) as pool:
        said = pool.map(lambda n: SshRunner(SITE, tmp_path).run(["echo", str(n)]).stdout, range(16))
        assert list(said) == [f"{n}\n" for n in range(16)]
        assert server.logins() == 1
        socket = SshRunner(SITE, tmp_path).master.socket
        assert not (socket.stat().st_mode | socket.parent.stat().st_mode) & 0o077


def test_a_home_with_a_long_odd_name_works(server, tmp_path):
    assert SshRunner(SITE, tmp_path / ("100% it's " * 12)).run(["true"]).status == 0


def test_a_cut_is_an_error_and_the_next_command_reconnects(runner, server):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(runner.run, ["sh", "-c", "touch begun; while echo; do sleep 0.1; done"])
        wait_for((server.home / "begun").exists)
        server.cut()
        with pytest.raises(SiteError, match="ssh to far failed"):
            running.result()
    assert runner.run(["true"]).status == 0


def test_a_stalled_connection_times_out(runner, server):
    runner.run(["true"])
    server.freeze()
    with pytest.raises(SiteError, match=r"true on far gave no answer in .* \(command_timeout\)$"):
        runner.run(["true"], timeout=0.5)


def test_the_users_jump_host_is_used_and_interactive_habits_are_not(runner, server):
    prepend(server, f"Host {HOST}\nProxyJump gate\nRequestTTY force\nRemoteCommand top\nControlMaster auto")
    assert runner.run(["echo", "through"]) == (0, "through\n", "")
    assert server.logins() == 2


def test_a_refused_login_is_not_tried_over_and_over(runner, server):
    (server.dir / "authorized_keys").write_text("")
    for _ in range(5):
        with pytest.raises(LoginNeeded, match=r"Permission denied.*run: pilotq login cluster"):
            runner.run(["true"])
    wait_for(lambda: "[preauth]" in server.log())
    assert server.log().count("[preauth]") == 1


def test_a_changed_host_key_is_reported_in_sshs_words(runner, server):
    (server.dir / "known_hosts").write_text(f"[127.0.0.1]:{server.port} {(server.dir / 'user_key.pub').read_text()}")
    with pytest.raises(SiteError, match="IDENTIFICATION HAS CHANGED") as caught:
        runner.run(["true"])
    assert not isinstance(caught.value, LoginNeeded)


def test_a_broken_configuration_is_reported_in_sshs_words(runner, server):
    prepend(server, "Nonsense yes")
    with pytest.raises(SiteError, match="Bad configuration option"):
        runner.run(["true"])


def test_login_asks_on_the_terminal_and_lasts_until_logout(runner, server, tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-p", "-N", "open sesame", "-f", server.dir / "user_key"], check=True)
    (server.dir / "known_hosts").write_text("")
    with pytest.raises(LoginNeeded, match="Host key verification failed"):
        runner.run(["true"])

    code = (
        "import os, pathlib, sys; from pilotq.config.site import Site; from pilotq.remote.ssh.runner import login; "
        f"os.login_tty(0); login(Site('cluster', ssh={HOST!r}), pathlib.Path(sys.argv[1]))"
    )
    terminal, its_side = pty.openpty()
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdin=its_side) as process:
        try:
            for prompt, answer in ((b"(yes/no", b"yes\n"), (b"passphrase", b"open sesame\n")):
                shown, deadline = b"", time.monotonic() + 30
                while prompt not in shown:
                    assert select.select([terminal], [], [], max(deadline - time.monotonic(), 0))[0], shown
                    shown += os.read(terminal, 4096)
                os.write(terminal, answer)
            assert process.wait(30) == 0
        finally:
            process.kill()
            os.close(terminal)
            os.close(its_side)

    assert runner.run(["echo", "in"]).stdout == "in\n"
    logout(SITE, tmp_path)
    wait_for(lambda: not server.connections(), "the connection to end")
    logout(SITE, tmp_path)
    with pytest.raises(LoginNeeded):
        runner.run(["true"])


def test_a_site_without_ssh_needs_no_login(tmp_path):
    with pytest.raises(BadInput, match="needs no login"):
        login(Site("local"), tmp_path)
