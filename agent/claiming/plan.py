"""Which queues an agent takes jobs from, and how many. Pure."""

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
    slots: dict[str, int]  # by queue, in order of precedence: how many of its jobs could start now
    ahead: list[str]  # queues whose jobs may be claimed before there is room for them
    reserving: str | None  # the queue for whose sake no later queue gets room


def plan_claims(queues: Iterable[WorkQueue], node: NodeResources, running: Collection[Shape]) -> ClaimPlan:
    """Higher priority goes first, and then the wider job."""
    node, slots, ahead = node.copy(), {}, list[str]()
    outranked = False
    for queue in sorted(queues, key=_precedence, reverse=True):
        shape = queue.shape
        slots[queue.name] = fits = node.fits(shape) if queue.open else 0
        if not outranked and not shape.whole_nodes:
            ahead.append(queue.name)
        if taken := min(fits, queue.backlog):
            node.take(shape, taken)
        if queue.backlog > taken:
            outranked = True
            # When a job at least as wide ends, its room goes to this queue anyway, so nothing need idle for it.
            if queue.may_reserve and not taken and not any(_covers(other, shape) for other in running):
                return ClaimPlan(slots, ahead, queue.name)
    return ClaimPlan(slots, ahead, None)


def _precedence(queue: WorkQueue) -> tuple[float, ...]:
    shape = queue.shape
    return shape.priority, shape.nodes, shape.alone, shape.gpus, shape.cores, shape.memory, shape.time


def _covers(running: Shape, wanted: Shape) -> bool:
    if running.whole_nodes or wanted.whole_nodes:
        return running.whole_nodes
    return running.cores >= wanted.cores and running.memory >= wanted.memory and running.gpus >= wanted.gpus
