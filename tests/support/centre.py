"""One user at the realistic test cluster. A module's tests share the user's servers, which take seconds to start."""

import contextlib
import tomllib

from pilotq.servers.programs import finding

from . import clusters
from .basics import wait_for
from .blocks import SlurmStage
from .lab import Lab


class CentreStage(SlurmStage):
    def init(self, queue, *, without=(), **changes):
        """Makes the site `cluster` from what `pilotq init` prints, and returns its settings."""
        site = tomllib.loads(self.lab.run("init --queue", queue).stdout)["sites"]["slurm"]
        site = {key: value for key, value in site.items() if key not in without} | changes
        self.lab.configure(cluster=site)
        return site

    def running_nodes(self):
        return sum(map(int, self.ask("squeue", "--noheader", "--states=RUNNING", "--format=%D").split()))

    def clear(self):
        for batch in self.lab.reader.batches():
            self.lab.run("cancel", batch.name)
            wait_for(lambda name=batch.name: self.lab.run("forget", name, status=None).returncode == 0)
        self.lab.configure(cluster={"lrm": "slurm", "idle_timeout": "0s", "poll_interval": "1s"})
        self.lab.run("up")
        self.ask("scancel", "--me")
        wait_for(lambda: not self.lab.reader.live_blocks("cluster"), "the blocks to end", 90)
        self.wait_for_empty_queue()


@contextlib.contextmanager
def user_at_centre(folder):
    with clusters.centre() as cluster:
        finding.find_servers(print)  # The centre has no route to fetch them by.
        with cluster.network_of("login1"), contextlib.closing(Lab(folder)) as lab:
            lab.prefix, lab.env = cluster.on("login1"), lab.env | cluster.env
            stage = CentreStage(lab, cluster)
            stage.init("main")
            lab.run("up")
            yield stage
