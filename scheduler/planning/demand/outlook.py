"""Decides how many jobs should run at once, now and as the next stages become ready."""

import functools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....config.site import Goal, Site
from ....model.shape import Shape
from ..model import Conditions
from .loads import Load, Source
from .timeline import Span, ready_together, timeline

START_SECONDS = 12.0  # A block is charged about so long before its agents work.
_TAIL = 0.25  # A core idles for about this part of a job's run time, while the last jobs on its node end.
# So many nodes are worth asking for before any job has ended, as a wrong guess then costs under a node-minute.
_FIRST_NODES = {Source.GUESSED: 4, Source.RECALLED: 1}
_MOST_PHASES = 8
_READY_SOON = 300.0


class Weights(NamedTuple):
    work: float  # This multiplies the work that a core must have to be worth getting.
    keeping: float  # This multiplies the time for which idle blocks are kept.


_WEIGHTS = {Goal.BALANCED: Weights(1, 1), Goal.FAST: Weights(0.25, 5), Goal.CHEAP: Weights(2.5, 0.25)}


class Phase(NamedTuple):
    """The jobs that should be running when a stage has become ready."""

    start: float
    ready: list[tuple[Load, int]]  # These jobs now wait on others.
    staying: set[Load]  # Jobs of these loads are ready or running now, and still will be.


@dataclass(frozen=True)
class Outlook:
    site: Site
    loads: Sequence[Load]
    conditions: Conditions

    @functools.cached_property
    def wait(self) -> float:
        """Returns how long a block usually takes from its submission to its first job."""
        return statistics.median_low(self.conditions.waits or [START_SECONDS])

    @functools.cached_property
    def keep_for(self) -> float:
        """Returns how long an idle block is worth keeping for jobs to come, which is about what a new one takes."""
        if self.is_idle_time_given:
            return self.site.idle_timeout
        return (self.wait + START_SECONDS) * _WEIGHTS[self.site.goal].keeping

    @property
    def horizon(self) -> float:
        """Returns how soon jobs that wait on others must be ready for blocks to be kept for them."""
        return max(_READY_SOON if self.is_idle_time_given else self.keep_for, self.wait)

    @property
    def is_idle_time_given(self) -> bool:
        return self.site.gives("idle_timeout") or not self.site.traits.has_queue

    @functools.cached_property
    def duration(self) -> float:
        """Returns how long all the jobs would take with as many nodes as the site allows."""
        spans = timeline(self.loads, lambda load: load.slots, lambda load: load.likely_time, lambda _: self.site)
        return max((span.end for span in spans.values()), default=0.0)

    @functools.cached_property
    def _work(self) -> tuple[float, float]:
        """Returns the node-seconds of the jobs that are ready or running, and of all jobs."""
        active = sum(load.active * load.likely_time * load.nodes for load in self.loads)
        return active, active + sum((load.waiting + load.held) * load.likely_time * load.nodes for load in self.loads)

    @property
    def work(self) -> float:
        """Returns the node-seconds of all the jobs."""
        return self._work[1]

    def min_work(self, load: Load, work: float | None = None) -> float:
        """Returns the seconds of work that make a core worth getting, for a stage of `work` node-seconds.

        One core more costs its start and its tail, and shortens the stage. At this value, it raises the charge by the
        same percentage as it lowers the time.
        """
        if self.site.gives("min_work"):
            return self.site.min_work
        active, total = self._work
        overhead, time = START_SECONDS + _TAIL * load.likely_time, self.wait + self.duration
        return math.sqrt(overhead * time * (active if work is None else work) / total) * _WEIGHTS[self.site.goal].work

    def at_once(self, load: Load, jobs: int, work: float | None = None) -> float:
        """Returns how many of these jobs should run at once."""
        if self.site.gives("min_work"):
            return jobs / max(self.site.min_work / load.run_time, 1)
        waves = self.min_work(load, work) / load.likely_time
        count = jobs / (max(round(waves), 1) if waves < 4 else waves)
        return max(count, jobs * min(_FIRST_NODES.get(load.source, 0) / self._unmeasured_nodes, 1))

    @functools.cached_property
    def _unmeasured_nodes(self) -> float:
        unmeasured = (load for load in self.loads if load.source in _FIRST_NODES)
        return sum((load.active or load.waiting) * load.nodes for load in unmeasured) or 1.0

    @functools.cached_property
    def targets(self) -> dict[Load, int]:
        """Returns how many of each load's ready and running jobs should run at once. Loads of one shape share cores."""
        sums: dict[Shape, float] = defaultdict(float)
        targets = {}
        for load in self.loads:
            before = math.ceil(sums[load.shape] - 1e-9)
            sums[load.shape] += max(self.at_once(load, load.active), 1e-6) if load.active else 0
            targets[load] = math.ceil(sums[load.shape] - 1e-9) - before
        return targets

    def later_at_once(self, load: Load) -> int:
        """Returns how many of a load's waiting jobs should run at once when they are ready."""
        jobs = ready_together(load)
        return math.ceil(self.at_once(load, jobs, jobs * load.likely_time * load.nodes) - 1e-9) if jobs else 0

    def width(self, load: Load) -> int:
        return min(max(self.targets[load], self.later_at_once(load)), load.slots)

    def likely_phases(self, within: float) -> list[Phase]:
        """Returns the phases that should begin within this time, and which blocks are therefore kept for."""
        return self._phases(self._likely, within)

    def sure_phases(self, within: float) -> list[Phase]:
        """Returns those phases that are certain enough to ask for blocks."""
        phases = self._phases(self._latest, within) if self.site.goal is not Goal.CHEAP else []
        return [
            phase._replace(
                ready=[(load, jobs) for load, jobs in phase.ready if load.stage.after and not load.has_choice]
            )
            for phase in phases
        ]

    @functools.cached_property
    def _likely(self) -> dict[Load, Span]:
        return timeline(self.loads, lambda load: load.running or self.width(load), lambda load: load.likely_time)

    @functools.cached_property
    def _latest(self) -> dict[Load, Span]:
        def seconds(load: Load) -> float:
            is_unsure = load.source is Source.GUESSED or (load.pending and not load.running)
            return math.inf if is_unsure else load.run_time

        return timeline(self.loads, lambda load: load.running or self.width(load), seconds)

    def _beyond_parents(self, load: Load) -> float:
        """Returns how many of a load's waiting jobs would not find the cores that their parents leave."""
        freed = sum(other.running * other.nodes for other in self.loads if other.stage.id in load.stage.after)
        return self.later_at_once(load) - freed / load.nodes

    def _phases(self, spans: dict[Load, Span], within: float) -> list[Phase]:
        later = {load: span for load, span in spans.items() if load.waiting and span.ready <= within}
        phases = [
            Phase(
                start,
                [
                    (load, self.later_at_once(load))
                    for load in self.loads
                    if load in later and later[load].ready <= start < later[load].end
                ],
                {load for load, span in spans.items() if span.active_until > start},
            )
            for start in sorted({span.ready for span in later.values()})[:_MOST_PHASES]
        ]
        # The jobs of a stage that has begun become ready bit by bit, as their own parents end.
        begun = [
            (load, within / span.ready)
            for load, span in spans.items()
            if load.active and load.stage.after and within < span.ready < math.inf
        ]
        if arriving := [(load, jobs) for load, part in begun if (jobs := int(self._beyond_parents(load) * part)) > 0]:
            phases.append(Phase(within, arriving, {load for load, span in spans.items() if span.active_until > within}))
        return phases
