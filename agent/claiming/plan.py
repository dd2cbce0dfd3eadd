"""Which lanes an agent takes jobs from, and how many. Pure."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from ...model.shape import Shape
from .node_resources import Room


class Lane(NamedTuple):
    name: str
    shape: Shape
    backlog: int
    may_hold: bool = True
    open: bool = True


class Appetite(NamedTuple):
    room_for: dict[str, int]  # by lane, in order of precedence: how many of its jobs could start now
    ahead: list[str]  # lanes whose jobs may be claimed before there is room for them
    holding: str | None  # the lane for whose sake no later lane gets room


def appetite(lanes: Iterable[Lane], room: Room, running: Collection[Shape]) -> Appetite:
    """Higher priority goes first, and then the wider job."""
    room, room_for, ahead = room.copy(), {}, list[str]()
    outranked = False
    for lane in sorted(lanes, key=_precedence, reverse=True):
        shape = lane.shape
        room_for[lane.name] = fits = room.fits(shape) if lane.open else 0
        if not outranked and not shape.whole_nodes:
            ahead.append(lane.name)
        if taken := min(fits, lane.backlog):
            room.take(shape, taken)
        if lane.backlog > taken:
            outranked = True
            # When a job at least as wide ends, its room goes to this lane anyway, so nothing need idle for it.
            if lane.may_hold and not taken and not any(_covers(other, shape) for other in running):
                return Appetite(room_for, ahead, lane.name)
    return Appetite(room_for, ahead, None)


def _precedence(lane: Lane) -> tuple[float, ...]:
    shape = lane.shape
    return shape.priority, shape.nodes, shape.alone, shape.gpus, shape.cores, shape.memory, shape.time


def _covers(running: Shape, wanted: Shape) -> bool:
    if running.whole_nodes or wanted.whole_nodes:
        return running.whole_nodes
    return running.cores >= wanted.cores and running.memory >= wanted.memory and running.gpus >= wanted.gpus
