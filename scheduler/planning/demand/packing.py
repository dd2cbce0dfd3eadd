"""Packs jobs onto nodes, first fit. Nodes with equal free resources are counted together, for speed."""

import functools
import math
from collections import Counter

from ....config.site import Site
from ....model.resources import Resources
from .loads import Jobs

Nodes = Counter[Resources]  # This counts nodes by what they have free. Full ones are left out.

_count_in = functools.lru_cache(maxsize=8192)(Resources.count_in)


def nodes_filled(site: Site, jobs: Jobs) -> int:
    return packed(site, jobs)[0]


def packed(site: Site, jobs: Jobs) -> tuple[int, Nodes]:
    """Returns how many empty nodes the jobs take, and what they leave free."""
    count, empty, nodes = 0, site.node, Nodes()
    sizes: Counter[Resources] = Counter()
    for load, number in jobs:
        if load.shape.whole_nodes:
            count += load.shape.nodes * number
        elif number:
            sizes[load.needs] += number
    for size in sorted(sizes, key=lambda size: (_count_in(size, empty), -size.cores, size)):
        if left := sizes[size] - fill(nodes, size, sizes[size]):
            opened = math.ceil(left / _count_in(size, empty))
            count += opened
            nodes[empty] += opened
            fill(nodes, size, left)
    return count, nodes


def fill(nodes: Nodes, size: Resources, jobs: int) -> int:
    """Puts jobs on the nodes, the fullest first, and returns how many found room."""
    left = jobs
    for free in sorted(nodes):
        each = left and _count_in(size, free)
        while each and left and free in nodes:
            each = min(each, left)
            taken = min(nodes[free], left // each)
            left -= taken * each
            nodes[free] -= taken
            if not nodes[free]:
                del nodes[free]
            if (rest := _after(free, size, each)).cores:
                nodes[rest] += taken
    return jobs - left


@functools.lru_cache(maxsize=8192)
def _after(free: Resources, size: Resources, jobs: int) -> Resources:
    return free.minus(size.times(jobs))
