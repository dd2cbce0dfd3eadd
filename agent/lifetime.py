"""Works out how much time a block has left for jobs. Times are on the monotonic clock."""

import math
from dataclasses import dataclass

from ..config.site import Site


@dataclass(frozen=True)
class Lifetime:
    site: Site
    block_started: float
    walltime: float | None
    agent_started: float

    @property
    def deadline(self) -> float:
        """Returns the time at which jobs are stopped."""
        return self.block_started + self.site.usable_time(self.walltime)

    @property
    def end(self) -> float:
        return self.block_started + (self.walltime or math.inf)

    @property
    def fresh_offer(self) -> float:
        return self.site.offered_time(self.walltime)

    def left(self, now: float) -> float:
        """A new agent offers what the planner counted on, or a slow set-up would bar the job that it came for."""
        is_new = self.walltime and now - self.agent_started < min(self.site.startup_time(self.walltime) + 1, 10)
        return max(self.deadline - now, self.fresh_offer if is_new else 0)
