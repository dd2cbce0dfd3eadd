"""What the batch system's word on a block, and the block's own state, call for. Pure."""

import re
from typing import Literal, NamedTuple

from ...config.site import Site
from ...ledger.leader import Fields
from ...lrm.model import BlockStatus
from ...model.records import BlockRecord
from ...model.text import format_duration

_MISSES_TO_END = 2
# Cobalt, and sites that cache their listings, leave a new job out for a while.
_GRACE_POLLS = 4
_PROVING_POLLS = 4
_LEAVING_SECONDS = 30.0
_AWAITED_SECONDS = 300.0
_ON_PURPOSE = re.compile(r"cancel|preempt|deadline|removed", re.I)
_WALLTIME = re.compile(r"timeout|runlimit", re.I)
_AGENT_FAILED = re.compile(r"its agent (gave up|could not write)")


class Change(NamedTuple):
    kind: Literal["note", "withdraw", "ended"]
    fields: Fields
    failed: bool = False  # it counts against the site
    unexplained: bool = False  # a job on it may have been the cause


class Absence(NamedTuple):
    """Of a block from the batch system's listing."""

    polls: int  # good ones in a row
    was_known: bool  # the batch system has listed it, or taken its cancellation


def reconcile(block: BlockRecord, status: BlockStatus | Absence, site: Site, now: float) -> Change | None:
    if isinstance(status, Absence):
        return _absent(block, status, site, now)
    if status.state == "ended":
        return _ended(block, status.reason or "it ended", site, now)
    if status.state == "unknown" and site.lrm == "local" and not block.count("agents"):
        return Change("ended", {"reason": f"{status.reason}, and no agent answers from there"})
    fields: dict[str, str | float | None] = {"lrm_id": status.lrm_id}
    if block.state in ("submitting", "queued"):
        if status.state == "stuck":
            return Change("withdraw", fields | {"reason": f"the batch system holds it: {status.reason}"}, failed=True)
        fields |= {"state": "queued", "lrm_reason": status.reason or None}
        if status.state == "running":
            started = block.seconds("started") or now
            fields |= {"started": started, "lrm_reason": "it has started, and its agents have not yet connected"}
            if now - started > site.orphan_timeout:
                reason = f"no agent connected in {format_duration(site.orphan_timeout)} (orphan_timeout)"
                return Change("withdraw", {"reason": reason}, failed=True)
    changed = any(block.fields.get(key) != value for key, value in fields.items() if key != "started")
    return Change("note", fields) if changed else None


def why_it_ends(block: BlockRecord, site: Site, now: float, *, awaited: bool) -> str | None:
    """For a running block that the planner has no say in. `awaited`: some jobs wait on others."""
    if block.state not in ("running", "draining"):
        return None
    if block.state == "draining" and not block.count("busy_cores"):
        return block.fields["reason"]
    idle = now - (block.seconds("idle_since") or now)
    if "manual" in block.fields:
        patience = max(site.idle_timeout, _AWAITED_SECONDS if awaited else 0)
        return f"idle for {format_duration(idle)}" if idle > patience else None
    if block.count("joined") and not block.count("agents") and idle > site.lease:
        return block.fields.get("farewell", "its agents are gone")
    if block.count("aside") >= max(block.count("agents"), 1):
        return "all its nodes fail every job"
    return None


def proves_site(block: BlockRecord, last_failure: str, site: Site, now: float) -> bool:
    """Whether it shows that blocks work. Where agents connected and then failed, connecting is not enough."""
    lasted = now - (block.seconds("started") or now) > _PROVING_POLLS * site.poll_interval
    return block.count("agents") > 0 and (lasted or not _AGENT_FAILED.search(last_failure))


def needs_cancelling(block: BlockRecord, now: float) -> bool:
    """Agents leave by themselves, which ends their block cleanly. The batch system is asked if they don't."""
    waited = now - (block.seconds("withdrawn") or 0)
    return block.state == "ending" and (not block.count("agents") or waited > _LEAVING_SECONDS)


def _absent(block: BlockRecord, absence: Absence, site: Site, now: float) -> Change | None:
    age, grace = now - (block.seconds("submitted") or 0), _GRACE_POLLS * site.poll_interval
    if absence.polls < _MISSES_TO_END or (age <= grace and not absence.was_known):
        return None
    if block.lrm_id or block.count("joined"):
        return _ended(block, "the batch system no longer lists it", site, now)
    if age <= site.command_timeout + grace:
        return None  # a submit command that timed out may still get through
    if block.state == "ending":
        return Change("ended", {"reason": block.fields["reason"]})
    cause = block.fields.get("lrm_reason", "its submission was cut short")
    return Change("ended", {"reason": cause}, failed="lrm_reason" in block.fields)


def _ended(block: BlockRecord, word: str, site: Site, now: float) -> Change:
    if block.state == "ending":
        return Change("ended", {"reason": block.fields["reason"]})
    on_purpose = bool(_ON_PURPOSE.search(word))
    if not block.count("joined"):
        return Change("ended", {"reason": f"it ended before any agent connected ({word})"}, failed=not on_purpose)
    if not block.count("agents"):
        farewell = block.fields.get("farewell", "")
        return Change("ended", {"reason": f"{farewell} ({word})"}, failed=bool(_AGENT_FAILED.match(farewell)))
    age = now - (block.seconds("started") or now)
    overdue = _WALLTIME.search(word) or age > site.usable_time(block.seconds("walltime"))
    return Change("ended", {"reason": word}, unexplained=not (on_purpose or overdue))
