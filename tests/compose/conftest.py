import os
import shutil
import subprocess

import pytest

from support.basics import ROOT


@pytest.fixture
def folder(tmp_path):
    """A copy of compose/, with no .env yet."""
    return shutil.copytree(ROOT / "compose", tmp_path / "compose", ignore=shutil.ignore_patterns(".env"))


@pytest.fixture
def resolve(folder):
    """Runs Compose's `config`, which checks the file against the schema and fills in .env. It needs no engine."""
    env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    env["DOCKER_HOST"] = f"unix://{folder}/no-engine"

    def run(*argv):
        return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)

    for program in (["docker-compose"], ["docker", "compose"]):
        version = shutil.which(program[0]) and run(*program, "version", "--short").stdout
        if version and not version.startswith("1."):
            return lambda program=program: run(*program, "config", "--format", "json")
    return pytest.skip("Docker Compose 2 or later is not installed; conda-forge has it as docker-compose")
