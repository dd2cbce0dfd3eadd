"""A circuit breaker, which stops submissions to a site whose blocks fail, and probes it until it works again."""

from dataclasses import dataclass, replace

from ...config.site import Site
from .model import Allowance

# The pauses are in poll intervals, which gives 1, 2, 4, 8, 16, 32 and 50 minutes by default. The first is longer
# than a poll, so blocks that were submitted together count as one failure even if successive polls find them dead.
_PAUSES = (2, 4, 8, 16, 32, 64, 100)


@dataclass(frozen=True)
class Breaker:
    failures: int = 0  # This counts the rounds of submissions that failed in a row.
    retry_at: float = 0.0
    error: str = ""
    agents_failed: bool = False  # The last block started, but its agents failed later.

    @property
    def is_open(self) -> bool:
        """Says whether the site counts as broken, which it does from a failure until a block has started."""
        return self.failures > 0

    def failed(self, now: float, error: str, site: Site, *, agents_failed: bool = False) -> "Breaker":
        if self.allowance(now) == Allowance.NONE:
            # Nothing is submitted during a pause, so this block belongs to the round that caused the pause.
            return replace(self, error=error or self.error, agents_failed=agents_failed)
        pause = _PAUSES[min(self.failures, len(_PAUSES) - 1)] * site.poll_interval
        return Breaker(self.failures + 1, now + pause, error, agents_failed)

    def succeeded(self) -> "Breaker":
        return Breaker()

    def allowance(self, now: float) -> Allowance:
        if not self.is_open:
            return Allowance.ALL
        return Allowance.NONE if now < self.retry_at else Allowance.PROBE
