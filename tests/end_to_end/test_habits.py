"""What people expect of any command."""

import os
import re
import subprocess
import sys

import click
import pytest

from pilotq import __version__
from pilotq.cli.main import pilotq

COMMANDS = pilotq.list_commands(click.Context(pilotq))


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_an_example_of_its_command(name):
    assert re.search(rf"Examples?:\n.*pilotq {name}\b", pilotq.get_command(click.Context(pilotq), name).help)


def test_version_and_a_mistyped_command(lab):
    assert lab.run("--version").stdout == f"pilotq {__version__}\n"
    assert "status" in lab.run("stauts", status=2).stderr


def test_bash_completes_commands_options_and_batches(lab):
    def offers(line):
        script = f"""eval "$(_PILOTQ_COMPLETE=bash_source pilotq)"
            COMP_WORDS=({line}) COMP_CWORD={len(line.split()) - 1}
            _pilotq_completion pilotq; echo "${{COMPREPLY[@]}}" """
        env = lab.env | {"PATH": f"{os.path.dirname(sys.executable)}:{lab.env['PATH']}"}
        return subprocess.check_output(["bash", "-c", script], cwd=lab.dir, env=env, text=True).split()

    assert offers("pilotq re") == ["resume", "retry", "report", "restore", "repair", "redis-cli"]
    assert offers("pilotq run --max") == ["--max-running", "--max-fails", "--max-core-hours", "--max-gpu-hours"]
    assert offers("pilotq why ni") == []
    assert not lab.processes()
    lab.run("run --batch night -- true")
    assert offers("pilotq why ni") == ["night"]


def test_a_name_that_the_locale_cannot_print_is_escaped(lab):
    lab.run("run --batch b --name größe -- true")
    assert r"b/gr\xf6\xdfe" in lab.run("jobs", env=lab.env | {"PYTHONIOENCODING": "ascii"}).stdout
