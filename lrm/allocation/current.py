"""Finds the allocation that a process runs in."""

import functools
from collections.abc import Mapping

from ..registry import plugin_adapters
from .base import Allocation
from .cobalt import CobaltAllocation
from .flux import FluxAllocation
from .htcondor import HTCondorAllocation
from .kubernetes import KubernetesAllocation
from .lsf import LsfAllocation
from .pbs import PbsAllocation, TorqueAllocation
from .sge import GridEngineAllocation
from .slurm import SlurmAllocation

# The order matters: Slurm's Torque wrappers set PBS_JOBID too, and Flux and HTCondor often run inside the others.
_BUILT_IN = (
    *(FluxAllocation, SlurmAllocation, TorqueAllocation, PbsAllocation, LsfAllocation),
    *(GridEngineAllocation, CobaltAllocation, HTCondorAllocation, KubernetesAllocation),
)


@functools.cache
def allocation_kinds() -> tuple[type[Allocation], ...]:
    """Returns the allocation classes. Plug-ins come first, because one may describe a variant of a built-in system."""
    return (*(adapter.allocation for adapter in plugin_adapters() if adapter.allocation), *_BUILT_IN)


def current_allocation(environ: Mapping[str, str]) -> Allocation | None:
    return next((kind(dict(environ)) for kind in allocation_kinds() if kind.surrounds(environ)), None)
