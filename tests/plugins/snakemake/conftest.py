import subprocess
import sys

import pytest

from support.basics import ROOT


@pytest.fixture
def snakemake(lab):
    """Starts Snakemake with the plugin on the lab's Snakefile, and returns the Popen. Its words go to `said`."""
    started = []

    def start(*arguments):
        argv = [sys.executable, "-P", "-m", "snakemake", "--executor", "pilotq", "--jobs", "50", *arguments]
        env = lab.env | {"PYTHONPATH": str(ROOT / "plugins")}  # Snakemake can't see into an editable install
        with open(lab.dir / "said", "w") as said:
            started.append(subprocess.Popen(argv, cwd=lab.dir, env=env, stdout=said, stderr=said))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
    print(*lab.lines("said"), sep="\n")
