"""Decides when a site's batch system is asked about its blocks. Nothing here does any I/O."""

from collections import Counter
from collections.abc import Sequence

from ...config.site import Site
from ...model.records import BlockRecord
from ...model.states import WORKING, BlockState
from ...remote.errors import SiteError
from . import events
from .reconcile import Absence

_QUICKEST_POLL, _QUICKEST_LOCAL_POLL = 0.5, 0.05


class Polls:
    """Times the polls of the batch system: soon after a block changes, then less often, up to `poll_interval`."""

    def __init__(self, site: Site) -> None:
        self._interval, self._least = site.poll_interval, site.min_poll_interval
        self._quickest = _QUICKEST_POLL if site.traits.has_queue or site.ssh else _QUICKEST_LOCAL_POLL
        self._is_urgent = False
        self._polled_at = self._changed_at = 0.0
        self._just_polled = False
        self._seen: set[tuple[str, BlockState, bool]] = set()
        self._misses: Counter[str] = Counter()
        self.known: set[str] = set()  # The batch system has listed these ids, or has accepted their cancellation.
        self.error: SiteError | None = None

    def notice(self, blocks: Sequence[BlockRecord], now: float) -> None:
        seen = {(block.id, block.state, bool(block.count("agents"))) for block in blocks}
        if seen - self._seen:
            self._changed_at = now
        self._seen = seen
        if all(block.is_manual for block in blocks):
            self.error = None

    def is_due(self, blocks: Sequence[BlockRecord], now: float) -> bool:
        # The round after a listing acts on it, however short the interval is.
        just_polled, self._just_polled = self._just_polled, False
        settled = all(block.state in WORKING and block.count("agents") for block in blocks)
        pause = self._interval if settled else max(self._polled_at - self._changed_at, self._quickest)
        pause = max(0 if self._is_urgent else min(pause, self._interval), self._least)
        # The difference is negative if the clock was set back.
        return bool(blocks) and not just_polled and not 0 <= now - self._polled_at < pause

    def reset(self) -> None:
        self._is_urgent, self._just_polled = True, False

    def failed(self, error: SiteError, now: float) -> None:
        self.error, self._polled_at, self._is_urgent = error, now, False

    def succeeded(self, listed: events.Listed, now: float) -> dict[str, Absence]:
        self.error, self._polled_at, self._just_polled, self._is_urgent = None, now, True, False
        missing = [block for block in listed.blocks if block.id not in listed.statuses]
        self._misses = Counter({block.id: self._misses[block.id] + 1 for block in missing})
        self.known &= {block.lrm_id for block in missing}
        self.known |= {status.lrm_id for status in listed.statuses.values()}
        return {block.id: Absence(self._misses[block.id], block.lrm_id in self.known) for block in missing}
