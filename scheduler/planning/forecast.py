"""Forecasts when jobs will have ended and what they will be charged, from what the planner would do."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...config.jobs.fit import eligible
from ...config.site import Goal, Site
from .demand.loads import Load, Source, loads_of
from .demand.outlook import START_SECONDS, Outlook
from .demand.timeline import ready_together, timeline
from .model import Conditions, Demand
from .sizing.parts import may_use_part


class Forecast(NamedTuple):
    ends: Mapping[str, float]  # This has the seconds until each stage has ended, which are infinite if nobody knows.
    node_hours: float


def forecast(
    sites: Sequence[Site],
    demand: Sequence[Demand],
    conditions: Mapping[str, Conditions],
    running_nodes: Mapping[str, float],
    goal: Goal | None = None,
) -> Forecast:
    """A site that is in `running_nodes` keeps to those. Any other grants what is asked, after its usual wait."""
    outlooks = outlooks_of(sites, demand, conditions, running_nodes, goal)

    def at_once(load: Load) -> int:
        site = outlooks[load].site
        if site.name in running_nodes or not site.traits.has_queue:
            return load.slots
        width = outlooks[load].width(load)
        if may_use_part(site, load):
            return width
        return min(int(math.ceil(width * load.nodes) / load.nodes + 1e-9), load.slots)

    def seconds(load: Load) -> float:
        return math.inf if load.source is Source.GUESSED else load.run_time

    spans = timeline(list(outlooks), at_once, seconds, lambda load: outlooks[load].site)
    queueing = (
        one.wait for one in outlooks.values() if one.site.traits.has_queue and one.site.name not in running_nodes
    )
    ends, wait = dict.fromkeys((row.stage.id for row in demand), math.inf), max(queueing, default=0.0)
    for load, span in sorted(spans.items(), key=lambda pair: pair[1].end):
        ends[load.stage.id] = span.end + wait
    return Forecast(
        ends, sum(_charge(outlook, load, at_once(load), seconds(load)) for load, outlook in outlooks.items()) / 3600
    )


def outlooks_of(
    sites: Sequence[Site],
    demand: Sequence[Demand],
    conditions: Mapping[str, Conditions],
    running_nodes: Mapping[str, float],
    goal: Goal | None = None,
) -> dict[Load, Outlook]:
    """Returns the loads, each with the outlook of all the sites that can run it, taken as one."""
    by_choice: dict[tuple[str, ...], list[Demand]] = defaultdict(list)
    for row in demand:
        by_choice[tuple(eligible(row.shape, sites))].append(row)
    outlooks: dict[Load, Outlook] = {}
    for names, rows in by_choice.items():
        if pool := _pooled([site for site in sites if site.name in names], running_nodes, goal):
            outlook = Outlook(pool, loads_of(pool, rows), conditions.get(pool.name, Conditions()))
            outlooks |= dict.fromkeys(outlook.loads, outlook)
    return outlooks


def _pooled(sites: Sequence[Site], running_nodes: Mapping[str, float], goal: Goal | None) -> Site | None:
    """Returns the largest of the sites, with as many of its nodes as would have the cores of all."""
    cores = {
        site.name: running_nodes.get(site.name, site.max_nodes * site.traits.submits_blocks) * site.cores_per_node
        for site in sites
    }
    if not any(cores.values()):
        return None
    largest = max(sites, key=lambda site: cores[site.name])
    nodes = max(math.ceil(sum(cores.values()) / largest.cores_per_node - 1e-9), largest.node_granularity)
    return replace(
        largest, max_nodes=nodes, max_blocks=sum(site.max_blocks for site in sites), goal=goal or largest.goal
    )


def _charge(outlook: Outlook, load: Load, at_once: int, seconds: float) -> float:
    """Returns node-seconds: those of the jobs, of what they leave empty on their nodes, and of starting and idling."""
    jobs = load.active + load.held + load.waiting
    at_once = max(min(at_once, max(load.active, ready_together(load))), 1)
    waves, last = divmod(jobs, at_once)

    def nodes(count: int) -> float:
        share = outlook.site.share_of(load.needs)
        return count * share if may_use_part(outlook.site, load) else math.ceil(count * load.nodes - 1e-9)

    parents = (other for other in outlook.loads if other.stage.id in load.stage.after)
    added = max(nodes(at_once) - sum(outlook.width(other) * other.nodes for other in parents), 0)
    idle = outlook.keep_for if outlook.is_idle_time_given else 0
    return (waves * nodes(at_once) + nodes(last)) * seconds + added * (
        START_SECONDS + idle
    ) * outlook.site.traits.has_queue
