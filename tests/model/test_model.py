"""Resources, shapes, reasons and the tables of transitions."""

import json
import random

import pytest

from pilotq.ledger.store.fields import as_text
from pilotq.model.reasons import Why
from pilotq.model.records import JobRecord, stored_reason
from pilotq.model.resources import Resources
from pilotq.model.shape import Shape, parse_shape
from pilotq.model.transitions import BLOCK_TRANSITIONS, JOB_TRANSITIONS
from pilotq.scheduler.planning.reasons import Planned
from support.basics import ROOT


@pytest.mark.parametrize("seed", range(20))
def test_as_many_fit_as_are_counted_and_no_more(seed):
    rng = random.Random(seed)
    needs, node = (Resources(rng.randint(1, most), rng.randrange(most), rng.randrange(3)) for most in (5, 50))
    count = needs.count_in(node)
    assert needs.times(count).fits_in(node) and needs.times(count).short_in(node) is None
    assert not needs.times(count + 1).fits_in(node) and needs.times(count + 1).short_in(node)
    assert node.minus(needs).plus(needs) == node


def test_a_shape_is_stored_as_the_first_release_stored_it():
    text = "cores=4 memory=1073741824 gpus=1 nodes=2 time=1.5 priority=-1 sites=a,b checkpoint=1 staged=1 alone=1"
    assert str(parse_shape(text)) == text
    assert str(Shape()) == "cores=1"


def test_a_job_on_whole_nodes_takes_all_their_cores():
    node = Resources(8, 100, 2)
    assert Shape.of(cores=2, memory=5).takes(node) == Resources(2, 5, 0)
    assert Shape.of(nodes=2, memory=5).takes(node) == Shape.of(alone=True, memory=5).takes(node) == Resources(8, 5, 0)


def test_a_reason_keeps_its_code_fields_and_words_in_the_ledger():
    stored = as_text({"reason": Why.RETRYING(failure=Why.OVER_MEMORY(limit=3 << 30))})
    assert stored["reason"] == "trying again after: it was stopped for using more than its memory of 3G"
    reason = stored_reason(stored)
    assert (reason.code, reason.fields["failure"].code, str(reason)) == (
        Why.RETRYING,
        Why.OVER_MEMORY,
        stored["reason"],
    )


def test_a_reason_from_a_later_release_is_shown_as_it_was_stored():
    reason = stored_reason({"reason": "new words", "reason_code": json.dumps({"code": "NEW", "x": 1})})
    assert (reason.code, str(reason)) == (Why.TEXT, "new words")


def test_the_planners_codes_are_not_taken_for_others_when_they_are_read():
    assert not Planned.__members__.keys() & Why.__members__.keys()


@pytest.mark.parametrize(
    ("words", "code", "batch"),
    [
        ("it runs after finished/failed, which failed", Why.PARENT_UNSUCCESSFUL, "finished"),
        ("it runs after a job of batch finished, which did not succeed", Why.PARENT_BATCH_UNSUCCESSFUL, "finished"),
        ("it was killed at its timeout of 5s", Why.TIMED_OUT, None),
        ("it exited with code {3}", Why.TEXT, None),
    ],
)
def test_reasons_of_format_1_have_their_words_and_the_codes_that_matter(words, code, batch):
    reason = JobRecord("b/1", {"reason": words}).reason
    assert (str(reason), reason.code, reason.fields.get("batch")) == (words, code, batch)


def test_the_architecture_page_shows_the_tables_of_transitions():
    page = (ROOT / "docs" / "architecture.md").read_text()
    for table in (JOB_TRANSITIONS, BLOCK_TRANSITIONS):
        rows = "".join(f"| {', '.join(row.sources)} | {row.target} | {row.when} |\n" for row in table)
        assert f"|---|---|---|\n{rows}\n" in page
