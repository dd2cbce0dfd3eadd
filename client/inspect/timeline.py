"""Corrects the scheduler's samples of the queue and the cores for a chart. It does no I/O."""

from collections.abc import Mapping, Sequence

from ...model.records import BlockRecord
from .site_status import in_use

Sample = tuple[float, Mapping[str, float]]


def within_capacity(samples: Sequence[Sample], blocks: Sequence[BlockRecord]) -> list[Sample]:
    """Returns the samples with no more busy cores than there were, and with every busy core among the `cores`."""
    changes = []
    for block in blocks:
        if (started := block.seconds("started")) is not None:
            cores = block.held("cores")
            changes += [(started, cores), (block.seconds("ended") or float("inf"), -cores)]
    changes.sort(reverse=True)
    held, corrected = 0, list[Sample]()
    for at, sample in samples:
        while changes and changes[-1][0] <= at:
            held += changes.pop()[1]
        busy, total = in_use(sample.get("busy_cores", 0), sample.get("cores", 0), held)
        corrected.append((at, {**sample, "busy_cores": busy, "cores": total}))
    return corrected
