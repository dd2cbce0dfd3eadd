"""Chooses the cores that a job is pinned to. Nothing here does any I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple


class Cpu(NamedTuple):
    """One hardware thread. Sorting puts the threads of a core, and the cores of a NUMA node, together."""

    numa_node: int
    core: int  # All threads of one physical core have the same number here.
    number: int


class Core(NamedTuple):
    """What a job gets for each core that it asks for."""

    numa_node: int
    core: int
    cpus: tuple[int, ...]


def cores_to_pin(mask: Collection[Cpu], offered: int, granted: int | None, stated: bool | None) -> list[Core]:
    """Returns the cores that an agent hands out, or none if its jobs must not be pinned.

    `granted` is what the batch system gave the agent, and `stated` is the site's `pin` setting.
    """
    threads = defaultdict(list)
    for cpu in sorted(mask):
        threads[cpu.numa_node, cpu.core].append(cpu.number)
    # If the mask is wider than the grant, other work runs on the same CPUs, and only the kernel can avoid it.
    owns_mask = granted is not None and granted >= len(threads)
    if offered > len(mask) or not (owns_mask if stated is None else stated):
        return []
    if offered <= len(threads):
        return [Core(*place, tuple(numbers)) for place, numbers in threads.items()]
    return [Core(cpu.numa_node, cpu.core, (cpu.number,)) for cpu in sorted(mask)]


def choose_cores(free: Iterable[Core], count: int, near: Collection[int] = ()) -> list[Core]:
    """Takes cores from one NUMA node if it can, and prefers the nodes in `near`, where the job's GPUs are."""
    by_node: dict[int, list[Core]] = defaultdict(list)
    for core in sorted(free):
        by_node[core.numa_node].append(core)
    nodes: Sequence[int] = [node for node, cores in by_node.items() if len(cores) >= count]
    if nodes:
        # The fullest node that fits leaves the most room for a wide job.
        return by_node[min(nodes, key=lambda node: (node not in near, len(by_node[node])))][:count]
    nodes = sorted(by_node, key=lambda node: (node not in near, -len(by_node[node])))
    return [core for node in nodes for core in by_node[node]][:count]
