"""Shares a site's cores evenly among the batches of one priority. It does no I/O.

A work queue hands out its jobs in order. So while batches compete, each has only a few jobs in the queues, and a batch
that runs more than its share has none. Agents prefer some queues to others, and would give the cores that a batch is
owed to any spare job in a preferred queue.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...model.shape import parse_shape

_SHORT_JOB = 0.25
_SECONDS_AHEAD, _MOST_AHEAD = 0.75, 2048


class Competitor(NamedTuple):
    """The jobs that one batch has for one work queue."""

    batch: str
    queue: str
    cores: int  # One job occupies so many.
    pending: int
    slots: int  # So many such jobs fit the site when it is empty.
    free: int  # So many could start now.
    run_time: float
    stalled: bool = False  # Its queue has not moved for a while.
    blocked: bool = False  # Its queue has not moved although cores were free.
    staged: bool = False


def queue_targets(competitors: Sequence[Competitor], used: Mapping[str, int]) -> dict[tuple[str, str], int]:
    """Returns how many jobs each batch should have in each queue. `used` has each batch's busy cores."""
    # Jobs that no agent takes must not keep cores from the others.
    moving = [one for one in competitors if not one.blocked] or competitors
    wanted = Counter({one.batch: used.get(one.batch, 0) for one in competitors})
    total = wanted.total() + max(one.free * one.cores for one in moving)
    for one in moving:
        wanted[one.batch] += min(one.pending, one.slots) * one.cores
    shares = split_evenly(total, wanted, 0)
    spare = {batch: shares.get(batch, 0) - used.get(batch, 0) for batch in wanted}
    over = {batch for batch, cores in spare.items() if cores < 0}
    owed = [one for one in moving if spare[one.batch] > 0]
    is_starving = any(one.stalled for one in owed)
    last_served = min(owed, key=_precedence, default=None)
    targets = {}
    for one in competitors:
        slots = shares.get(one.batch, 0) / one.cores
        ahead = min(max(math.ceil(slots * max(_SECONDS_AHEAD / one.run_time, one.staged)), 1), _MOST_AHEAD)
        would_overtake = last_served and last_served.batch != one.batch and _precedence(one) > _precedence(last_served)
        if one.blocked and one not in moving:
            ahead = 1  # An empty queue would count as moving, and take its share back.
        # Short jobs give their cores back so soon that holding them up would only slow them.
        elif (one.batch in over or would_overtake) and (one.run_time >= _SHORT_JOB or is_starving):
            ahead = 0
        starting = min(max(math.ceil(spare[one.batch] / one.cores), 0), one.pending)
        spare[one.batch] -= starting * one.cores
        targets[one.batch, one.queue] = min(starting + ahead, one.pending)
    return targets


def _precedence(competitor: Competitor) -> tuple[Any, ...]:
    return parse_shape(competitor.queue).precedence


def split_evenly(total: int, room: Mapping[str, int], turn: int) -> dict[str, int]:
    """Splits a total into equal parts, but gives no name more than its `room`."""
    names = [name for name in room if room[name] > 0]
    names = names[turn % len(names) :] + names[: turn % len(names)] if names else []
    names.sort(key=lambda name: min(room[name], total // len(room) + 1))
    parts = {}
    for index, name in enumerate(names):
        if part := min(room[name], -(-total // (len(names) - index))):
            parts[name] = part
            total -= part
    return parts
