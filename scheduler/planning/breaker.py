"""Stop feeding blocks to a site where they fail to start, and find out by probing when it works again."""

from dataclasses import dataclass, replace

from ...config.site import Site
from .model import Allowance

# In poll intervals: 1, 2, 4, 8, 16, 32 and then 50 minutes at the default. The first pause outlasts a poll, so
# blocks of one round that are found dead on successive polls still count as one step.
_PAUSES = (2, 4, 8, 16, 32, 64, 100)


@dataclass(frozen=True)
class Breaker:
    failures: int = 0  # rounds in a row
    retry_at: float = 0.0
    error: str = ""
    agents_failed: bool = False  # The last block did start, and its agents failed at work.

    @property
    def is_open(self) -> bool:
        """Whether the site counts as broken: from a failure until a block has started."""
        return self.failures > 0

    def failed(self, now: float, error: str, site: Site, *, agents_failed: bool = False) -> "Breaker":
        if self.allowance(now) == Allowance.NONE:
            # Nothing is submitted during a pause, so this block belongs to the round that began it.
            return replace(self, error=error or self.error, agents_failed=agents_failed)
        pause = _PAUSES[min(self.failures, len(_PAUSES) - 1)] * site.poll_interval
        return Breaker(self.failures + 1, now + pause, error, agents_failed)

    def succeeded(self) -> "Breaker":
        return Breaker()

    def allowance(self, now: float) -> Allowance:
        if not self.is_open:
            return Allowance.ALL
        return Allowance.NONE if now < self.retry_at else Allowance.PROBE
