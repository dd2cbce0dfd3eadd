"""Converts a pool's limits on nodes, blocks and jobs into settings."""

import math
from typing import Any

from ...config.site import Site
from ...model.text import counted
from . import values
from .pool import Pool


def map_sizes(pool: Pool, lrm: str) -> dict[str, Any]:
    cores = values.count(pool, "jobsPerNode") or 1
    granule = values.count(pool, "nodeGranularity") or 1
    per_block, slots = values.count(pool, "maxNodes"), values.count(pool, "slots")
    jobs = _throttle(pool)
    if per_block and per_block < granule:
        pool.report.note(pool.line, f"maxNodes is less than nodeGranularity, so max_block_nodes is {granule}")
        per_block = granule

    total, why = total_nodes(lrm, cores, granule, per_block, slots, jobs)
    pool.report.note(pool.line, f"max_nodes, the total over all blocks, is {total:,}: {why}")
    if lrm == "htcondor" and (granule, per_block) != (1, 1):
        pool.report.note(
            pool.line, "an HTCondor block is one node, so slots, maxNodes and nodeGranularity only set max_nodes"
        )
        granule, per_block, slots = 1, None, total
    spread = pool.take("spread")
    return {
        "cores_per_node": cores,
        "max_nodes": total,
        "max_block_nodes": per_block,
        "node_granularity": granule if granule > 1 else None,
        "max_blocks": slots and min(slots, 100_000),
        "spread": spread and float(values.number(pool, spread, 0, 1)),
        "max_jobs": jobs,
    }


def total_nodes(
    lrm: str, cores: int, granule: int, per_block: int | None, slots: int | None, jobs: int | None
) -> tuple[int, str]:
    """Returns `max_nodes` and an explanation. Coasters had no such total, so the pool's tightest limit is used."""
    bounds = []
    if slots and per_block:
        nodes = slots * (per_block - per_block % granule)
        bounds.append((nodes, f"slots ({slots:,}) times maxNodes ({per_block:,}, per block) allow {nodes:,}"))
    if jobs:
        nodes = math.ceil(jobs / (cores * granule)) * granule
        bounds.append((nodes, f"the {counted(jobs, 'job')} that jobThrottle allows fill {nodes:,}"))
    if bounds:
        return min(bounds)[0], " and ".join(why for _, why in bounds)
    nodes = max(1 if lrm == "local" else Site.max_nodes, per_block or 1, granule)
    return nodes - nodes % granule, "the pool states no total, so raise it to what you may use"


def _throttle(pool: Pool) -> int | None:
    entry = pool.take("jobThrottle")
    if entry and entry.text.lower() == "off":
        pool.leave_out(entry, "it is off")
        return None
    # The number is a Decimal, because 100 * 0.29 is less than 29 with floats.
    return int(100 * values.number(pool, entry)) + 1 if entry else None
