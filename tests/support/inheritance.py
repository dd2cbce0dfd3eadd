"""Compares what a job inherits under pilotq with what it inherits from an oracle."""

import json
import re
import shlex
import sys

from .basics import ROOT

# This shell differs from the scheduler's in all that a user can change without root.
_OTHER_SHELL = """
umask 027; ulimit -Sn 777; ulimit -Ss 16000; ulimit -Sc 12; ulimit -St 5000; ulimit -Sf 9000000
mkdir -p real tmp; ln -sfn real link; cd link
export TMPDIR=$PWD/../tmp ONLY_HERE='a b' LANG=C; unset HOME LC_ALL LC_CTYPE
exec nice -n 3 "$@"
"""


def in_other_shell(*argv):
    return ["bash", "-c", _OTHER_SHELL, "shell", *map(str, argv)]


def write_probe(lab):
    probe = shlex.join([sys.executable, "-I", str(ROOT / "tests/support/probe.py")])
    path = lab.write("probe.sh", f"#!/bin/bash\n{probe} $$\nexit\n")
    path.chmod(0o755)
    return path


def unexplained(oracle, ours, heading):
    """Returns the differences that the manual does not name, in the table under this heading or the common one."""
    oracle, ours = json.loads(oracle), json.loads(ours)
    if "$PILOTQ_SRUN" in ours:
        ours["$PATH"] = ours["$PATH"].removeprefix(ours["$PILOTQ_SRUN"].removesuffix("/srun") + ":")
    manual = (ROOT / "docs/reference/environment.md").read_text()
    sections = [part for part in manual.split("\n### ") if part.startswith(("Everywhere", heading))]
    cells = [line.split("|")[1] for part in sections for line in part.splitlines() if line.startswith("| ")]
    named = [re.escape(name).replace(r"\*", ".*") for cell in cells for name in re.findall(r"`(.+?)`", cell)]
    return {
        key: (oracle.get(key), ours.get(key))
        for key in oracle.keys() | ours.keys()
        if oracle.get(key) != ours.get(key) and not any(re.fullmatch(rf"\$?{name}", key) for name in named)
    }
