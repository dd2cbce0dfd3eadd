"""Shares a site's slots evenly among the batches that wait for them in one work queue. It does no I/O.

A work queue hands out its jobs in order. So while batches compete, each has only a few jobs in it, and a batch that
runs more than its share has none.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

_SHORT_JOB = 0.25
_SECONDS_AHEAD, _MOST_AHEAD = 0.75, 2048


class Competitor(NamedTuple):
    running: int
    pending: int
    run_time: float


def queue_targets(batches: Mapping[str, Competitor], free: int) -> dict[str, int]:
    """Returns how many jobs each batch should have in the queue. `free` counts the empty slots."""
    slots = free + sum(batch.running for batch in batches.values())
    shares = split_evenly(slots, {name: batch.running + batch.pending for name, batch in batches.items()}, 0)
    targets = {}
    for name, (running, pending, run_time) in batches.items():
        share = shares.get(name, 0)
        # Short jobs give a slot back so soon that holding them up would only slow them.
        is_over = running > share and run_time >= _SHORT_JOB
        ahead = 0 if is_over else min(max(math.ceil(share * _SECONDS_AHEAD / run_time), 1), _MOST_AHEAD)
        targets[name] = min(max(share - running, 0) + ahead, pending)
    return targets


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
