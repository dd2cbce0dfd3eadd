"""One user at a real OpenPBS, Flux or Kubernetes, and the checks that all three must pass."""

import contextlib
import json
import os
import subprocess
import tomllib
from pathlib import Path

import platformdirs
import pytest

from pilotq.servers.programs import finding

from .basics import wait_for
from .blocks import Stage
from .clusters import open_folder
from .lab import PILOTQ, Lab

# Each goes on when its work is killed. The first and the last then exit with 0, and the second with an error.
SCRIPTS = ("{work}; echo two", "{work} || exit 3", "trap 'exit 0' TERM INT; {work} & wait")
_LIST = {
    "pbs": "qselect",
    "flux": "flux jobs --no-header --format={id.f58plain}",
    "kubernetes": "kubectl get jobs,pods -A -o json",
}
_CANCEL = {"pbs": "qselect | xargs -r qdel", "flux": "flux cancel --all", "kubernetes": "kubectl delete jobs -A --all"}


class SystemStage(Stage):
    def __init__(self, lab, cluster):
        super().__init__(lab)
        self.cluster = cluster

    def init(self, queue=None, *, without=(), **changes):
        """Makes the site `cluster` from what `pilotq init` prints, and returns its settings."""
        printed = self.lab.run("init", *(["--queue", queue] if queue else [])).stdout
        site = tomllib.loads(printed)["sites"][self.cluster.name]
        site = {key: value for key, value in site.items() if key not in without} | {"poll_interval": "1s"} | changes
        self.lab.configure(cluster=site)
        return site

    def shell(self, line, *, check=True, **variables):
        done = self.cluster.run(["env", *(f"{name}={value}" for name, value in variables.items()), "bash", "-ec", line])
        assert not (check and done.returncode), f"{line}: {done.stderr}"
        return done.stdout

    def as_user(self, *argv, **options):
        options = {"cwd": self.lab.dir, "env": self.lab.env, "capture_output": True, "text": True} | options
        done = subprocess.run([*self.lab.prefix, *argv], timeout=120, **options)
        assert done.returncode == 0, (done.stderr, self.lab.lines("out"))

    def queue(self):
        """Returns the jobs that are queued or running."""
        listed = self.shell(_LIST[self.cluster.name])
        if self.cluster.name != "kubernetes":
            return listed.split()
        items = json.loads(listed)["items"]
        return [one["metadata"]["name"] for one in items if one["status"].get("phase") in ("Pending", "Running")]

    def empty_queue(self):
        self.shell(_CANCEL[self.cluster.name], check=False)
        wait_for(lambda: not self.queue(), "an empty queue", 90, 0.3)

    def why(self, batch, words):
        """Waits until `why` has these words, and returns all that it says."""
        said = []

        def has_them():
            said[:] = [" ".join(self.lab.run("why", batch).stdout.split())]
            return words in said[0]

        try:
            wait_for(has_them, f"why to say {words!r}", 60, 0.5)
        finally:
            print(*said)
        return said[0]

    def fill(self, nodes):
        """Asks for more than the queue allows, and waits for a block of all that it does allow."""
        self.lab.run("submit --batch many --array 1-2000 --time 4m -- sleep 5")
        wait_for(lambda: nodes in [block["agents"] for block in self.blocks("running")], f"a block of {nodes}", 90)
        assert "limits" in self.site()

    def clear(self):
        for batch in self.lab.reader.batches():
            self.lab.run("cancel", batch.name)
            wait_for(lambda name=batch.name: self.lab.run("forget", name, status=None).returncode == 0)
        self.empty_queue()
        wait_for(lambda: not self.lab.reader.live_blocks("cluster"), "the blocks to end", 90)

    def end_a_block(self, batch, way, jobs, processes):
        """Ends these jobs' block with a function, or with a line for bash that has its id in $id and a host in $node.

        The jobs run `./work`, so many times in all. None of them may then be done or failed.
        """
        lab = self.lab
        lab.write("work", f"#!/bin/sh\nhostname >> {lab.dir}/began\nexec sleep 1000\n").chmod(0o755)
        (lab.dir / "began").unlink(missing_ok=True)
        lab.run(f"submit --batch {batch}", lab.jsonl(jobs))
        wait_for(lambda: len(lab.lines("began")) == processes, f"the jobs before {way}", 90)
        (block,) = self.blocks("running")
        if callable(way):
            way()
        else:
            self.shell(way, id=block["lrm_id"], node=max(lab.lines("began")))

        def touched():
            found = lab.jobs(batch).values()
            ended = [job for job in found if job["state"] in ("done", "failed")]
            assert not ended, f"after {way}: {ended}, {self.blocks()[-1]}, {lab.run('logs', batch).stderr}"
            return all(job["requeues"] for job in found)

        wait_for(touched, f"the jobs to be requeued after {way}", 90)
        return block


class _UsersLab(Lab):
    """The lab of a user who may not be root, as the tests are."""

    def __init__(self, folder, owner):
        self._owner = owner
        super().__init__(folder)
        os.chown(folder, owner, owner)

    def write(self, name, text):
        path = super().write(name, text)
        for one in (path, path.parent):
            os.chown(one, self._owner, self._owner)
        return path


def _lend_servers(cluster):
    """Root's home is closed. So on the login node alone it is replaced by a folder with only the servers' programs."""
    cache = platformdirs.user_cache_path("pilotq")
    if cache.is_relative_to(Path.home()) and cache.exists():
        aside = cluster.dir / "servers"
        mounts = 'mount --mkdir --bind "$1" "$2"; mount -t tmpfs -o mode=755 home "$3"; mount --mkdir --move "$2" "$1"'
        cluster.run(["sh", "-ec", mounts, "lend", cache, aside, Path.home()], check=True, cwd="/")


@contextlib.contextmanager
def user_at(cluster):
    """The user has private servers on the login node, and is not root if the cluster has another."""
    finding.find_servers(print)  # The cluster has no route to fetch them by.
    login = cluster.dir / "login"
    if login.exists() and subprocess.run([login, *PILOTQ, "--version"], cwd="/", capture_output=True).returncode:
        pytest.skip("other users can't run this installation of pilotq")
    owner = (cluster.dir / "home").stat().st_uid if login.exists() else 0
    with open_folder() as folder, cluster.network_of("login1"), contextlib.closing(_UsersLab(folder, owner)) as lab:
        lab.prefix = [login] if owner else cluster.on("login1")
        # Flux's shells read root's profile otherwise, and the tests kill them at any moment.
        lab.env |= cluster.env | {"HOME": str(folder), "XDG_CACHE_HOME": str(platformdirs.user_cache_path())}
        if owner:
            _lend_servers(cluster)
        lab.env["PATH"] = ":".join(one for one in lab.env["PATH"].split(":") if not one.startswith(str(Path.home())))
        stage = SystemStage(lab, cluster)
        stage.init()
        lab.run("up")
        yield stage
