"""Describes a run's share of its block: its hosts, cores, tasks and GPUs."""

import math
import os
from collections.abc import Mapping, Sequence

from ....batch_scripts.steps.job import Gpus
from ....config.jobs.tasks import division_of
from ....lrm.allocation.base import Allocation, JobShare
from ....model import gpus
from ...claiming.node_resources import NodeResources
from ...claiming.topology import gpu_maker
from ...run import Run


def node_gpus(names: Sequence[str], environ: Mapping[str, str], maker: str | None) -> Gpus:
    """Returns how this node's runtimes name its GPUs. `maker` is the variable of the hardware's maker, if known."""
    if not names:
        return Gpus()
    given = {name: environ[name].split(",") for name in gpus.VARIABLES if environ.get(name)}
    # The batch system sets its variables for all makers unless it knows which one it has.
    variables = [*(given or [gpus.NVIDIA]), *([maker] if maker and (not given or maker == gpus.INTEL) else [])]
    devices = {name: own if len(own := given.get(name, [])) >= len(names) else list(names) for name in variables}
    indexes = Allocation(environ).gpu_indexes
    is_amd = gpus.AMD in devices and (maker == gpus.AMD or gpus.NVIDIA not in devices)
    return Gpus(devices, indexes=indexes if len(indexes) >= len(names) else list(names), is_amd=is_amd)


class Shares:
    def __init__(self, host: str, node: NodeResources, allocation: Allocation | None) -> None:
        self._host, self._node = host, node
        self._gpus = node_gpus(node.gpus, os.environ, gpu_maker() if node.gpus else None)
        if allocation and len(allocation.gpu_indexes) >= len(node.gpus):
            self._gpus = self._gpus._replace(indexes=allocation.gpu_indexes)

    def of(self, run: Run) -> JobShare:
        """The share has no hostfile yet."""
        own, asked = self.gpus(run), run.shape.resources
        cores = self._node.offered.cores if _has_all(run) else asked.cores
        resources = asked._replace(cores=cores, gpus=len(own.own) or math.ceil(asked.gpus))
        division = division_of(run.grant.spec, cores)
        indexes = [own.indexes[at] for at in own.own]
        return JobShare(run.grant.hosts or [self._host], resources, None, division, indexes, _has_all(run))

    def gpus(self, run: Run) -> Gpus:
        names = self._node.gpus if _has_all(run) else run.devices.gpus
        return self._gpus._replace(own=[self._node.gpus.index(name) for name in names])

    def cpus(self, run: Run) -> tuple[int, ...] | None:
        """Returns None if the run is not pinned, and no CPU if it has all of the agent's."""
        if not self._node.pins:
            return None
        return () if _has_all(run) else run.devices.cpus


def _has_all(run: Run) -> bool:
    return bool(run.grant.spec.get("script", {}).get("whole") == "cores")
