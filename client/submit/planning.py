"""Previews the first blocks of a set of jobs, their time and their charge. This needs no server and no batch system."""

import contextlib
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ...config.jobs.placement import ShapeClassifier
from ...config.site import HERE, Goal, Site
from ...ledger.groups import as_stored, groups_from
from ...ledger.submitting.spool import NewJob, Spool
from ...lrm.batch_system import BatchSystem
from ...model.records import Group
from ...model.states import JobState
from ...remote.connect import runner_for
from ...scheduler.planning.demand.limits import allowed_demand, whole_demand
from ...scheduler.planning.demand.shares import share_demand
from ...scheduler.planning.forecast import forecast
from ...scheduler.planning.model import Demand
from ...scheduler.planning.planner import plan_blocks

_WAITS = "exists (select 1 from link where child = job.rowid)"


def plan(
    sites: Mapping[str, Site],
    home: Path,
    new_jobs: Iterable[NewJob],
    *,
    script: bool = False,
    max_running: int | None = None,
) -> dict[str, Any]:
    with contextlib.closing(Spool("plan", new_jobs, ShapeClassifier(sites.values()))) as spool:
        groups = _groups(spool, max_running)
    pools = next(site.pools for site in sites.values())
    shares = share_demand(list(sites.values()), {}, allowed_demand(groups, pools), 0.0)
    demand = whole_demand(groups, pools)
    return {
        "sites": {name: _of_site(site, home, shares[name], script) for name, site in sites.items() if name != HERE},
        "forecast": {goal.value: _forecast(sites, groups, demand, goal) for goal in Goal},
    }


def _groups(spool: Spool, max_running: int | None) -> list[Group]:
    """Returns the groups as the ledger would count them."""
    stages = {name: stage._replace(number=number) for number, (name, stage) in enumerate(spool.stages.items())}
    query = f"select shape, stage, count(*), sum({_WAITS if spool.has_links else 0}) from job group by shape, stage"
    stored = (
        as_stored("plan", shape, stages[stage], {JobState.WAITING: waiting, JobState.READY: jobs - waiting})
        | {"max_running": max_running}
        for shape, stage, jobs, waiting in spool.rows(query)
    )
    return groups_from(stored, 0.0)


def _forecast(sites: Mapping[str, Site], groups: list[Group], demand: list[Demand], goal: Goal) -> dict[str, Any]:
    """There is none if a job's time is unknown, or if all the jobs wait for others that are not among them."""
    ends, node_hours = forecast(list(sites.values()), demand, {}, {}, goal)
    if (seconds := max(ends.values(), default=0.0)) == math.inf or not any(group.ready for group in groups):
        return {"seconds": None, "node_hours": None, "over_budget": False}
    budgets = (
        math.inf if site.max_node_hours is None else site.max_node_hours for site in sites.values() if site.name != HERE
    )
    return {"seconds": round(seconds), "node_hours": round(node_hours, 3), "over_budget": node_hours > sum(budgets)}


def _of_site(site: Site, home: Path, demand: list[Demand], script: bool) -> dict[str, Any]:
    system = BatchSystem(site, runner_for(site, home))
    made = plan_blocks(site, demand, [], 0.0)
    blocks = [system.request("pq-plan", *new.size) for new in made.submit]
    rows = [
        {"nodes": one.nodes, "walltime": one.walltime} | ({"cores": one.nodes * one.part.cores} if one.part else {})
        for one in blocks
    ]
    report: dict[str, Any] = {"blocks": rows}
    if script and blocks:
        report["script"] = system.script(blocks[0])
    if not site.memory_per_node and any(row.shape.resources.memory for row in demand):
        notice = "memory_per_node is not set, so the jobs' memory is left out of this until a first node has reported"
        return report | {"reasons": [*map(str, made.reasons), notice]}
    return report | {"reasons": [*map(str, made.reasons)]}
