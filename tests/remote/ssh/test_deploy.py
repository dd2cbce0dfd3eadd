"""Installing the agent through a real sshd."""

import subprocess
import sys
import venv
from dataclasses import replace
from pathlib import Path

import pytest

from pilotq.config.site import Site
from pilotq.model.version import VERSION
from pilotq.remote.errors import SiteError
from pilotq.remote.ssh.deploy import deploy, deployed_version, is_current
from pilotq.remote.ssh.runner import SshRunner
from support.sshd import HOST, sshd

pytestmark = pytest.mark.cluster

WHERE = "import pilotq.ledger.store.connection as c, pika, redis, msgpack, tenacity, cloudpickle; print(c.__file__)"


@pytest.fixture
def server():
    with sshd() as running:
        yield running


@pytest.fixture
def site(server):
    """Its Python is an environment of the user's own, with one module and no pilotq."""
    venv.create(server.home / "own", symlinks=True)
    (next(server.home.glob("own/lib/*/site-packages")) / "science.py").write_text("ANSWER = 42\n")
    return Site("cluster", ssh=HOST, workdir="~/it's work", python="~/own/bin/python")


def test_the_wrapper_runs_a_pure_copy_and_leaks_nothing(server, site, tmp_path):
    assert deployed_version(site, tmp_path) is None
    said = []
    deploy(site, tmp_path, said.append)
    assert deployed_version(site, tmp_path) == VERSION and is_current(site, tmp_path)

    folder, runner = server.home / "it's work" / "agent", SshRunner(site, tmp_path)
    python = str(folder / "python")
    assert Path(runner.run([python, "-c", WHERE]).stdout.strip()).is_relative_to(folder)
    child = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import pilotq, science; print(1)'])"
    assert runner.run([python, "-c", child]) == (0, "1\n", "")
    assert "PYTHON" not in runner.run([python, "-c", "import os; print(*os.environ)"]).stdout
    assert list(folder.rglob("sync.lua")) and not list(folder.rglob("*.so")) and not list(folder.rglob("conftest.py"))
    assert not (folder.stat().st_mode | folder.parent.stat().st_mode) & 0o077

    deploy(site, tmp_path, said.append)
    assert "installing" in said[0] and "already" in said[1]
    next(folder.rglob("pika/__init__.py")).write_text("raise ImportError('damaged')")
    deploy(site, tmp_path, said.append)
    assert runner.run([python, "-c", WHERE]).status == 0


def test_a_new_release_leaves_running_agents_alone(server, site, tmp_path):
    deploy(site, tmp_path, print)
    python = server.home / "it's work" / "agent" / "python"
    before = subprocess.check_output([python, "-c", WHERE])
    argv = [python, "-c", f"print(flush=True); input(); {WHERE}"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
        agent.stdout.readline()
        changed = replace(site, python=None, setup=("echo loading", "PATH=~/own/bin:$PATH"))
        assert not is_current(changed, tmp_path)
        deploy(changed, tmp_path, print)
        assert agent.communicate(b"\n")[0] == before
    assert subprocess.check_output([python, "-c", f"import science; {WHERE}"]) != before


def test_an_old_python_is_named_and_nothing_is_installed(server, site, tmp_path):
    old = server.home / "old-python"
    pretend = "import sys; sys.version_info = (3, 6, 8)"
    old.write_text(f'#!/bin/sh\n[ "$1" = -V ] && exec echo Python 3.6.8\nexec {sys.executable} -c "{pretend}; $2"\n')
    old.chmod(0o700)
    with pytest.raises(SiteError, match=r"needs Python 3\.11 or later, and cluster offers: Python 3\.6\.8"):
        deploy(replace(site, python=str(old)), tmp_path, print)
    assert deployed_version(site, tmp_path) is None


def test_a_workdir_that_cannot_be_made_is_explained(server, site, tmp_path):
    (server.home / "it's work").write_text("a file")
    with pytest.raises(SiteError, match=r"could not install the agent on cluster: .*File exists"):
        deploy(site, tmp_path, print)
