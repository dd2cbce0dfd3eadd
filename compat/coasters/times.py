"""Converts the lengths of a pool's blocks and jobs into settings."""

import math
from typing import Any

from ...config.site import Site
from ...model.text import format_duration
from . import values
from .pool import Pool

_FACTORS = {"low": "lowOverallocation", "high": "highOverallocation", "decay": "overallocationDecayFactor"}


def map_times(pool: Pool, lrm: str) -> dict[str, Any]:
    block_time = values.seconds(pool, "maxtime") or values.walltime(pool, "coasterWorkerMaxwalltime")
    reserve = values.seconds(pool, "reserve", least=0)
    job_time = values.walltime(pool, "maxwalltime")
    site = Site("", reserve=Site.reserve if reserve is None else reserve)
    if job_time and block_time and job_time > site.offered_time(block_time):
        pool.report.note(
            pool.line,
            f"maxwalltime is left out: a block of {format_duration(block_time)} can't hold a job of "
            f"{format_duration(job_time)}, start-up and reserve, so job_time would bar every job",
        )
        job_time = None
    elif job_time and not block_time and lrm not in ("local", "manual") and job_time > site.longest_job:
        block_time = math.ceil((job_time + site.reserve + site.startup_time(math.inf)) / 3600) * 3600
        pool.report.note(
            pool.line,
            f"maxtime is not stated, so max_block_time is {format_duration(block_time)}, which holds a maxwalltime "
            f"of {format_duration(job_time)}; check both against the queue's limit",
        )
    times = {
        "max_block_time": block_time,
        "reserve": reserve,
        "job_time": job_time,
        "idle_timeout": values.seconds(pool, "maxWorkerIdleTime", least=0),
    }
    factors = {
        ours: float(values.number(pool, entry, least=0 if ours == "decay" else 1))
        for ours, theirs in _FACTORS.items()
        if (entry := pool.take(theirs))
    }
    stated = {key: format_duration(seconds) for key, seconds in times.items() if seconds is not None}
    return stated | {"overallocation": factors}
