"""Decides what to do with a site's blocks. Events come in and actions go out, and nothing here does any I/O."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence

from ...config.queue_limits import LearnedLimits, QueueLimits
from ...config.site import Site
from ...lrm.limits import Limit, limit_named, never_starts, objects_to_form
from ...model.reasons import Reason, Why
from ...model.records import BlockRecord
from ...model.states import NOT_STARTED, WORKING, BlockState, RequestedState
from ...remote.errors import SiteError, SubmitRefused
from ..planning.breaker import Breaker
from ..planning.model import Allowance, NewBlock
from . import events
from .events import Action, Event, LedgerRead, Update
from .learning import Rejection, limits_shown
from .polls import Polls
from .reconcile import Change, needs_cancelling, proves_site, reconcile, why_it_ends

FAILED_LOGS_KEPT = 5
_SETTLE_SECONDS = 3.0


class BlockDecisions:
    """Turns one site's events into actions. All times are on the ledger's clock."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._polls = Polls(site)
        self._cancelled_at: dict[str, float] = {}
        self._accepted_cancels: Counter[str] = Counter()
        self._failed_logs: deque[str] = deque()
        self._proofs: set[str] = set()
        self._to_submit: deque[NewBlock] = deque()
        self._admitting_since: float | None = None
        self._has_scratch = False
        self._block_count = 0  # The batch system counts so many of the site's blocks against its limit on jobs.
        self._limits_asked_for: set[tuple[str, str]] = set()  # Each is a block, and the reason for which it waits.
        self.learned = LearnedLimits()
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
                return [*self._reconcile(event, now), *self._look_at_waits(event, now)]
            case events.ListingFailed():
                self._polls.failed(event.error, now)
            case events.Updated():
                return list(self._updated(event.update))
            case events.Cancelled():
                self._polls.known.update(event.lrm_ids)
                self._accepted_cancels.update(event.lrm_ids)
            case events.Submitted():
                self.look_again, self._block_count = True, self._block_count + 1
                return self._next_submission(now)
            case events.Refused():
                return list(self._refused(event, now))
            case events.LimitsRead():
                return list(self._limits_read(event, now))
            case events.LogRead():
                block, change = event.update.block, event.update.change
                error = f"block {block.id}: {change.fields['reason']}\n{event.tail}".strip()
                self.breaker = self.breaker.failed(now, error, self._site, agents_failed=change.agents_failed)
                is_permanent = getattr(change.fields["reason"], "code", None) is Why.NEVER_STARTS
                self.refusal = SubmitRefused(error, permanent=True) if is_permanent else None
        return []

    def _begin_round(self, read: LedgerRead, now: float) -> Iterator[Action]:
        site, blocks, closing = self._site, read.blocks, closing_reason(read)
        self.look_again, self.learned = False, read.learned
        self._block_count = sum(not block.is_manual for block in blocks)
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
            if to_submit and not read.knows_sharing:
                self.look_again = True
                yield events.AskSharing()
            # A large submission appears piece by piece, and blocks sized for its first piece would be too small.
            elif self._admitting_since is None or now - self._admitting_since > _SETTLE_SECONDS:
                self._to_submit = deque(to_submit)
                yield from self._next_submission(now)

    def _update_breaker(self, read: LedgerRead, now: float) -> None:
        proofs = {block.id for block in read.blocks if proves_site(block, read.breaker, self._site, now)}
        self.breaker = read.breaker.succeeded() if proofs - self._proofs else read.breaker
        self.refusal = self.refusal if self.breaker.is_open else None
        self._proofs = proofs | (self._proofs & {block.id for block in read.blocks})

    def _ends(self, read: LedgerRead, closing: Reason | None, now: float) -> dict[str, Reason]:
        awaited = any(group.waiting and not group.paused for group in read.snapshot.groups)
        groups = read.snapshot.groups
        paused = Why.ALL_PAUSED() if groups and all(group.paused_by_user for group in groups) else None
        return {
            block.id: why
            for block in read.blocks
            if block.state is not BlockState.ENDING
            and (
                why := closing
                or read.plan.release.get(block.id)
                or why_it_ends(block, self._site, now, awaited=awaited)
                or (None if block.is_manual or block.count("busy_cores") else paused)
            )
        }

    def _cancellations(self, blocks: Sequence[BlockRecord], now: float) -> Iterator[Action]:
        """Each qdel restarts PBS's delay before KILL, so the pause doubles with every cancellation that is accepted."""
        first_pause = max(self._site.poll_interval, 5)
        ending = [block.lrm_id for block in blocks if block.lrm_id and needs_cancelling(block, now)]
        self._accepted_cancels = Counter({lrm_id: self._accepted_cancels[lrm_id] for lrm_id in ending})
        self._cancelled_at = {
            lrm_id: at
            for lrm_id, at in self._cancelled_at.items()
            if now - at <= first_pause * 2 ** max(self._accepted_cancels[lrm_id] - 1, 0)
        }
        if due := [lrm_id for lrm_id in ending if lrm_id not in self._cancelled_at]:
            self._cancelled_at |= dict.fromkeys(due, now)
            yield events.Cancel(due)

    def _next_submission(self, now: float) -> list[Action]:
        """Submits one block at a time, so that a refusal stops the rest."""
        if self._to_submit and self.breaker.allowance(now) is not Allowance.NONE:
            return [events.Submit(self._to_submit.popleft())]
        return []

    def _refused(self, refused: events.Refused, now: float) -> Iterator[Action]:
        words, request = str(refused.error), refused.request
        limit = limit_named(words, refused=True)
        if limit is Limit.JOBS:
            # If the user's other jobs leave room for no block at all, one is tried again soon.
            seconds = None if self._block_count else 2 * self._site.poll_interval
            self._learn(QueueLimits(blocks=self._block_count), now, seconds)
        elif not request.is_plain and objects_to_form(words):
            self._learn(QueueLimits(plain=1), now)
        elif limit:
            yield events.ReadLimits(Rejection(limit, words, request.nodes, request.walltime), refused.error)
        else:
            self._count_refusal(refused.error, now)

    def _count_refusal(self, error: SiteError, now: float) -> None:
        self.breaker, self.refusal = self.breaker.failed(now, f"a block was refused: {error}", self._site), error

    def _learn(self, limits: QueueLimits, now: float, seconds: float | None = None) -> None:
        self.learned, self.look_again = self.learned.plus(limits, now, seconds), True

    def _limits_read(self, read: events.LimitsRead, now: float) -> Iterator[Action]:
        rejection, cause = read.asked.rejection, read.asked.cause
        limits = limits_shown(self.learned.at(now).applied_to(self._site), rejection, read.limits)
        if limits.known:
            self._learn(limits, now)
        if isinstance(cause, SiteError):
            if not limits.known:
                self._count_refusal(cause, now)
        elif limits.known:
            yield _withdrawal(cause, Why.OVER_LIMIT(words=rejection.words, limits=str(limits)), now, expect=NOT_STARTED)
        elif never_starts(rejection.words):
            yield _withdrawal(cause, Why.NEVER_STARTS(words=rejection.words), now, expect=NOT_STARTED, failed=True)

    def _look_at_waits(self, listed: events.Listed, now: float) -> Iterator[Action]:
        """Slurm accepts a block that is over a limit, and then keeps it waiting for ever."""
        statuses = listed.statuses
        waits = {
            block.id: (block, status.reason)
            for block in listed.blocks
            if block.state in NOT_STARTED and (status := statuses.get(block.id)) and status.state == "queued"
        }
        asked, self._limits_asked_for = self._limits_asked_for, {(name, words) for name, (_, words) in waits.items()}
        over_count = []
        for block, words in waits.values():
            limit = limit_named(words, refused=False)
            # Slurm may not look at a block until others have gone, but one block's limit holds for all.
            if (broken := self.learned.at(now).broken_by(block.nodes, block.seconds("walltime"))).known:
                why = Why.OVER_LIMIT(words=words or "like an earlier block", limits=str(broken))
                yield _withdrawal(block, why, now, expect=NOT_STARTED)
            elif limit is Limit.JOBS:
                over_count.append((block, words))
            elif block.part and objects_to_form(words):
                self._learn(plain := QueueLimits(plain=1), now)
                yield _withdrawal(block, Why.OVER_LIMIT(words=words, limits=str(plain)), now, expect=NOT_STARTED)
            elif limit and (block.id, words) not in asked:
                yield events.ReadLimits(Rejection(limit, words, block.nodes, block.seconds("walltime")), block)
            elif not limit and never_starts(words):
                yield _withdrawal(block, Why.NEVER_STARTS(words=words), now, expect=NOT_STARTED, failed=True)
        if over_count:
            running = sum(status.state == "running" for status in statuses.values())
            self._learn(limits := QueueLimits(blocks=max(running, 1)), now)
            # If the user's other jobs use up the limit, the widest block keeps its place in the queue.
            for block, words in sorted(over_count, key=lambda wait: -wait[0].nodes)[0 if running else 1 :]:
                yield _withdrawal(block, Why.OVER_LIMIT(words=words, limits=str(limits)), now, expect=NOT_STARTED)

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
        if change.failed and change.state is BlockState.ENDED and "started" not in block.fields and block.lrm_id:
            # A routing queue of PBS accepts a block that is over a limit, and then drops it without a word.
            words = str(change.fields["reason"])
            yield events.ReadLimits(Rejection(Limit.UNCLEAR, words, block.nodes, block.seconds("walltime")), block)
        if change.state is BlockState.ENDED:
            yield events.RemoveFiles(block.id, keep_log=True)
            # A site that fails for a day must not fill its folder with logs. A block that never ran has none.
            if not block.count("joined") and (change.failed or block.seconds("started")):
                self._failed_logs.append(block.id)
            if len(self._failed_logs) > FAILED_LOGS_KEPT:
                yield events.RemoveFiles(self._failed_logs.popleft(), keep_log=False)


def closing_reason(read: LedgerRead) -> Reason | None:
    """Returns why all of the site's blocks must end, or None if they may stay."""
    if read.site_removed:
        return Why.SITE_REMOVED()
    return Why.STOPPED() if read.requested is RequestedState.DOWN else None


def _withdrawal(
    block: BlockRecord,
    why: Reason,
    now: float,
    *,
    expect: tuple[BlockState, ...] = (*NOT_STARTED, *WORKING),
    if_idle: bool = False,
    failed: bool = False,
) -> Update:
    change = Change(BlockState.ENDING, {"reason": why, "withdrawn": now, "lrm_reason": None}, failed)
    return Update(block, change, expect, if_idle)


def _planned_updates(read: LedgerRead, now: float) -> Iterator[Action]:
    plan = read.plan
    for block in read.blocks:
        if why := plan.cancel.get(block.id):
            yield _withdrawal(block, why, now, expect=NOT_STARTED)
        elif why := plan.drain.get(block.id):
            yield Update(block, Change(BlockState.DRAINING, {"reason": why}), (BlockState.RUNNING,))
        elif why := plan.resume.get(block.id):
            yield Update(block, Change(BlockState.RUNNING, {"reason": why}), (BlockState.DRAINING,))
        elif agents := plan.give_back.get(block.id):
            yield events.GiveBack(block, agents)
        if (is_surplus := block.id in plan.surplus) != ("surplus_since" in block.fields):
            yield Update(block, Change(None, {"surplus_since": now if is_surplus else None}))
