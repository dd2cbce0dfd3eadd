"""Works out what this node offers, which is never more than its allocation grants."""

import os

from ...config.site import ANY_CORES, ANY_GPUS, Site
from ...lrm.allocation.base import Allocation
from ...model.gpus import AMD, INTEL, NVIDIA
from ...model.resources import Resources
from . import topology
from .node_resources import NodeResources
from .pinning import cores_to_pin


def granted_part(site: Site, asked: Resources | None, allocation: Allocation | None) -> Resources | None:
    """Returns None if the block has whole nodes. Some queues give those whatever is asked for."""
    granted = (allocation and allocation.cores) or 0
    return None if asked and asked.cores < site.cores_per_node <= granted else asked


def within_part(site: Site, part: Resources | None) -> Site:
    """Returns the site as a block under a node sees it. If it asked for no memory, it counts on its cores' share."""
    if part is None:
        return site
    return site.with_node(part._replace(memory=part.memory or _physical_memory() * part.cores // site.cores_per_node))


def _physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def offered_resources(site: Site, allocation: Allocation | None, nodes: int, cores: int | None) -> NodeResources:
    """`nodes` is how many nodes a local block's one agent stands for. `cores` is what the user told this agent."""
    physical = _physical_memory()
    if site.traits.one_machine:
        gpus = _devices(site.gpus_per_node * nodes)
        offered = site.node._replace(memory=site.memory_per_node or physical).times(nodes)._replace(gpus=len(gpus))
        return _with_pinning(site, None, offered, gpus)
    granted = allocation.cores if allocation else None
    allowed = len(os.sched_getaffinity(0))
    bounds = [site.cores_per_node, *filter(None, [granted])]
    # A mask that covers the whole machine says nothing, and a site may declare more cores than there are.
    if allowed < (os.cpu_count() or 0) or (not granted and site.cores_per_node == ANY_CORES):
        bounds.append(allowed)
    memory = min(filter(None, (site.memory_per_node, allocation.memory if allocation else None)), default=physical)
    gpus = allocation.gpus if allocation and allocation.gpus else _devices(site.gpus_per_node)
    if site.gpus_per_node == ANY_GPUS and _visible() is None:
        gpus = allocation.gpus if allocation else []
    gpus = gpus[: site.gpus_per_node]
    return _with_pinning(site, allocation, Resources(cores or min(bounds), memory, len(gpus), site.node.named), gpus)


def _with_pinning(site: Site, allocation: Allocation | None, offered: Resources, gpus: list[str]) -> NodeResources:
    # A user's own script may start several agents on one node, and each of them would choose the same cores.
    is_alone = site.traits.submits_blocks or offered.cores == (allocation and allocation.cores)
    granted = allocation.cores if allocation and is_alone else None
    may_pin = granted is not None if site.pin is None else site.pin
    cpus = topology.read_cpus(os.sched_getaffinity(0)) if may_pin else []
    cores = cores_to_pin(cpus, offered.cores, granted, site.pin)
    by_index = topology.read_gpu_nodes() if cores and gpus else {}
    indexes = zip(gpus, allocation.gpu_indexes if allocation else gpus, strict=False)
    return NodeResources(offered, gpus, cores, {gpu: by_index[index] for gpu, index in indexes if index in by_index})


def _visible() -> str | None:
    return next((os.environ[name] for name in (NVIDIA, AMD, INTEL) if name in os.environ), None)


def _devices(count: int) -> list[str]:
    visible = _visible()
    return ([str(index) for index in range(count)] if visible is None else [*filter(None, visible.split(","))])[:count]
