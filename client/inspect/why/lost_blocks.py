"""Tells of the blocks that a batch system has ended under running agents, in its own words."""

import json

from ....model.reasons import Why
from ....model.records import BatchRecord, BlockRecord, JobRecord
from ....model.states import BlockState
from ...session import Session

_READ, _SHOWN = 200, 3
_UNASKED = (Why.AGENT_SIGNALLED, Why.DAEMON_ENDED, Why.AGENTS_GONE, Why.TEXT, Why.UNLISTED)


def lost_blocks(session: Session, target: BatchRecord | JobRecord) -> list[str]:
    """An agent hands its jobs back before the batch system says why, so their own reasons name only the signal."""
    if not int(target.fields.get("requeues", 0)):
        return []
    since = (session.batch(target.batch) if isinstance(target, JobRecord) else target).number("created")
    recent = (block for block in session.reader.blocks(_READ) if (block.seconds("ended") or 0) > since)
    lost = list(filter(_was_lost, recent))
    return [f"the block {block.id} was lost: {block.reason}" for block in lost[-_SHOWN:]]


def _was_lost(block: BlockRecord) -> bool:
    # A reason of the planner's own is read as plain text, as the batch system's words are.
    if json.loads(block.fields.get("reason_code", "{}")).get("code") not in Why.__members__:
        return False
    reason = block.reason
    if reason and reason.code is Why.AGENTS_LEFT:
        reason = reason.fields["cause"]
    return block.state is BlockState.ENDED and reason is not None and reason.code in _UNASKED
