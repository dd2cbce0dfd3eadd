"""Decides what to do about one block, from its record and from what the batch system says of it."""

from typing import NamedTuple

from ...config.site import Site
from ...ledger.store.fields import Fields
from ...lrm.advice import ended_at_walltime, ended_on_purpose
from ...lrm.model import BlockStatus
from ...model.reasons import Reason, Why
from ...model.records import BlockRecord
from ...model.states import NOT_STARTED, WORKING, BlockState
from ..planning.breaker import Breaker

_MISSES_TO_END = 2
# Cobalt, and sites that cache their listings, leave a new job out for a while.
_GRACE_POLLS = 4
_PROVING_POLLS = 4
_LEAVING_SECONDS = 30.0
_AWAITED_SECONDS = 300.0
_AGENT_FAILURES = (Why.AGENT_GAVE_UP, Why.LOG_UNWRITABLE)


class Change(NamedTuple):
    state: BlockState | None  # None leaves the state as it is.
    fields: Fields
    failed: bool = False  # It counts as a failure in the site's circuit breaker.
    agents_failed: bool = False  # The block started, but its agents failed later.
    unexplained: bool = False  # Nothing explains its end, so a job on it may have been the cause.


class Absence(NamedTuple):
    """A block is missing from the batch system's listing."""

    polls: int  # It was missing from this many successful listings in a row.
    was_known: bool  # The batch system has listed it before, or has accepted its cancellation.


def reconcile(block: BlockRecord, status: BlockStatus | Absence, site: Site, now: float) -> Change | None:
    if isinstance(status, Absence):
        return _absent(block, status, site, now)
    if status.state == "ended":
        return _ended(block, status.reason, site, now)
    if status.state == "unknown" and site.traits.one_machine and not block.count("agents"):
        return _end(Why.NO_ANSWER(words=status.reason))
    if block.state not in NOT_STARTED:
        return Change(None, {"lrm_id": status.lrm_id}) if block.lrm_id != status.lrm_id else None
    if status.state == "stuck":
        return Change(BlockState.ENDING, {"lrm_id": status.lrm_id, "reason": Why.HELD(words=status.reason)}, True)
    waits = Why.TEXT(text=status.reason) if status.reason else None
    started = block.seconds("started")
    if status.state == "running":
        waits, started = Why.CONNECTING(), started or now
        if now - started > site.orphan_timeout:
            return Change(BlockState.ENDING, {"reason": Why.NO_AGENT_IN_TIME(waited=site.orphan_timeout)}, True)
    if (block.state, block.lrm_id, str(block.lrm_reason)) == (BlockState.QUEUED, status.lrm_id, str(waits)):
        return None
    return Change(BlockState.QUEUED, {"lrm_id": status.lrm_id, "lrm_reason": waits, "started": started})


def why_it_ends(block: BlockRecord, site: Site, now: float, *, awaited: bool) -> Reason | None:
    """Returns a reason to end a running block that does not come from the planner, or None.

    `awaited` says that some jobs wait for others, and may need the block later.
    """
    if block.state not in WORKING:
        return None
    if block.state is BlockState.DRAINING and not block.count("busy_cores"):
        return block.reason
    idle = now - (block.seconds("idle_since") or now)
    if block.is_manual:
        return Why.IDLE(idle=idle) if idle > max(site.idle_timeout, _AWAITED_SECONDS if awaited else 0) else None
    if block.count("joined") and not block.count("agents") and idle > site.lease:
        return block.last_agent_left or Why.AGENTS_GONE()
    if block.count("aside") >= max(block.count("agents"), 1):
        return Why.ALL_NODES_ASIDE()
    return None


def proves_site(block: BlockRecord, breaker: Breaker, site: Site, now: float) -> bool:
    """Says whether this block shows that the site works. After agents have failed, it must also last a while."""
    lasted = now - (block.seconds("started") or now) > _PROVING_POLLS * site.poll_interval
    return block.count("agents") > 0 and (lasted or not breaker.agents_failed)


def needs_cancelling(block: BlockRecord, now: float) -> bool:
    """Says whether to cancel an ending block in the batch system. Its agents first get time to leave cleanly."""
    waited = now - (block.seconds("withdrawn") or 0)
    return block.state is BlockState.ENDING and (not block.count("agents") or waited > _LEAVING_SECONDS)


def _end(reason: Reason | None, **consequences: bool) -> Change:
    return Change(BlockState.ENDED, {"reason": reason}, **consequences)


def _absent(block: BlockRecord, absence: Absence, site: Site, now: float) -> Change | None:
    age, grace = now - (block.seconds("submitted") or 0), _GRACE_POLLS * site.poll_interval
    if absence.polls < _MISSES_TO_END or (age <= grace and not absence.was_known):
        return None
    if block.lrm_id or block.count("joined"):
        return _ended(block, None, site, now)
    if age <= site.command_timeout + grace:
        return None  # A submit command that timed out may still get through.
    if block.state is BlockState.ENDING:
        return _end(block.reason)
    return _end(block.lrm_reason or Why.SUBMISSION_CUT_SHORT(), failed=bool(block.lrm_reason))


def _ended(block: BlockRecord, words: str | None, site: Site, now: float) -> Change:
    """Ends a block's record. `words` is the batch system's message, or None if it no longer lists the block."""
    if block.state is BlockState.ENDING:
        return _end(block.reason)
    said = Why.UNLISTED() if words is None else Why.TEXT(text=words) if words else Why.ENDED()
    on_purpose = ended_on_purpose(words or "")
    if not block.count("joined"):
        return _end(Why.NO_AGENT(words=said), failed=not on_purpose)
    if not block.count("agents"):
        cause = block.last_agent_left or Why.AGENTS_GONE()
        failed = cause.code in _AGENT_FAILURES
        return _end(Why.AGENTS_LEFT(cause=cause, words=said), failed=failed, agents_failed=failed)
    age = now - (block.seconds("started") or now)
    overdue = ended_at_walltime(words or "") or age > site.usable_time(block.seconds("walltime"))
    return _end(said, unexplained=not (on_purpose or overdue))
