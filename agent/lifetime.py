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
        return max(self.site.agent_offer(self.walltime, self.deadline - now, now - self.agent_started), 0)
