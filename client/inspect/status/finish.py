"""Estimates when unfinished jobs will have ended, from the planner's forecast."""

import math
from collections.abc import Mapping

from ....config.site import Site
from ....ledger.reader import Reader
from ....model.records import Snapshot
from ....model.states import WORKING
from ....scheduler.blocks.planner_input import PlannerInput
from ....scheduler.planning.demand.limits import by_stage, whole_demand
from ....scheduler.planning.forecast import forecast


def expected_finish(reader: Reader, sites: Mapping[str, Site], snapshot: Snapshot, batch: str | None) -> float | None:
    """Returns the time for one batch or for all, in epoch seconds. It is None if nobody can tell."""
    given = PlannerInput.take(reader, sites, snapshot)
    groups = given.snapshot.groups
    own = [group for group in groups if batch in (None, group.batch)]
    working = [given.sized(name) for name in given.sites if not (given.breaker(name).is_open or given.barred(name))]
    if not own or not working or any(group.paused for group in own):
        return None
    # While jobs wait for cores, the nodes that run are a safer guess than those that have been asked for.
    running = {
        site.name: nodes
        for site in working
        if (nodes := _running_nodes(given, site.name))
        and (any(group.pending for group in groups) or not site.traits.has_queue)
    }
    conditions = {site.name: given.conditions(site.name) for site in working}
    ends = forecast(working, whole_demand(groups, working[0].pools), conditions, running).ends
    left = max(ends[group.stage.id] for group in by_stage(own))
    return None if left == math.inf else round(given.snapshot.now + left, 3)


def _running_nodes(given: PlannerInput, name: str) -> float:
    blocks = (block for block in given.blocks[name] if block.state in WORKING)
    return sum(block.held("cores") for block in blocks) / given.sites[name].cores_per_node
