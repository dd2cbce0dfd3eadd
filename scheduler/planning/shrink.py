"""Decides which blocks are not needed, and when to end them."""

import math
from collections.abc import Sequence

from ...config.site import Site
from ...model.reasons import Reason
from .demand.loads import GUESSED_RUN_TIME, Load
from .demand.needs import READY_SOON, Need
from .reasons import Planned
from .supply import Supply


def patience(site: Site) -> float:
    """Returns how long a queued or busy block must be surplus before it is ended, which is 15 s by default."""
    return site.idle_timeout / 8


def ready_soon(loads: Sequence[Load]) -> bool:
    """Says whether jobs that wait on others should be ready within 5 minutes, judging by the jobs ahead of them."""
    if not any(load.waiting for load in loads):
        return False
    # If no job is ahead of them here, their parents run at another site, so their own run time is the best guess.
    ahead = [load for load in loads if load.running] or [load for load in loads if load.pending] or loads
    return min((load.run_time for load in ahead), default=GUESSED_RUN_TIME) <= READY_SOON


def surplus(needs: Sequence[Need], supplies: Sequence[Supply]) -> set[str]:
    """Returns the blocks that can go without leaving any need less met. A queued one never displaces a running one."""
    started = sorted((supply for supply in supplies if supply.started), key=_running_order)
    queued = sorted((s for s in supplies if not s.started), key=lambda s: (-s.nodes, -s.block.submitted, s.block.id))
    spare = [-need.missing(started) for need in needs]
    found = _shed(needs, spare, started)
    spare = [places + sum(map(need.met_by, queued)) for need, places in zip(needs, spare, strict=True)]
    return found | _shed(needs, spare, queued)


def _running_order(supply: Supply) -> tuple[float, bool, float, int, str]:
    # Blocks that are already surplus come first, or a few jobs moving between blocks would restart every timer.
    since = math.inf if supply.block.surplus_since is None else supply.block.surplus_since
    return since, not supply.idle, supply.block.busy_cores / max(supply.nodes, 1), -supply.nodes, supply.block.id


def _shed(needs: Sequence[Need], spare: list[int], candidates: Sequence[Supply]) -> set[str]:
    shed = set()
    for supply in candidates:
        if all(need.met_by(supply) <= max(places, 0) for need, places in zip(needs, spare, strict=True)):
            spare[:] = [places - need.met_by(supply) for need, places in zip(needs, spare, strict=True)]
            shed.add(supply.block.id)
    return shed


def surplus_for(supply: Supply, now: float) -> float:
    return 0.0 if supply.block.surplus_since is None else now - supply.block.surplus_since


def why_surplus_goes(site: Site, supply: Supply, loads: Sequence[Load], now: float) -> Reason | None:
    """Returns why a surplus block that is queued or busy should end now, or None if it stays."""
    if not loads and not supply.started:
        return Planned.NO_JOB_LEFT()
    if supply.started and site.traits.one_machine:
        return None  # A local block costs nothing, and is needed again when more jobs come.
    waited = surplus_for(supply, now)
    if waited < patience(site):
        return None
    return Planned.SURPLUS(seconds=waited)


def why_idle_goes(
    site: Site, supply: Supply, loads: Sequence[Load], now: float, *, is_surplus: bool, awaited: bool
) -> Reason | None:
    """Returns why an idle block should end now, or None if it stays."""
    idle = now - (supply.block.idle_since or 0.0)
    if idle < site.idle_timeout:
        return None
    throttled = sum(load.running for load in loads) >= (site.max_jobs or math.inf)
    if any(load.pending and supply.fits(load) for load in loads) and not (throttled and is_surplus):
        return None
    # It is kept for waiting jobs only for READY_SOON seconds. After that, the forecast was wrong.
    if awaited and not is_surplus and idle < READY_SOON:
        return None
    return Planned.IDLE_TIMEOUT(idle=idle, timeout=site.idle_timeout)
