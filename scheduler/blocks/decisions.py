"""Decides what to do with a site's blocks. Events come in and actions go out, and nothing here does any I/O."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence

from ...config.site import Site
from ...model.reasons import Reason, Why
from ...model.records import BlockRecord
from ...model.states import NOT_STARTED, WORKING, BlockState, RequestedState
from ...remote.errors import SiteError
from ..planning.breaker import Breaker
from ..planning.model import Allowance, NewBlock
from . import events
from .events import Action, Event, LedgerRead, Update
from .reconcile import Absence, Change, needs_cancelling, proves_site, reconcile, why_it_ends

FAILED_LOGS_KEPT = 5
_SETTLE_SECONDS = 3.0
_QUICKEST_POLL = 0.5


class BlockDecisions:
    """Turns one site's events into actions. All times are on the ledger's clock."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._polls = _Polls(site)
        self._cancelled_at: dict[str, float] = {}
        self._failed_logs: deque[str] = deque()
        self._proofs: set[str] = set()
        self._to_submit: deque[NewBlock] = deque()
        self._admitting_since: float | None = None
        self._has_scratch = False
        self.breaker = Breaker()
        self.refusal: SiteError | None = None  # This is set if the breaker's last failure was a refused submission.
        self.look_again = False  # The ledger has changed, so the next round should follow at once.

    @property
    def listing_error(self) -> SiteError | None:
        return self._polls.error

    def poll_now(self) -> None:
        """Makes the next round poll at once, because the user wants a failing site tried again."""
        self._polls.reset()

    def handle(self, event: Event, now: float) -> list[Action]:
        match event:
            case LedgerRead():
                return list(self._begin_round(event, now))
            case events.Listed():
                self.look_again = True
                return list(self._reconcile(event, now))
            case events.ListingFailed():
                self._polls.failed(event.error, now)
            case events.Updated():
                return list(self._updated(event.update))
            case events.Cancelled():
                self._polls.known.update(event.lrm_ids)
            case events.Submitted():
                self.look_again = True
                return self._next_submission(now)
            case events.Refused():
                self.breaker = self.breaker.failed(now, f"a block was refused: {event.error}", self._site)
                self.refusal = event.error
            case events.LogRead():
                block, change = event.update.block, event.update.change
                error = f"block {block.id}: {change.fields['reason']}\n{event.tail}".strip()
                self.breaker = self.breaker.failed(now, error, self._site, agents_failed=change.agents_failed)
                self.refusal = None
        return []

    def _begin_round(self, read: LedgerRead, now: float) -> Iterator[Action]:
        site, blocks, closing = self._site, read.blocks, closing_reason(read)
        self.look_again = False
        self._update_breaker(read, now)
        self._polls.notice(blocks, now)
        self._admitting_since = (self._admitting_since or now) if read.snapshot.deferred_steps else None
        ends = self._ends(read, closing, now)
        # Agents learn of these ends from the ledger, so idle nodes are freed even if the batch system is down.
        early = [
            block for block in blocks if block.id in ends and (closing or block.count("agents") or block.is_manual)
        ]
        yield from (_withdrawal(block, ends.pop(block.id), now, if_idle=not closing) for block in early)

        is_staging = any(group.shape.staged for group in read.snapshot.groups)
        to_submit = [] if closing else read.plan.submit
        expects_agents = not site.traits.submits_blocks and (site.ssh or site.address)
        if not (blocks or to_submit or expects_agents):
            yield events.CloseAccess(remove_scratch=self._has_scratch and not is_staging)
            self._has_scratch &= is_staging
            return
        self._has_scratch |= is_staging
        if not closing:
            yield events.OpenAccess(first_block=bool(to_submit and not blocks))

        submitted = [block for block in blocks if not block.is_manual]
        if self._polls.is_due(submitted, now):
            yield events.Poll(submitted)
        elif not self._polls.error:
            yield from self._cancellations(submitted, now)
            yield from (_withdrawal(block, ends[block.id], now, if_idle=True) for block in blocks if block.id in ends)
            yield from () if closing else _planned_updates(read, now)
            # A large submission appears piece by piece, and blocks sized for its first piece would be too small.
            if self._admitting_since is None or now - self._admitting_since > _SETTLE_SECONDS:
                self._to_submit = deque(to_submit)
                yield from self._next_submission(now)

    def _update_breaker(self, read: LedgerRead, now: float) -> None:
        proofs = {block.id for block in read.blocks if proves_site(block, read.breaker, self._site, now)}
        self.breaker = read.breaker.succeeded() if proofs - self._proofs else read.breaker
        self.refusal = self.refusal if self.breaker.is_open else None
        self._proofs = proofs | (self._proofs & {block.id for block in read.blocks})

    def _ends(self, read: LedgerRead, closing: Reason | None, now: float) -> dict[str, Reason]:
        awaited = any(group.waiting and not group.paused for group in read.snapshot.groups)
        return {
            block.id: why
            for block in read.blocks
            if block.state is not BlockState.ENDING
            and (
                why := closing
                or read.plan.release.get(block.id)
                or why_it_ends(block, self._site, now, awaited=awaited)
            )
        }

    def _cancellations(self, blocks: Sequence[BlockRecord], now: float) -> Iterator[Action]:
        again = max(self._site.poll_interval, 5)
        ending = [block.lrm_id for block in blocks if block.lrm_id and needs_cancelling(block, now)]
        self._cancelled_at = {lrm_id: at for lrm_id, at in self._cancelled_at.items() if now - at <= again}
        if due := [lrm_id for lrm_id in ending if lrm_id not in self._cancelled_at]:
            self._cancelled_at |= dict.fromkeys(due, now)
            yield events.Cancel(due)

    def _next_submission(self, now: float) -> list[Action]:
        """Submits one block at a time, so that a refusal stops the rest."""
        if self._to_submit and self.breaker.allowance(now) is not Allowance.NONE:
            return [events.Submit(self._to_submit.popleft())]
        return []

    def _reconcile(self, listed: events.Listed, now: float) -> Iterator[Action]:
        absences = self._polls.succeeded(listed, now)
        for block in listed.blocks:
            if change := reconcile(block, listed.statuses.get(block.id) or absences[block.id], self._site, now):
                if change.state in (BlockState.ENDING, BlockState.ENDED):
                    change = change._replace(fields={**change.fields, "withdrawn": now, "lrm_reason": None})
                yield Update(block, change, (block.state,))

    def _updated(self, update: Update) -> Iterator[Action]:
        block, change = update.block, update.change
        self.look_again |= change.state is not None
        if change.failed:
            yield events.ReadLog(update)
        if change.state is BlockState.ENDED:
            yield events.RemoveFiles(block.id, keep_log=True)
            # A site that fails for a day must not fill its folder with logs. A block that never ran has none.
            if not block.count("joined") and (change.failed or block.seconds("started")):
                self._failed_logs.append(block.id)
            if len(self._failed_logs) > FAILED_LOGS_KEPT:
                yield events.RemoveFiles(self._failed_logs.popleft(), keep_log=False)


class _Polls:
    """Times the polls of the batch system: soon after a block changes, then less often, up to `poll_interval`."""

    def __init__(self, site: Site) -> None:
        self._interval = site.poll_interval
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
        pause = self._interval if settled else max(self._polled_at - self._changed_at, _QUICKEST_POLL)
        # The difference is negative if the clock was set back.
        return bool(blocks) and not just_polled and not 0 <= now - self._polled_at < min(pause, self._interval)

    def reset(self) -> None:
        self._polled_at, self._just_polled = 0.0, False

    def failed(self, error: SiteError, now: float) -> None:
        self.error, self._polled_at = error, now

    def succeeded(self, listed: events.Listed, now: float) -> dict[str, Absence]:
        self.error, self._polled_at, self._just_polled = None, now, True
        missing = [block for block in listed.blocks if block.id not in listed.statuses]
        self._misses = Counter({block.id: self._misses[block.id] + 1 for block in missing})
        self.known &= {block.lrm_id for block in missing}
        self.known |= {status.lrm_id for status in listed.statuses.values()}
        return {block.id: Absence(self._misses[block.id], block.lrm_id in self.known) for block in missing}


def closing_reason(read: LedgerRead) -> Reason | None:
    """Returns why all of the site's blocks must end, or None if they may stay."""
    if read.site_removed:
        return Why.SITE_REMOVED()
    return Why.STOPPED() if read.requested is RequestedState.DOWN else None


def _withdrawal(block: BlockRecord, why: Reason, now: float, *, if_idle: bool = False) -> Update:
    change = Change(BlockState.ENDING, {"reason": why, "withdrawn": now, "lrm_reason": None})
    return Update(block, change, (*NOT_STARTED, *WORKING), if_idle)


def _planned_updates(read: LedgerRead, now: float) -> Iterator[Update]:
    plan = read.plan
    for block in read.blocks:
        if why := plan.cancel.get(block.id):
            yield Update(block, _withdrawal(block, why, now).change, NOT_STARTED)
        elif why := plan.drain.get(block.id):
            yield Update(block, Change(BlockState.DRAINING, {"reason": why}), (BlockState.RUNNING,))
        elif why := plan.resume.get(block.id):
            yield Update(block, Change(BlockState.RUNNING, {"reason": why}), (BlockState.DRAINING,))
        if (is_surplus := block.id in plan.surplus) != ("surplus_since" in block.fields):
            yield Update(block, Change(None, {"surplus_since": now if is_surplus else None}))
