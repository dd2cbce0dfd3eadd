"""Helps to test users' scripts, sweeps and tools."""

import contextlib
import os
import re
import shutil
import subprocess
import sys

import pytest

from pilotq.client.submit.preview import Preview


def jobs_of(source, destination=None, **fields):
    """Returns each job's whole spec, with its name."""
    with contextlib.closing(Preview(source.new_jobs(fields, destination))) as preview:
        return [job.spec for job in preview.new_jobs()]


def with_shims(lab):
    """Puts the shims first on the lab's PATH, and the programs of this Python's packages after them."""
    lab.run("shims", lab.dir.parent / "shims")
    lab.env["PATH"] = f"{lab.dir.parent / 'shims'}:{os.path.dirname(sys.executable)}:{lab.env['PATH']}"
    return lab


def sh(lab, line, status=0, env=None, timeout=200):
    options = {"cwd": lab.dir, "env": env or lab.env, "stdin": subprocess.DEVNULL, "timeout": timeout}
    done = subprocess.run([*lab.prefix, "bash", "-c", line], capture_output=True, text=True, **options)
    assert status in (None, done.returncode) and "Traceback" not in done.stderr, (line, done.stdout, done.stderr)
    return done


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def build_image(lab, folder):
    """Returns an Apptainer image with a few of this machine's programs, and a file and a variable of its own."""
    apptainer, root = program("apptainer"), folder / "root"
    programs = [shutil.which(name) for name in ("sh", "bash", "cat", "echo", "env", "ls")]
    libraries = re.findall(r"/\S+(?= \()", subprocess.check_output(["ldd", *programs], text=True))
    for source, target in [
        *((path, f"/bin/{os.path.basename(path)}") for path in programs),
        *zip(libraries, libraries, strict=True),
    ]:
        (copy := root / target[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)
    for name in ("tmp", "proc", "sys", "dev", "etc", "var/tmp", ".singularity.d/env"):
        (root / name).mkdir(parents=True)
    (root / "in-image").write_text("inside\n")
    (root / "etc/passwd").touch()
    (root / "etc/group").touch()
    (root / ".singularity.d/env/90-environment.sh").write_text("export CHOSEN=image\n")
    lab.env |= {"APPTAINER_CONFIGDIR": str(folder / "apptainer"), "APPTAINER_CACHEDIR": str(folder / "cache")}
    lab.env["APPTAINER_NO_PRIVS"] = "1"  # Under root it would ask for every capability, and a user has none.
    subprocess.run([apptainer, "--quiet", "build", folder / "image.sif", root], check=True, env=lab.env)
    return folder / "image.sif"
