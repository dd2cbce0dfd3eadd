"""Only a block that ended unasked is called lost."""

import pytest

from pilotq.client.inspect.why.lost_blocks import _was_lost
from pilotq.ledger.store.fields import as_text
from pilotq.model.reasons import Why
from pilotq.model.records import BlockRecord
from pilotq.scheduler.planning.reasons import Planned


@pytest.mark.parametrize(
    ("reason", "is_lost"),
    [
        (Why.TEXT(text="NODE_FAIL"), True),
        (Why.AGENTS_LEFT(cause=Why.AGENTS_GONE(), words=Why.ENDED()), True),
        (Planned.NOT_NEEDED(idle=1), False),
        (Why.WORK_DONE(), False),
    ],
)
def test_which_blocks_were_lost(reason, is_lost):
    assert _was_lost(BlockRecord("b", as_text({"state": "ended", "reason": reason}))) is is_lost
