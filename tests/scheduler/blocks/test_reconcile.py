"""What the batch system's word on a block calls for."""

import pytest

from pilotq.config.site import Site
from pilotq.lrm.model import BlockStatus
from pilotq.model.records import BlockRecord
from pilotq.scheduler.blocks.reconcile import Absence, proves_site, reconcile
from pilotq.scheduler.planning.breaker import Breaker

SITE = Site("cluster", "slurm", poll_interval=30.0, command_timeout=60.0)


def block(state="queued", **fields):
    fields = {"state": state, "lrm_id": 7, "submitted": 0, "walltime": 600, "reason": "wanted"} | fields
    return BlockRecord("pq-1", {key: str(value) for key, value in fields.items() if value is not None})


@pytest.mark.parametrize(
    ("record", "absence", "now", "ended"),
    [
        (block(), Absence(9, was_known=False), 119, False),
        (block("running", joined=1, agents=1), Absence(9, was_known=False), 119, False),
        (block(), Absence(2, was_known=False), 121, True),
        (block(), Absence(1, was_known=True), 500, False),
        (block(), Absence(2, was_known=True), 1, True),
        (block("submitting", lrm_id=None), Absence(9, was_known=False), 179, False),
        (block("submitting", lrm_id=None), Absence(9, was_known=False), 181, True),
    ],
)
def test_a_block_that_is_not_listed_ends_only_once_it_cannot_be_late(record, absence, now, ended):
    change = reconcile(record, absence, SITE, now)
    assert (change and change.state) == ("ended" if ended else None)


@pytest.mark.parametrize(
    ("record", "word", "failed", "unexplained"),
    [
        (block(), "FAILED", True, False),
        (block(), "TIMEOUT", True, False),
        (block(), "CANCELLED", False, False),
        (block("ending"), "FAILED", False, False),
        (block("running", joined=1, agents=1, started=0), "PREEMPTED", False, False),
        (block("running", joined=1, agents=1, started=0), "TIMEOUT", False, False),
        (block("running", joined=1, agents=1, started=0), "OUT_OF_MEMORY", False, True),
    ],
)
def test_whom_a_blocks_end_counts_against(record, word, failed, unexplained):
    change = reconcile(record, BlockStatus("7", "ended", word), SITE, 100)
    assert (change.state, change.failed, change.unexplained) == ("ended", failed, unexplained)


def test_after_agents_failed_at_work_a_block_must_last_to_clear_the_site():
    working = block("running", joined=1, agents=1, started=1)
    assert proves_site(working, Breaker(1), SITE, 2)
    assert not proves_site(working, Breaker(1, agents_failed=True), SITE, 2)
    assert proves_site(working, Breaker(1, agents_failed=True), SITE, 200)


def test_a_state_that_is_not_understood_ends_nothing():
    assert reconcile(block("running", joined=1, agents=1), BlockStatus("7", "unknown", "NEW"), SITE, 1e6) is None


def test_a_block_whose_agents_never_connect_is_given_up():
    started, running = block(started=0.5), BlockStatus("7", "running")
    assert reconcile(started, running, SITE, SITE.orphan_timeout - 1).state == "queued"
    change = reconcile(started, running, SITE, SITE.orphan_timeout + 1)
    assert (change.state, change.failed) == ("ending", True)
