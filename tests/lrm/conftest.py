"""Sites whose agent is a stand-in, and batch commands that give prepared answers."""

import os

import psutil
import pytest

from pilotq.config.settings import parse_settings
from pilotq.config.site import Site
from pilotq.lrm.batch_system import BatchSystem
from pilotq.lrm.discovery.queues import DESCRIBERS
from pilotq.lrm.discovery.settings import discover
from pilotq.lrm.model import BlockStatus
from pilotq.lrm.registry import effective
from pilotq.remote.outcome import Outcome
from pilotq.remote.runner import LocalRunner
from support.basics import wait_for
from support.clusters import open_folder

# It records how it was started, runs $STAND_IN_RUNS, and then waits for a signal unless that made it leave.
STAND_IN = r"""#!/bin/bash
record=${0%/*}/agents/$8.$$
trap 'echo TERM >"$record.signal"; exit 0' TERM
trap 'echo USR2 >"$record.signal"; exit 0' USR2
printf '%s\0' "$@" >"$record.argv"
env -0 >"$record.part" && mv "$record.part" "$record.env"
eval "$STAND_IN_RUNS"
for _ in {1..900}; do sleep 0.1; done
"""


class Agent:
    def __init__(self, record):
        self.record = record
        self.pid = int(record.suffixes[-2][1:])
        self.argv = os.fsdecode(record.with_suffix(".argv").read_bytes()).split("\0")[:-1]
        self.env = dict(entry.split("=", 1) for entry in os.fsdecode(record.read_bytes()).split("\0")[:-1])

    def alive(self):
        try:
            return psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def signal(self):
        """The name of the signal that stopped it, if one did."""
        path = self.record.with_suffix(".signal")
        return path.read_text().strip() if path.exists() else None


class Bench:
    """A folder that every user can write to, since HTCondor runs root's jobs as nobody."""

    def __init__(self, folder):
        self.dir = folder
        self.python = folder / "python"
        self.python.write_text(STAND_IN)
        self.python.chmod(0o755)
        (folder / "agents").mkdir()
        (folder / "agents").chmod(0o777)

    def system(self, lrm, runner=LocalRunner, **settings):
        defaults = {"workdir": str(self.dir / "work"), "python": str(self.python)}
        defaults |= {"image": "lab"} if lrm == "kubernetes" else {}
        site = effective(Site("test", lrm, **defaults | settings))
        return BatchSystem(site, runner(site))

    def agents(self, block, count=1):
        """The block's agents, once that many have started."""
        records = lambda: sorted((self.dir / "agents").glob(f"{block}.*.env"))  # noqa: E731
        wait_for(lambda: len(records()) >= count, f"{count} agents of {block}", timeout=30)
        return [Agent(record) for record in records()]

    def reaches(self, system, name, state):
        """The block's status, found by name, once it is in that state. One that is not listed has ended."""

        def look():
            status = system.status({name: None}).get(name, BlockStatus("", "ended"))
            return status.state == state and status

        return wait_for(look, f"{name} to be {state}", timeout=40, interval=0.2)

    def discovers(self, command, monkeypatch):
        """The site that `discover` finds and its notices, when only this command's batch system answers."""
        for other in DESCRIBERS.keys() - {command}:
            folder = self.command(other, "echo down >&2; exit 1")
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        text, notices = discover()
        [site] = parse_settings(text).sites.values()
        return effective(site), "\n".join(notices)

    def command(self, name, body):
        """Write a program into the folder `bin`, and return that."""
        path = self.dir / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/bash\n{body}\n")
        path.chmod(0o755)
        return path.parent


@pytest.fixture
def bench():
    with open_folder() as folder:
        yield Bench(folder)


@pytest.fixture
def answering(bench):
    """A batch system whose commands give these outcomes in turn. `runner.calls` has each argv and stdin."""

    def make(lrm, *outcomes, **settings):
        class Answering(LocalRunner):
            def __init__(self, site):
                super().__init__(site)
                self.calls = []

            def run(self, argv, stdin=None, timeout=None, cwd=None, env=None):
                self.calls.append((list(argv), stdin))
                answer = outcomes[len(self.calls) - 1]
                return Outcome(0, answer, "") if isinstance(answer, str) else Outcome(*answer)

        return bench.system(lrm, Answering, **settings)

    return make
