"""Decides which work queues an agent takes jobs from, and how many."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from ...model.shape import Shape
from .node_resources import NodeResources


class WorkQueue(NamedTuple):
    name: str
    shape: Shape
    backlog: int
    may_reserve: bool = True
    open: bool = True


class ClaimPlan(NamedTuple):
    slots: dict[str, int]  # This says how many of each queue's jobs could start now, in order of precedence.
    ahead: list[str]  # Jobs of these queues may be claimed before there is a slot for them.
    reserving: str | None  # Free resources are kept for this queue, so no later one gets any.


def plan_claims(queues: Iterable[WorkQueue], node: NodeResources, running: Collection[Shape]) -> ClaimPlan:
    """Higher priority goes first, and then the wider job."""
    free, slots, ahead = node.free, {}, list[str]()
    outranked = False
    for queue in sorted(queues, key=lambda queue: queue.shape.precedence, reverse=True):
        shape, needs = queue.shape, queue.shape.takes(node.offered)
        slots[queue.name] = fits = needs.count_in(free) if queue.open else 0
        if not outranked and not shape.whole_nodes:
            ahead.append(queue.name)
        if taken := min(fits, queue.backlog):
            free = free.minus(needs.times(taken))
        if queue.backlog > taken:
            outranked = True
            # When a job at least as wide ends, its resources go to this queue anyway, so nothing need idle for it.
            if queue.may_reserve and not taken and not any(_covers(other, shape) for other in running):
                return ClaimPlan(slots, ahead, queue.name)
    return ClaimPlan(slots, ahead, None)


def _covers(running: Shape, wanted: Shape) -> bool:
    if running.whole_nodes or wanted.whole_nodes:
        return running.whole_nodes
    return wanted.resources.fits_in(running.resources)


def preference(free_cores: int) -> int:
    """Returns how much a node is preferred for a job that several could take. The fullest wins, so that others empty.

    It moves in steps, because each change costs a new subscription.
    """
    return -free_cores.bit_length()


def child_stays(seconds: float) -> bool:
    """Says whether a job that ran so long passes its cores straight to its child, and not to the fullest node."""
    return seconds < 1.0
