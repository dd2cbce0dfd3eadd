"""Explains what jobs wait for at a site whose agents could run them. It does no I/O."""

from collections import Counter
from collections.abc import Sequence

from ...model.records import Capacity, Group
from ...model.resources import Resources
from ...model.shape import Shape
from ...model.text import format_duration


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
    said += " of memory are taken" if name == "memory" else " are busy"
    holders = Counter[str]()
    for group, taken in running:
        holders[group.batch] += getattr(taken, name)
    if not +holders:
        return f"{said}, so they are about to start"
    if not short:
        said += ", and what is free is split over nodes or kept for a wider job"
    if (holder := holders.most_common(1)[0][0]) != batch:
        said += f", {'all' if len(+holders) == 1 else 'most'} by the batch {holder}"
    ahead = [
        group
        for group in groups
        if group.shape.priority > shape.priority and not group.paused and (group.ready or site in group.queued)
        if not group.shape.sites or site in group.shape.sites
    ]
    if ahead:
        said += f"; the batch {max(ahead, key=lambda group: group.shape.priority).batch} has a higher priority"
    holding = [group for group, taken in running if getattr(taken, name)]
    seconds = _seconds_to_start(site, capacity, name, getattr(needed, name), holding, ahead)
    return f"{said}; the next should start within about {format_duration(seconds)}" if seconds else said


def _seconds_to_start(
    site: str, capacity: Capacity, name: str, needed: int, holding: Sequence[Group], ahead: Sequence[Group]
) -> float | None:
    """Goes by the batches' mean run times, or the jobs' stated ones. Returns None if a batch has neither."""

    def length(group: Group) -> float:
        return group.run_time or group.shape.time

    def amount(group: Group) -> int:
        return int(getattr(capacity.taken_by(group.shape), name))

    if not all(map(length, [*holding, *ahead])):
        return None
    freed_per_second = sum(group.running[site] * amount(group) / length(group) for group in holding)
    work = sum((group.ready + group.queued.get(site, 0)) * amount(group) * length(group) for group in ahead)
    # Jobs that started together end together, so the first room may take a whole run to come.
    first_room = max(needed / freed_per_second, min(map(length, holding)))
    return first_room + work / int(getattr(capacity.offered, name))
