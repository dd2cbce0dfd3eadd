"""Works out a queue's limits from a block that it refused, or that it will never start. Nothing here does any I/O."""

from typing import NamedTuple

from ...config.queue_limits import QueueLimits
from ...config.site import Site
from ...lrm.limits import Limit


class Rejection(NamedTuple):
    """A batch system has named a limit, in `words`, for a block of this size."""

    limit: Limit
    words: str
    nodes: int
    walltime: float | None


def limits_shown(site: Site, rejection: Rejection, stated: QueueLimits) -> QueueLimits:
    """Returns limits that would have ruled the block out, or none if no other block would do better.

    The limits that the batch system states come first. Where it states none, the block's length or width is halved.
    """
    nodes, walltime = rejection.nodes, rejection.walltime
    if stated.broken_by(nodes, walltime).known:
        limits = stated._replace(blocks=None)
    elif rejection.limit is Limit.LENGTH and walltime and walltime / 2 >= max(site.min_block_time, 60):
        limits = QueueLimits(longest=int(walltime / 2))
    elif rejection.limit is Limit.WIDTH and nodes > site.node_granularity:
        limits = QueueLimits(widest=max(nodes // 2, site.node_granularity))
    else:
        return QueueLimits()
    limited = limits.applied_to(site)
    extremes = [(limited.widest_block, limited.max_block_time), (limited.node_granularity, limited.min_block_time or 1)]
    is_possible = limited.min_block_time <= (limited.max_block_time or limited.min_block_time)
    return limits if is_possible and not any(limits.broken_by(*block).known for block in extremes) else QueueLimits()
