"""Previews the first blocks that a set of jobs would ask for. This needs no server and no batch system."""

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ...config.jobs.placement import ShapeClassifier
from ...config.site import HERE, Site
from ...ledger.spool import AnyJob, Spool
from ...lrm.batch_system import BatchSystem, BlockRequest
from ...model.records import Group
from ...remote.connect import runner_for
from ...scheduler.planning.demand.limits import allowed_demand
from ...scheduler.planning.demand.shares import share_demand
from ...scheduler.planning.model import Demand
from ...scheduler.planning.planner import plan_blocks

_WAITS = "exists (select 1 from link where child = job.rowid)"


def plan(
    sites: Mapping[str, Site],
    home: Path,
    new_jobs: Iterable[AnyJob],
    *,
    script: bool = False,
    max_running: int | None = None,
) -> dict[str, Any]:
    with contextlib.closing(Spool("plan", new_jobs, ShapeClassifier(sites.values()))) as spool:
        rows = list(
            spool.rows(f"select shape, count(*), sum({_WAITS if spool.has_links else 0}) from job group by shape")
        )
    groups = [Group("plan", key, waiting, jobs - waiting, max_running=max_running) for key, jobs, waiting in rows]
    demand = allowed_demand(groups, next(site.pools for site in sites.values()))
    shares = share_demand(list(sites.values()), {}, demand, 0.0)
    return {"sites": {name: _of_site(site, home, shares[name], script) for name, site in sites.items() if name != HERE}}


def _of_site(site: Site, home: Path, demand: list[Demand], script: bool) -> dict[str, Any]:
    system = BatchSystem(site, runner_for(site, home))
    made = plan_blocks(site, demand, [], 0.0)
    blocks = [BlockRequest("pq-plan", new.nodes, system.walltime(new.walltime)) for new in made.submit]
    report: dict[str, Any] = {"blocks": [{"nodes": one.nodes, "walltime": one.walltime} for one in blocks]}
    if script and blocks:
        report["script"] = system.script(blocks[0])
    if not site.memory_per_node and any(row.shape.resources.memory for row in demand):
        notice = "memory_per_node is not set, so the jobs' memory is left out of this until a first node has reported"
        return report | {"reasons": [*map(str, made.reasons), notice]}
    return report | {"reasons": [*map(str, made.reasons)]}
