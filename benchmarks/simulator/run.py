"""One workload, by one strategy, on one seeded cluster."""

from dataclasses import dataclass, replace
from functools import partial

from pilotq.config.queue_limits import QueueLimits
from pilotq.config.site import Goal, Site
from pilotq.lrm.registry import effective

from .baselines import JobPerTask, OneBlock, ScaledByCount
from .clock import Clock
from .cluster import CLUSTERS, WARM_UP, Cluster
from .planned import Planned


def site_for(machine, workload=None):
    """Returns pilotq's defaults, with what `pilotq init` would say of the cluster and its queue's limits."""
    needs_gpus = workload and any(gpus for _, gpus in workload.sizes.values())
    longest_task = max(workload.stated.values()) if workload else 0
    site = Site(
        "simulated",
        "slurm",
        cores_per_node=machine.cores_per_node,
        gpus_per_node=machine.gpus_per_node if needs_gpus else 0,
        max_nodes=32,
        max_block_time=max(4 * 3600.0, 2 * longest_task),
        shared_nodes=not machine.whole_nodes,
    )
    return QueueLimits(blocks=machine.most_running).applied_to(effective(site))


def _with_goal(goal, workload, cluster, site):
    return Planned(workload, cluster, replace(site, goal=goal))


BASELINES = {"job per task": JobPerTask, "one block": OneBlock, "scaled by count": ScaledByCount}
STATING = {
    "pilotq": "True `time`",
    "pilotq, no time stated": "No `time`",
    "pilotq, a third stated": "A third",
    "pilotq, thrice stated": "Three times",
}
STRATEGIES = {
    "pilotq": Planned,
    "pilotq, no time stated": partial(Planned, stating=0.0),
    "pilotq, a third stated": partial(Planned, stating=1 / 3),
    "pilotq, thrice stated": partial(Planned, stating=3.0),
    "pilotq, fast": partial(_with_goal, Goal.FAST),
    "pilotq, cheap": partial(_with_goal, Goal.CHEAP),
    **BASELINES,
}


@dataclass(frozen=True)
class Result:
    """The fields from `charged` to `cut` are node-hours."""

    seconds: float  # from the first submission to the end of the last task
    batch_jobs: int
    charged: float
    used: float
    starting: float  # before batch jobs could work
    lingering: float  # between a block's last task and its end
    cut: float  # on tasks that a block's end cut short
    cut_twice: int = 0  # tasks
    forecasts: int = 0  # asked for, at regular times
    ranges: int = 0  # the forecasts that could tell
    right: int = 0  # the ranges that held the true end
    width: float = 0.0  # the median of the ranges' widths, as a multiple of the true time left


def simulate(workload, strategy="pilotq", *, seed=0, site=None, machine=CLUSTERS["shared"]):
    clock = Clock(-WARM_UP if machine.load else 0.0)
    cluster = Cluster(machine, clock, seed)
    runner = STRATEGIES[strategy](workload, cluster, site or site_for(machine, workload))
    clock.at(0.0, runner.begin)
    clock.run_until(runner.is_over)
    spent = (
        cluster.charged,
        workload.work(replace(machine, whole_nodes=False).charged),
        *(runner.losses[cause] for cause in ("start", "linger", "cut")),
    )
    hours = (core_seconds / machine.cores_per_node / 3600 for core_seconds in spent)
    of_pilotq = (runner.cut_twice, *runner.judge_forecasts()) if isinstance(runner, Planned) else ()
    return Result(runner.progress.finished, cluster.submissions, *hours, *of_pilotq)
