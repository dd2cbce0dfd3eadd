"""Chooses the work queue for each shape of job at a site, so that a site has few queues. It does no I/O.

A queue is named after a shape, and agents take its jobs as if they all had that shape. Shapes that differ only in
memory and time can share the queue of their largest values, as long as the same agents can take each of them.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

from ...config.jobs.fit import time_needed
from ...config.site import Site
from ...model.resources import Resources
from ...model.shape import Shape, parse_shape

MOST_SEPARATE, MOST_QUEUES = 8, 32
_MARGIN_SECONDS = 5.0
# An agent may leave as much memory unused as its queue's shape has, so large jobs don't share a queue with small ones.
_PARTS_OF_A_NODE = (2, 4, 16)


class Offer(NamedTuple):
    """The most that an agent can give one job."""

    resources: Resources
    time: float

    def fits(self, shape: Shape, site: Site, time: float | None = None) -> bool:
        """`time` is what the jobs need left, if more is known of that than their shape says."""
        return shape.resources.fits_in(self.resources) and (time or time_needed(shape, site)) <= self.time


def distinct_offers(offers: Iterable[Offer]) -> list[Offer]:
    """Of the agents that are alike, and whose times are within a factor of two, it keeps the one with the most time."""
    by_kind = {(offer.resources, math.frexp(min(offer.time, 1e12))[1]): offer for offer in sorted(offers)}
    return list(by_kind.values())


def shared_queues(
    site: Site,
    shapes: Collection[str],
    offers: list[Offer],
    listed: Collection[str],
    times: Mapping[str, float] | None = None,
) -> dict[str, str]:
    """Returns the queue for each of the shapes. It keeps to a queue in `listed` where one will do."""
    node_memory = max((offer.resources.memory for offer in offers), default=0)

    def kind(key: str) -> Hashable:
        shape, time = parse_shape(key), (times or {}).get(key)
        rest = shape._replace(resources=shape.resources._replace(memory=0), time=0)
        size = sum(shape.resources.memory * parts > node_memory for parts in _PARTS_OF_A_NODE) if offers else 0
        # A job with no time counts as the site's `job_time`, which another job's time may be less than.
        return rest, size, bool(site.job_time and not shape.time), *(offer.fits(shape, site, time) for offer in offers)

    kinds: dict[Hashable, list[str]] = defaultdict(list)
    for key in shapes:
        kinds[kind(key)].append(key)
    existing = [(queue, kind(queue)) for queue in sorted(listed)]
    queues: dict[str, str] = {}
    for one, keys in kinds.items():
        members = [parse_shape(key) for key in keys]
        memory, time = max(shape.resources.memory for shape in members), max(shape.time for shape in members)
        largest = members[0]._replace(resources=members[0].resources._replace(memory=memory), time=time)
        covering = (queue for queue, its_kind in existing if its_kind == one and _covers(parse_shape(queue), largest))
        queues |= dict.fromkeys(keys, next(covering, str(largest)))
    return queues


def within_limit(site: Site, queues: dict[str, str], offers: list[Offer], listed: Collection[str]) -> dict[str, str]:
    """Leaves out the shapes of all but `MOST_QUEUES` queues. Their jobs stay ready until others have run."""

    def precedence(queue: str) -> tuple[bool | int | str, ...]:
        shape = parse_shape(queue)
        can_start = any(offer.fits(shape, site) for offer in offers)
        # Jobs of several nodes may wait long for a block, and must not keep the others out meanwhile.
        return not can_start, -shape.priority, shape.nodes, queue not in listed, -shape.cores, queue

    kept = set(sorted(set(queues.values()), key=precedence)[:MOST_QUEUES])
    return {shape: queue for shape, queue in queues.items() if queue in kept}


def smaller_shape(site: Site, shape: Shape, offers: list[Offer]) -> Shape | None:
    """If only rounding up may keep the shape from fitting any agent, this returns the part of it that fits one.

    Rounding never passes a limit that the settings state, so this concerns only limits that agents have found.
    """
    if any(offer.fits(shape, site) for offer in offers):
        return None
    for offer in sorted(offers, reverse=True):
        memory = min(shape.resources.memory, offer.resources.memory)
        # The margin leaves the agent time to take the jobs. Where pilotq submits the blocks, it asks for a longer one.
        time = shape.time if site.traits.submits_blocks else min(shape.time, offer.time - _MARGIN_SECONDS)
        smaller = shape._replace(resources=shape.resources._replace(memory=memory), time=time)
        is_rounding = 2 * memory > shape.resources.memory or memory == shape.resources.memory
        if smaller != shape and is_rounding and 2 * time >= shape.time and smaller.resources.fits_in(offer.resources):
            return smaller._replace(time=time if time == shape.time else float(math.floor(time)))
    return None


def _covers(queue: Shape, shape: Shape) -> bool:
    return queue.resources.memory >= shape.resources.memory and queue.time >= shape.time
