"""Divides the pending jobs between the sites that could run them, so that each job counts once."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ....config.jobs.fit import eligible, jobs_per_node, time_needed
from ....config.site import Site
from ....model.shape import Shape
from ..caps import headroom
from ..model import Demand, SiteStatus

_Counts = dict[Shape, dict[str, int]]


def share_demand(
    sites: Sequence[Site], site_status: Mapping[str, SiteStatus], pending: Sequence[Demand], now: float
) -> dict[str, list[Demand]]:
    """Returns each site's share of the demand. The result is deterministic, and a small change moves few jobs."""
    by_name = {site.name: site for site in sites}
    site_status = {name: site_status.get(name, SiteStatus()) for name in by_name}
    rows: dict[Shape, list[Demand]] = defaultdict(list)
    for row in pending:
        rows[row.shape].append(row)
    choices = {shape: sorted(eligible(shape, sites)) for shape in rows}
    # Jobs with the fewest sites to choose from take their room first.
    order = sorted(rows, key=lambda shape: (len(choices[shape]), shape))
    jobs = {shape: sum(row.pending for row in rows[shape]) for shape in order}

    stalled = {site.name for site in sites if _is_stalled(site, site_status[site.name], now)}
    counts = _Allocator(by_name, site_status, stalled).allocate(jobs, choices)
    for name in stalled:
        # The other sites got this stalled site's share. It keeps its queued blocks until theirs have started.
        own = _Allocator(by_name, site_status, stalled - {name}, first=name).allocate(jobs, choices)
        for shape in jobs:
            counts[shape][name] = own[shape].get(name, 0)

    shares: dict[str, list[Demand]] = {name: [] for name in by_name}
    for shape in order:
        start = 0
        for name in choices[shape]:
            count = counts[shape].get(name, 0)
            if jobs[shape] and start + count > jobs[shape]:
                start = jobs[shape] - count  # These jobs count at two sites.
            share = _slice(rows[shape], start, start + count)
            # Each site may keep blocks for the waiting jobs, but none can count on getting them.
            shares[name] += share if len(choices[shape]) == 1 else [replace(row, has_choice=True) for row in share]
            start += count
    return shares


def _is_stalled(site: Site, site_status: SiteStatus, now: float) -> bool:
    waited = -math.inf if site_status.queued_since is None else now - site_status.queued_since
    return not site_status.broken and not site_status.running_nodes and waited >= site.replicate_after


def _slice(rows: Sequence[Demand], start: int, end: int) -> list[Demand]:
    """Returns the pending jobs from `start` to `end`, counted across the rows, and all the waiting ones."""
    taken, passed = [], 0
    for row in rows:
        count = max(min(end, passed + row.pending) - max(start, passed), 0)
        passed += row.pending
        if count or row.waiting:
            taken.append(row if count == row.pending and not row.running else replace(row, pending=count, running=0))
    return taken


class _Allocator:
    """Fills running nodes, then queued ones, then those that could be requested. Other jobs are split by capacity."""

    def __init__(
        self,
        sites: Mapping[str, Site],
        site_status: Mapping[str, SiteStatus],
        left_out: Collection[str],
        first: str | None = None,
    ) -> None:
        self.sites, self.site_status, self.left_out, self.first = sites, site_status, left_out, first
        self.used = {name: site_status[name].busy_cores / site.cores_per_node for name, site in sites.items()}

    def allocate(self, jobs: Mapping[Shape, int], choices: Mapping[Shape, list[str]]) -> _Counts:
        return {
            shape: self._allocate(shape, count, [name for name in choices[shape] if name not in self.left_out])
            for shape, count in jobs.items()
        }

    def _allocate(self, shape: Shape, jobs: int, names: list[str]) -> dict[str, int]:
        counts = dict.fromkeys(names, 0)
        working = [name for name in names if not self.site_status[name].broken]
        growing = [name for name in working if self._can_grow(name, shape)]
        running = {name: self._running_nodes(name) for name in working}
        queued = {name: running[name] + self.site_status[name].queued_nodes for name in working}
        possible = {name: float(self.sites[name].max_nodes) for name in growing}
        first = {name: nodes for name, nodes in queued.items() if name == self.first}
        for level in (running, first, queued, possible):
            free = {name: self._slots(name, shape, nodes, self.used[name]) for name, nodes in level.items()}
            jobs -= self._give(counts, shape, min(jobs, sum(free.values())), free)
        if not jobs:
            return counts
        # If no site can grow, the jobs still go to those that can't, so that their plans say why.
        takers = growing or [name for name in names if self.sites[name].traits.submits_blocks]
        capacity = {name: max(self._slots(name, shape, self.sites[name].max_nodes, 0), 1) for name in takers}
        self._give(counts, shape, jobs if takers else 0, capacity)
        for name in names:
            if self.site_status[name].broken and self.sites[name].traits.submits_blocks:
                counts[name] = max(counts[name], 1)  # The other sites are full, so this one is worth a probe.
        return counts

    def _can_grow(self, name: str, shape: Shape) -> bool:
        site = self.sites[name]
        room = headroom(site, (), self.site_status[name].spent_node_hours)
        return site.traits.submits_blocks and room.affords(site, shape.nodes, time_needed(shape, site))

    def _running_nodes(self, name: str) -> float:
        site_status = self.site_status[name]
        if site_status.running_cores is None:
            return site_status.running_nodes
        return site_status.running_cores / self.sites[name].cores_per_node

    def _nodes_each(self, name: str, shape: Shape) -> float:
        return shape.nodes / jobs_per_node(shape, self.sites[name])

    def _slots(self, name: str, shape: Shape, nodes: float, used: float) -> int:
        each = self._nodes_each(name, shape)
        return max(math.floor(min(nodes / each, self.sites[name].max_jobs or math.inf) - used / each + 1e-6), 0)

    def _give(self, counts: dict[str, int], shape: Shape, jobs: int, weights: Mapping[str, int]) -> int:
        if not jobs:
            return 0
        total = sum(weights.values())
        given = {name: jobs * weight // total for name, weight in weights.items()}
        for name, count in given.items():
            self.used[name] += count * self._nodes_each(name, shape)
        # The leftover jobs go to the least full sites, so that many small shapes spread like one large one.
        odd = [name for name, weight in weights.items() if jobs * weight % total]
        odd.sort(key=lambda name: (self.used[name] + self._nodes_each(name, shape) / 2) / self.sites[name].max_nodes)
        for name in odd[: jobs - sum(given.values())]:
            given[name] += 1
            self.used[name] += self._nodes_each(name, shape)
        for name, count in given.items():
            counts[name] += count
        return jobs
