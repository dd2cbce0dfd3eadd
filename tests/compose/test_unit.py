"""The systemd user unit: checked by systemd, and its commands run by hand."""

import configparser
import os
import shlex
import shutil
import subprocess

import platformdirs
import pytest

from support.basics import ROOT
from support.lab import PILOTQ

UNIT = ROOT / "compose" / "pilotq.service"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_finds_no_fault(tmp_path):
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    done = subprocess.run(["systemd-analyze", "--user", "verify", UNIT], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_its_commands_start_reload_and_stop_pilotq(private_lab):
    lab, unit = private_lab, configparser.ConfigParser(interpolation=None)
    unit.read(UNIT)
    lab.write("bin/pilotq", f'#!/bin/sh\nexec {shlex.join(PILOTQ)} "$@"\n').chmod(0o700)
    lab.write(".bash_profile", f"PATH=$HOME/bin:{shlex.quote(os.environ['PATH'])}\n")
    # As little as systemd gives a service, and where the lab and the installed servers are.
    env = {"HOME": str(lab.dir), "PATH": "/usr/bin:/bin", "XDG_CACHE_HOME": platformdirs.user_cache_dir()}
    env |= {name: lab.env[name] for name in ("PILOTQ_HOME", "TEST_LAB")}

    def run(key):
        argv = shlex.split(unit["Service"][key])
        done = subprocess.run(argv, cwd=lab.dir, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    run("ExecStart")
    assert lab.reader.scheduler() and lab.reader.requested_state() == "up"
    lab.local(cores=3)
    run("ExecReload")
    assert lab.reader.sites()["local"].cores_per_node == 3
    run("ExecStop")
    assert not lab.processes()
