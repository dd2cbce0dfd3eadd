"""A job that runs after a batch neither waits for ever nor is skipped by mistake."""

import pytest

from pilotq.config.errors import BadInput
from pilotq.ledger.editor import Editor
from pilotq.ledger.submitting.submission import Submission
from support.ledger.play import Play


def test_a_job_after_an_empty_batch_is_ready(servers):
    play = Play(servers, 0)
    play.store_jobs("a", [])
    play.store_jobs("b", [{"after": ["a"]}])
    assert play.reader.job("b/1").state == "ready"


@pytest.mark.parametrize("moment", ["add_jobs", "add_links", "seal"])
def test_a_batch_is_not_forgotten_while_a_submission_links_to_it(servers, monkeypatch, moment):
    play, original, refusals = Play(servers, 0), getattr(Submission, moment), []
    play.store_jobs("a", [{}] * 1200)
    play.editor.cancel_batch("a")

    def forget_first(*arguments, **options):
        with pytest.raises(BadInput, match="are being submitted to b") as refusal:
            Editor(play.store).forget("a")
        refusals.append(refusal)
        return original(*arguments, **options)

    monkeypatch.setattr(Submission, moment, forget_first)
    play.store_jobs("b", [{"after": ["a"]}])
    assert refusals
    assert str(play.reader.job("b/1").reason) == "it runs after a job of batch a, which did not succeed"
    play.editor.forget("a")


@pytest.mark.parametrize("after", ["a", "a/1"])
def test_a_batch_that_is_being_forgotten_is_no_parent(servers, after):
    play = Play(servers, 0)
    play.store_jobs("a", [{}] * 1200)
    play.editor.cancel_batch("a")
    assert play.store.script("client/forget", {"batch": "a"}) == {"forgotten": True}
    with pytest.raises(BadInput, match="no job and no other batch"):
        play.store_jobs("b", [{"after": [after]}])
