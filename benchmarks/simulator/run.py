"""One workload, by one strategy, on one seeded cluster."""

from dataclasses import dataclass, replace
from functools import partial

from pilotq.config.site import Site
from pilotq.lrm.registry import effective

from .baselines import JobPerTask, OneBlock, ScaledByCount
from .clock import Clock
from .cluster import WARM_UP, Cluster, Machine
from .planned import Planned

MACHINE = Machine()
# pilotq's defaults, apart from what describes the cluster and its queue's limit.
SITE = effective(
    Site("simulated", "slurm", cores_per_node=MACHINE.cores_per_node, max_nodes=32, max_block_time=4 * 3600.0)
)


def _thrifty(workload, cluster, site):
    """The two settings that trade time for node-hours."""
    return Planned(workload, cluster, replace(site, idle_timeout=10.0, min_work=600.0))


BASELINES = {"job per task": JobPerTask, "one block": OneBlock, "scaled by count": ScaledByCount}
STRATEGIES = {
    "pilotq": Planned,
    "pilotq, no time stated": partial(Planned, times_stated=False),
    "pilotq, thrifty": _thrifty,
    **BASELINES,
}


@dataclass(frozen=True)
class Result:
    """All but the first two are node-hours."""

    seconds: float  # from the first submission to the end of the last task
    batch_jobs: int
    charged: float
    used: float
    starting: float  # before batch jobs could work
    lingering: float  # between a block's last task and its end
    cut: float  # on tasks that a block's end cut short


def simulate(workload, strategy="pilotq", *, seed=0, site=SITE, machine=MACHINE):
    clock = Clock(-WARM_UP if machine.load else 0.0)
    cluster = Cluster(machine, clock, seed)
    runner = STRATEGIES[strategy](workload, cluster, site)
    clock.at(0.0, runner.begin)
    clock.run_until(runner.is_over)
    spent = (cluster.charged, workload.work, *(runner.losses[cause] for cause in ("start", "linger", "cut")))
    hours = (core_seconds / machine.cores_per_node / 3600 for core_seconds in spent)
    return Result(runner.progress.finished, cluster.submissions, *hours)
