"""Tries jobs out on a site's blocks, to see which jobs find no room and which nodes stay empty."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .demand.loads import Jobs, Load
from .demand.packing import Nodes, fill
from .supply import Supply

Occupants = Mapping[str, Jobs]  # This has the running jobs of each block.


class Placement(NamedTuple):
    unplaced: Jobs
    nodes_used: Counter[str]  # The keys are blocks.


def occupants(supplies: Sequence[Supply], loads: Sequence[Load]) -> Occupants:
    """Guesses which block runs which jobs. Only each block's busy cores are known, and they lag behind the counts."""
    found: dict[str, list[tuple[Load, int]]] = defaultdict(list)
    started = [supply for supply in supplies if supply.started]
    free = {supply.block.id: _empty(supply) for supply in started}
    busy = {supply.block.id: supply.block.busy_cores for supply in started}
    for load in loads:
        left = load.running
        for trusts_busy in (True, False):
            for supply in started if left else ():
                name = supply.block.id
                if jobs := _put(supply, free[name], load, min(left, busy[name] // load.cores) if trusts_busy else left):
                    found[name].append((load, jobs))
                    busy[name], left = max(busy[name] - jobs * load.cores, 0), left - jobs
    return found


def place(supplies: Sequence[Supply], running: Occupants, jobs: Jobs, notice: float = 0.0) -> Placement:
    """Puts the jobs beside the running ones. Started blocks come first, and then small ones, as among real agents."""
    free = {supply.block.id: _empty(supply) for supply in supplies}
    for supply in supplies:
        for load, count in running.get(supply.block.id, ()):
            _put(supply, free[supply.block.id], load, count)
    order = sorted(supplies, key=lambda supply: _precedence(supply, free[supply.block.id]))
    unplaced = []
    for load, count in sorted(jobs, key=lambda pair: (-pair[0].shape.nodes, -pair[0].nodes, -pair[0].time)):
        left = count
        for supply in order:
            if left and free[supply.block.id] and supply.in_time(load, notice):
                left -= _put(supply, free[supply.block.id], load, left)
        if left:
            unplaced.append((load, left))
    return Placement(unplaced, Counter({one.block.id: one.nodes - free[one.block.id][one.node] for one in supplies}))


def _precedence(supply: Supply, free: Nodes) -> tuple[bool, int, int, float, str]:
    cores = min((node.cores for node in free), default=0)
    return not supply.started, cores, supply.nodes, supply.block.submitted, supply.block.id


def _empty(supply: Supply) -> Nodes:
    return Nodes({supply.node: supply.nodes} if supply.nodes else {})


def _put(supply: Supply, free: Nodes, load: Load, jobs: int) -> int:
    """Takes room for as many of the jobs as fit, and returns their number."""
    if not jobs or not supply.has_size_for(load):
        return 0
    if not load.shape.whole_nodes:
        return fill(free, load.needs, jobs)
    jobs = min(jobs, free[supply.node] // load.shape.nodes)
    free -= Nodes({supply.node: jobs * load.shape.nodes})
    return jobs
