"""Explains what jobs wait for at a site whose agents could run them. It does no I/O."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from ....config.site import Site
from ....model.records import Capacity, Group
from ....model.resources import BUILT_IN, Resources, tidy
from ....model.shape import Shape
from ....model.text import counted, format_duration
from ....scheduler.planning.demand.limits import SharedLimits


def wait_for_room(site: str, capacity: Capacity, groups: Sequence[Group], batch: str, shape: Shape) -> str:
    """Names the resource that is short, the batch that has it or is ahead, and when the next job should start."""
    running = [
        (group, capacity.taken_by(group.shape).times(count)) for group in groups if (count := group.running.get(site))
    ]
    used, offered, needed = Resources(), capacity.offered, capacity.taken_by(shape)
    for _, taken in running:
        used = used.plus(taken)
    short = needed.short_in(offered.minus(used))
    name = short or "cores"
    said = f"they wait for room: {used.as_setting(name)} of {offered.in_words(name)}"
    said += " of memory are taken" if name == "memory" else " are busy" if name in BUILT_IN else " are taken"
    holders: dict[str, float] = defaultdict(float)
    for group, taken in running:
        holders[group.batch] += taken.amount(name)
    if not (holders := {holder: amount for holder, amount in holders.items() if amount}):
        return f"{said}, so they are about to start"
    if not short:
        said += ", and what is free is split over nodes or kept for a wider job"
    if (holder := max(holders, key=holders.__getitem__)) != batch:
        said += f", {'all' if len(holders) == 1 else 'most'} by the batch {holder}"
    ahead = [
        group
        for group in groups
        if group.shape.priority > shape.priority and not group.paused and (group.ready or site in group.queued)
        if not group.shape.sites or site in group.shape.sites
    ]
    if ahead:
        said += f"; the batch {max(ahead, key=lambda group: group.shape.priority).batch} has a higher priority"
    holding = [group for group, taken in running if taken.amount(name)]
    seconds = _seconds_to_start(site, capacity, name, needed.amount(name), holding, ahead)
    return f"{said}; the next should start within about {format_duration(seconds)}" if seconds else said


def wait_for_limit(groups: Sequence[Group], group: Group, sites: Collection[Site]) -> tuple[str, str] | None:
    """Returns the cause and the advice if `max_running`, a budget or a pool keeps the group's next job waiting."""
    pools = next(site.pools for site in sites)
    limits = SharedLimits(groups, pools, sites)
    if limits.room(group):
        return None
    if budget := limits.short_budget(group):
        option = f"--max-{budget.kind}-hours"
        cause = f"the running jobs may use what is left of {option} {budget.hours:.10g}"
        return cause, f"pilotq change {group.batch} {option} HOURS"
    if not (pool := limits.short_pool(group)):
        cause = f"{counted(group.max_running or 0, 'job')} of the batch may run at a time, which is its --max-running"
        holders, advice = (
            [one for one in groups if one.batch == group.batch and one.running],
            f"pilotq change {group.batch} --max-running N",
        )
    else:
        holders = [one for one in groups if one.running and pool in dict(one.shape.pools)]
        taken = tidy(sum(dict(one.shape.pools)[pool] * sum(one.running.values()) for one in holders))
        batches = ", ".join(sorted({one.batch for one in holders})[:5])
        cause = f"they wait for the pool {pool}: {taken} of {pools.get(pool, 0)} are taken" + (
            f", by {batches}" if batches else ""
        )
        advice = f"raise {pool} under [resources]"
    seconds = min(filter(None, (one.run_time or one.shape.time for one in holders)), default=None)
    return cause + (f"; the next should start within about {format_duration(seconds)}" if seconds else ""), advice


def _seconds_to_start(
    site: str, capacity: Capacity, name: str, needed: float, holding: Sequence[Group], ahead: Sequence[Group]
) -> float | None:
    """Goes by the batches' mean run times, or the jobs' stated ones. Returns None if a batch has neither."""

    def length(group: Group) -> float:
        return group.run_time or group.shape.time

    def amount(group: Group) -> float:
        return capacity.taken_by(group.shape).amount(name)

    if not all(map(length, [*holding, *ahead])):
        return None
    freed_per_second = sum(group.running[site] * amount(group) / length(group) for group in holding)
    work = sum((group.ready + group.queued.get(site, 0)) * amount(group) * length(group) for group in ahead)
    # Jobs that started together end together, so the first room may take a whole run to come.
    first_room = max(needed / freed_per_second, min(map(length, holding)))
    return first_room + work / capacity.offered.amount(name)
