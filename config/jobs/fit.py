"""Decides which sites can run a job of a given shape."""

import math
import os
from collections.abc import Collection, Iterable

from ...model.resources import BUILT_IN, Resources
from ...model.shape import Shape
from ...model.text import format_duration
from ..site import HERE, Site

CHECKPOINT_SLICE = 600.0


_MIB = 1 << 20


def time_needed(shape: Shape, site: Site) -> float:
    """Returns the time that an agent must have left to take the job."""
    stated = shape.time or site.job_time or 0.0
    if shape.once and not stated and site.max_block_time:
        return site.longest_job / 2  # Asking for all of it would leave each block only a moment to start such jobs.
    return min(stated, CHECKPOINT_SLICE, site.longest_job) if shape.checkpoint else stated


def needs_at(shape: Shape, site: Site) -> Resources:
    """Returns the resources that the job occupies on one node. Memory counts only if the site's is known."""
    needs = shape.takes(site.node)
    return needs if site.memory_per_node else needs._replace(memory=0)


def jobs_per_node(shape: Shape, site: Site) -> int:
    """Returns how many such jobs one node of the site runs at once."""
    return needs_at(shape, site).count_in(site.node)


def misfit(shape: Shape, site: Site) -> str | None:
    """Says why the site can never run such a job, and which setting prevents it. Returns None if it can."""
    if short := needs_at(shape, site).short_in(site.node):
        setting = f"{short}_per_node is" if short in BUILT_IN else "its `resources` give a node"
        return f"it needs {shape.resources.in_words(short)}, and {setting} {site.node.as_setting(short)}"
    for name, amount in shape.pools:
        if amount > site.pools.get(name, 0):
            return f"it needs {amount} {name}, and [resources] has {site.pools.get(name, 0)}"
    if shape.nodes > 1 and site.traits.one_machine:
        return f"it needs {shape.nodes} nodes, and a local site is one machine"
    if shape.avoid and site.traits.one_machine and not site.ssh and shape.avoids(os.uname().nodename):
        return "it avoids this machine, and a local site has no other"
    if shape.nodes > site.widest_block:
        return f"it needs {shape.nodes} nodes, and max_nodes and max_block_nodes allow a block {site.widest_block}"
    if site.max_block_time and time_needed(shape, site) > site.longest_job:
        return (
            f"it needs {format_duration(time_needed(shape, site))}, and max_block_time is "
            f"{format_duration(site.max_block_time)}, which leaves a job {format_duration(site.longest_job)} "
            "after start-up and reserve"
        )
    return None


def refusals(shape: Shape, sites: Collection[Site]) -> dict[str, str | None]:
    """Maps each site that the job may use to the reason why it can't run there, or to None if it can."""
    if shape.sites:
        return {site.name: misfit(shape, site) for site in sites if site.name in shape.sites}
    own = [site for site in sites if site.name != HERE and site.project_number == shape.project]
    has_site_without_gpus = any(site.is_default and not site.gpus_per_node for site in own)

    def refusal(site: Site) -> str | None:
        if not site.is_default:
            return "`default_sites` leaves it out, so it takes only the jobs that name it in `sites`"
        if site.gpus_per_node and not shape.resources.gpus and has_site_without_gpus:
            return "its GPU nodes take only GPU jobs, unless the job names it in `sites`"
        return misfit(shape, site)

    return {site.name: refusal(site) for site in own}


def eligible(shape: Shape, sites: Collection[Site]) -> list[str]:
    """Returns the names of the sites where the job can run."""
    return [name for name, refusal in refusals(shape, sites).items() if refusal is None]


def memory_class(memory: int, limits: Iterable[int], *, coarse: bool = False) -> int:
    """Rounds memory up to one of a few standard values, but never past a limit that it was within."""
    mib = math.ceil(memory / _MIB)
    decade = 10 ** (len(str(mib)) - 1)
    rounded = (_power_of_two(mib) if coarse else min(_three_bits(mib), math.ceil(mib / decade) * decade)) * _MIB
    return min([rounded, *(limit for limit in limits if limit >= memory)])


def time_class(seconds: float, limits: Iterable[float], *, coarse: bool = False) -> float:
    """Rounds a time up to one of a few standard values, but never past a limit that it was within."""
    if coarse:
        rounded = _power_of_two(math.ceil(seconds))
    else:
        rounded = min(_three_bits(math.ceil(seconds / unit)) * unit for unit in (1, 60, 3600))
    # Limits are cut to whole milliseconds, which the ledger can store as text without changing them.
    return min([float(rounded), *(math.floor(limit * 1000) / 1000 for limit in limits if seconds <= limit < rounded)])


def _power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


def _three_bits(number: int) -> int:
    step = 1 << max(number.bit_length() - 3, 0)
    return -(-number // step) * step
