"""How many nodes a mix of jobs fills at once."""

import math
from collections import Counter
from collections.abc import Iterable

from ....config.site import Site
from ....model.shape import Shape

_Room = tuple[int, int, int]  # cores, memory, GPUs


def nodes_filled(site: Site, jobs: Iterable[tuple[Shape, int]]) -> int:
    """First fit, largest first. Nodes with the same room left are handled together, so counts cost nothing."""
    nodes = 0
    sizes: Counter[_Room] = Counter()
    for shape, count in jobs:
        if shape.whole_nodes:
            nodes += shape.nodes * count
        elif count:
            sizes[shape.cores, shape.memory if site.memory_per_node else 0, shape.gpus] += count
    empty = (site.cores_per_node, site.memory_per_node or 0, site.gpus_per_node)
    rooms: Counter[_Room] = Counter()
    for size in sorted(sizes, key=lambda size: (_fitting(size, empty), -size[0], size)):
        left = sizes[size]
        for room in list(rooms):
            left = _fill(rooms, room, size, left)
        if left:
            opened = math.ceil(left / _fitting(size, empty))
            nodes += opened
            rooms[empty] += opened
            _fill(rooms, empty, size, left)
    return nodes


def _fitting(size: _Room, room: _Room) -> int:
    return min(free // needed for needed, free in zip(size, room, strict=True) if needed)


def _fill(rooms: Counter[_Room], room: _Room, size: _Room, jobs: int) -> int:
    """Put jobs on the nodes that have this room. Returns how many are left over."""
    each = jobs and _fitting(size, room)
    while each and jobs and room in rooms:
        each = min(each, jobs)
        nodes = min(rooms[room], jobs // each)
        jobs -= nodes * each
        rooms[room] -= nodes
        if not rooms[room]:
            del rooms[room]
        if cores := room[0] - each * size[0]:
            rooms[cores, room[1] - each * size[1], room[2] - each * size[2]] += nodes
    return jobs
