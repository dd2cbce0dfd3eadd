"""Works out how many nodes a mix of jobs fills at once."""

import math
from collections import Counter
from collections.abc import Iterable

from ....config.jobs.fit import needs_at
from ....config.site import Site
from ....model.resources import Resources
from ....model.shape import Shape


def nodes_filled(site: Site, jobs: Iterable[tuple[Shape, int]]) -> int:
    """Counts nodes by first-fit packing, largest job first. Nodes with equal free resources are grouped for speed."""
    nodes, empty = 0, site.node
    sizes: Counter[Resources] = Counter()
    for shape, count in jobs:
        if shape.whole_nodes:
            nodes += shape.nodes * count
        elif count:
            sizes[needs_at(shape, site)] += count
    nodes_by_free: Counter[Resources] = Counter()
    for size in sorted(sizes, key=lambda size: (size.count_in(empty), -size.cores, size)):
        left = sizes[size]
        for free in list(nodes_by_free):
            left = _fill(nodes_by_free, free, size, left)
        if left:
            opened = math.ceil(left / size.count_in(empty))
            nodes += opened
            nodes_by_free[empty] += opened
            _fill(nodes_by_free, empty, size, left)
    return nodes


def _fill(nodes_by_free: Counter[Resources], free: Resources, size: Resources, jobs: int) -> int:
    """Puts jobs on the nodes that have this much free, and returns how many jobs are left over."""
    each = jobs and size.count_in(free)
    while each and jobs and free in nodes_by_free:
        each = min(each, jobs)
        nodes = min(nodes_by_free[free], jobs // each)
        jobs -= nodes * each
        nodes_by_free[free] -= nodes
        if not nodes_by_free[free]:
            del nodes_by_free[free]
        if (rest := free.minus(size.times(each))).cores:
            nodes_by_free[rest] += nodes
    return jobs
