"""The package, installed outside the checkout, with servers of its own and no settings."""

import os
import shutil
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.basics import ROOT, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")]

PACKAGES = ("agent", "broker", "cli", "client", "config", "lrm", "scheduler", "web")


def call(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a git URL, which is also how pip installs from one."""
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, f"git+{ROOT.as_uri()}")
    (built,) = folder.glob("*.whl")
    return built


def test_the_wheel_holds_every_file_of_the_product_and_no_test(wheel):
    held = set(zipfile.ZipFile(wheel).namelist())
    committed = call("git", "ls-tree", "-r", "--name-only", "HEAD", *PACKAGES, "py.typed", cwd=ROOT).split()
    assert {f"pilotq/{name}" for name in committed} - held == set()
    assert not [name for name in held if name.startswith(("tests", "pilotq/tests", "pilotq/benchmarks"))]


def test_it_runs_the_example_and_down_leaves_no_process(wheel, private_lab, tmp_path):
    lab, venv = private_lab, tmp_path / "a venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    call(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-deps", wheel)
    # The dependencies are borrowed. A folder that a .pth file adds brings none of its own .pth files, so not pilotq.
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(os.linesep.join(site.getsitepackages()))
    (lab.dir / "pilotq.toml").unlink()
    shutil.copy(ROOT / "examples/hello.txt", lab.dir)
    options = {"cwd": lab.dir, "env": lab.env}
    found = call(venv / "bin/python", "-c", "import pilotq; print(pilotq.__file__)", **options)
    assert Path(found.strip()).is_relative_to(venv)

    assert "take 6888896 bytes" in call(venv / "bin/pilotq", "run", "hello.txt", **options)
    assert lab.processes(f"{venv}/bin/python")
    call(venv / "bin/pilotq", "down", **options)
    wait_for(lambda: not lab.processes(), "every process to end", 5)
