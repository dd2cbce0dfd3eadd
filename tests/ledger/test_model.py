"""The ledger on real Redis, under random interleavings."""

import hashlib
from collections import Counter

import pytest

from pilotq.ledger import connection
from pilotq.ledger.connection import Deposed
from pilotq.ledger.leader import Leader
from pilotq.ledger.submission import Submission
from support.ledger.model import Model, state_after
from support.ledger.play import Play
from support.recount import Dump, discrepancies

TALLIES = ("attempts", "requeues", "failures", "losses")


@pytest.fixture
def alter_scripts(monkeypatch):
    original = connection._script

    def alter(old, new):
        def altered(name):
            source = original(name)[0].replace(old.encode(), new.encode())
            return source, hashlib.sha1(source).hexdigest()

        assert altered("sync") != original("sync")
        monkeypatch.setattr(connection, "_script", altered)

    return alter


def play_against_the_model(servers, seed, moves):
    play, model = Play(servers, seed), Model()
    for number in range(moves):
        for name, *arguments in (events := play.move()):
            getattr(model, name)(*arguments)
        for record in play.reader.jobs(list(model.jobs)):
            job, stored = model.jobs[record.id], record.fields
            found = (stored["state"], stored.get("holder"), *(int(stored.get(name, 0)) for name in TALLIES))
            expected = (job.state, job.holder, *(getattr(job, name) for name in TALLIES))
            assert found == expected, f"seed {seed}, move {number}: {record.id} after {events}"
        if number % 25 == 24:
            assert not discrepancies(Dump.of(play.store)), f"seed {seed}, move {number}"
    return play.seen + Counter(job.state for job in model.jobs.values())


def test_every_move_does_what_the_model_says(servers):
    seen = sum((play_against_the_model(servers, seed, 250) for seed in range(6)), Counter())
    assert all(seen[what] for what in ("granted", "refused", "stale", "kept", "moved", "retried", "done", "skipped"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("if not job or number(job.ticket) ~= ticket then return nil end", "if not job then return nil end"),
        ("request.serial < number(agent.serial) or ", ""),
        ("if job.lost and not job.holder and", "if job.lost and"),
    ],
    ids=["old tickets count", "late calls count", "a returning agent takes a claimed job"],
)
def test_the_model_notices_a_ledger_that_is_wrong(servers, alter_scripts, old, new):
    alter_scripts(old, new)
    with pytest.raises(AssertionError):
        for seed in range(20):
            play_against_the_model(servers, seed, 250)


@pytest.mark.parametrize("seed", range(3))
def test_chores_may_lag_behind_everything_else(servers, alter_scripts, seed):
    """As in a huge batch: a call does one step of the work that it causes, and leaves the rest for later."""
    alter_scripts("local STEP = 500", "local STEP = 1")
    play, lagged = Play(servers, seed, shapes=({}, {}, {"nodes": 2})), 0
    for _ in range(10):
        for _ in range(30):
            play.move()
        lagged += play.store.get("llen", "chores")
        play.editor.finish_deferred_steps()
        dump = Dump.of(play.store)
        assert not discrepancies(dump)
        states = {job_id: job["state"] for job_id, job in dump.each("job").items()}
        for job_id, state in states.items():
            due = state_after([states[parent] for parent in play.parents[job_id]])
            assert state == "cancelled" or due == (state if state in ("waiting", "skipped") else "ready"), job_id
    assert lagged


def test_a_deposed_scheduler_can_change_nothing(servers):
    play = Play(servers, 0)
    play.submit()
    old, new = play.leader, Leader(play.store, "successor")
    assert not new.renew(60, None)
    play.store.get("hset", "scheduler", "until", 0)
    assert new.renew(60, None)
    new.resign()  # even with the lead free, the old term is over
    before = Dump.of(play.store)
    assert not old.renew(60, None)
    for act in (
        play.dispatch,
        play.recall,
        old.reap,
        lambda: old.put_block("b", {"state": "submitting", "site": "east"}),
    ):
        with pytest.raises(Deposed):
            act()
    assert Dump.of(play.store) == before


def test_forgetting_frees_every_key_but_waits_for_a_submission(servers):
    play = Play(servers, 1)
    for _ in range(150):
        play.move()
    batches = [batch.name for batch in play.reader.batches()]
    for batch in batches:
        play.editor.cancel_batch(batch)
    with Submission(play.store, batches[0], {}):
        assert not play.editor.forget(batches[0])
    assert all(map(play.editor.forget, batches))
    dump = Dump.of(play.store)
    assert not discrepancies(dump)
    assert not [key for key in dump if "batch" in key or key.startswith(("lane:", "held:"))]
