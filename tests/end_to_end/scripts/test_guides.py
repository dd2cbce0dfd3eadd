"""The sessions in the guides on scripts and tools print the lines that they show."""

import os
import re
import sys

import pytest

from support.basics import ROOT
from support.scripts import sh

BLOCK = re.compile(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```', re.M | re.S)


@pytest.mark.parametrize("page", ["from-job-arrays", "from-gnu-parallel", "workflow-tools", "sweeps", "software"])
def test_a_session_prints_the_lines_that_it_shows(lab, page):
    lab.env["PATH"] = f"{os.path.dirname(sys.executable)}:{lab.env['PATH']}"
    steps = 0
    for language, title, text in BLOCK.findall((ROOT / f"docs/guides/{page}.md").read_text()):
        if title:
            lab.write(title, text)
        for step in re.split(r"^\$ ", text, flags=re.M)[1:] if language == "console" else ():
            command, *shown = step.splitlines()
            done, steps = sh(lab, command), steps + 1
            assert set(shown) <= set((done.stdout + done.stderr).splitlines()), (command, done.stdout, done.stderr)
    assert steps
