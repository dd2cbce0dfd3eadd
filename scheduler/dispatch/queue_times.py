"""Works out how much time agents must have left to take pending jobs. It does no I/O."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from ...config.jobs.fit import time_needed
from ...config.jobs.safe_time import Turn, kept_back, safe_time, time_to_start
from ...config.site import Site
from ...model.records import Group, Snapshot
from ..planning.demand.limits import by_stage


def without_kept_back(snapshot: Snapshot) -> Snapshot:
    """Returns the snapshot without the ready jobs that should not join their work queue yet."""
    pending = [group for group in snapshot.groups if group.pending]
    has_limits = any(capacity.longest_time for capacity in snapshot.sites.values())
    if not (has_limits and any(group.height for group in pending)):
        return snapshot
    turns = {(group.batch, group.key): _turn(group) for group in pending}
    kept = kept_back(turns.values())
    groups = [replace(one, ready=0) if turns.get((one.batch, one.key)) in kept else one for one in snapshot.groups]
    return replace(snapshot, groups=groups)


def _turn(group: Group) -> Turn:
    times = (safe_time(group.shape.time, part.runs) for part in by_stage([group]) if part.pending)
    return Turn(group.batch, group.shape, group.height, max(times, default=0.0))


def times_by_shape(
    sites: Mapping[str, Site], snapshot: Snapshot, eligible: Mapping[str, list[str]]
) -> dict[str, dict[str, float]]:
    """Returns the time for each site and shape, at the sites whose blocks pilotq gives a length."""
    times: dict[str, dict[str, float]] = defaultdict(dict)
    pending = by_stage(group for group in snapshot.groups if group.pending and not group.paused)
    for group in pending:
        for name in eligible[group.shape_key] if group.pending else ():
            if longest := snapshot.sites[name].longest_time:
                seconds = time_to_start(group.shape, group.runs, sites[name], longest)
                exact = min(time_needed(group.shape, sites[name]), seconds)
                times[name][group.shape_key] = max(times[name].get(group.shape_key, 0.0), exact, _steady(seconds))
    return times


def _steady(seconds: float) -> float:
    """Rounds down by at most a second or a hundredth, so that the ledger need not hear of every run that ends."""
    step = 1 << max(int(seconds).bit_length() - 8, 0)
    return float(seconds // step * step)
