"""Works out when each load's waiting jobs become ready, and when its last job ends. Times count from now."""

import contextlib
import graphlib
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ....config.site import Site
from .loads import Load


class Span(NamedTuple):
    ready: float  # Its waiting jobs become ready then.
    active_until: float  # The jobs that are now ready or running have ended by then.
    end: float


def timeline(
    loads: Sequence[Load],
    at_once: Callable[[Load], int],
    seconds: Callable[[Load], float],
    site_of: Callable[[Load], Site] | None = None,
) -> dict[Load, Span]:
    """`at_once` says how many of a load's jobs run at a time, and `seconds` how long each takes.

    With `site_of`, the loads of one site share its `max_nodes`.
    """
    spans: dict[Load, Span] = {}
    ends: dict[str, float] = {}
    full_until: dict[str, float] = defaultdict(float)
    for load in parents_first(loads):
        width, each = max(at_once(load), 1), seconds(load)
        end = active_until = _active_for(load, width, each)
        ready = 0.0
        if load.waiting:
            # If its parents are not among the loads, they are of its own stage or at another site.
            ready = max((ends[one] for one in load.stage.after if one in ends), default=active_until or each)
            end = max(ready + math.ceil(load.waiting / min(width, ready_together(load))) * each, end)
        if site := site_of and site_of(load):
            done = load.running * (each - _left_of_running(load, each)) if each < math.inf else 0.0
            work = (load.active + load.held + load.waiting) * each - done
            begins = max(full_until[site.name], 0.0 if load.active else ready)
            full_until[site.name] = begins + work * load.nodes / site.max_nodes
            end = max(end, full_until[site.name])
        spans[load] = Span(ready, active_until, end)
        ends[load.stage.id] = max(end, ends.get(load.stage.id, 0.0))
    return spans


def ready_together(load: Load) -> int:
    return min(load.waiting, load.stage.width or load.waiting)


def _active_for(load: Load, width: int, each: float) -> float:
    if not load.running:
        return math.ceil((load.pending + load.held) / width) * each if load.pending + load.held else 0.0
    waves = math.ceil((load.pending + load.held + load.running) / max(width, load.running))
    return _left_of_running(load, each) + ((waves - 1) * each if waves > 1 else 0.0)


def _left_of_running(load: Load, each: float) -> float:
    """Overdue jobs are not about to end, least of all while few of their stage have."""
    if load.age < each:
        return max(each - load.age, load.age / 10)
    left = load.age * max(load.running / (load.running + load.ended), 0.1)
    return min(left, max(load.shape.time - load.age, load.age / 10)) if load.shape.time else left


def parents_first(loads: Sequence[Load]) -> list[Load]:
    by_stage: dict[str, list[Load]] = defaultdict(list)
    for load in sorted(loads, key=lambda load: load.work):
        by_stage[load.stage.id].append(load)
    parents = {
        stage: [*alike[0].stage.after] if any(one.waiting for one in alike) else [] for stage, alike in by_stage.items()
    }
    if not any(parents.values()):
        return [load for alike in by_stage.values() for load in alike]
    sorter, order = graphlib.TopologicalSorter(parents), list[str]()
    with contextlib.suppress(graphlib.CycleError):  # Stages can wait for each other, although their jobs can't.
        sorter.prepare()
    while ready := sorter.get_ready():
        order += ready
        sorter.done(*ready)
    return [load for stage in dict.fromkeys([*order, *by_stage]) for load in by_stage.get(stage, ())]
