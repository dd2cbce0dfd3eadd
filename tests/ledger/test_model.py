"""The ledger on real Redis, under random interleavings."""

import hashlib
from collections import Counter

import pytest

from pilotq.config.errors import BadInput
from pilotq.ledger.leader import Leader
from pilotq.ledger.store import scripts
from pilotq.ledger.store.connection import Deposed
from pilotq.ledger.submitting.submission import Submission
from pilotq.model.transitions import BLOCK_TRANSITIONS, JOB_TRANSITIONS, legal_pairs
from support.ledger.model import Model, is_blocked, state_after
from support.ledger.play import Play
from support.recount import Dump, discrepancies

TALLIES = ("attempts", "requeues", "failures", "losses")


# This wraps the functions that change a state, and records each change in a set.
RECORDER = """
local function step_of(job)
  if not job.holder then return job.state or 'new' end
  return job.state == 'queued' and 'claimed' or job.holder:find('^collector:') and 'staging out' or job.state
end
local function recording(change, kind, describe)
  return function(record, ...)
    local before = describe(record)
    change(record, ...)
    if not is_barrier(record._id) then call('SADD', 'seen:' .. prefix .. kind, before .. '>' .. describe(record)) end
  end
end
"""


@pytest.fixture
def alter_scripts(monkeypatch):
    def alter(old, new):
        original = scripts.script

        def altered(name):
            source = original(name).source.replace(old.encode(), new.encode())
            return scripts.Script(source, hashlib.sha1(source).hexdigest())

        assert altered("agent/sync") != original("agent/sync")
        monkeypatch.setattr(scripts, "script", altered)

    return alter


@pytest.fixture
def changes_seen(alter_scripts):
    before_charge, before_offering = "local function charge(", "local function set_offering("
    jobs = "move, hand_over = recording(move, 'job', step_of), recording(hand_over, 'job', step_of)\n"
    blocks = "move_block = recording(move_block, 'block', function(block) return block.state or 'new' end)\n"
    alter_scripts(before_charge, RECORDER + jobs + before_charge)
    alter_scripts(before_offering, blocks + before_offering)

    def seen(plays, kind):
        pairs = (play.store.redis.smembers(f"seen:{play.store.key(kind)}") for play in plays)
        return {(a, b) for some in pairs for a, b in (pair.split(">") for pair in some) if a != b}

    return seen


def play_against_the_model(servers, seed, moves, **options):
    play, model = Play(servers, seed, **options), Model()
    for number in range(moves):
        for name, *arguments in (events := play.move()):
            getattr(model, name)(*arguments)
        for record in play.reader.jobs(list(model.jobs)):
            job, stored = model.jobs[record.id], record.fields
            found = (
                stored["state"],
                stored.get("holder", "").partition(":")[0] or None,
                stored.get("stopping", "").partition(":")[0] or None,
                *(int(stored.get(name, 0)) for name in TALLIES),
            )
            expected = (job.state, job.holder, job.stopping, *(getattr(job, name) for name in TALLIES))
            assert found == expected, f"seed {seed}, move {number}: {record.id} after {events}"
        if number % 25 == 24:
            assert not discrepancies(Dump.of(play.store)), f"seed {seed}, move {number}"
    play.seen.update(job.state for job in model.jobs.values())
    return play


def test_every_move_does_what_the_model_and_the_table_of_transitions_say(servers, changes_seen):
    plays = [play_against_the_model(servers, seed, 250) for seed in range(5)]
    plays.append(play_against_the_model(servers, 9, 400, transfers=0))  # Jobs stay in `staging out`.
    plays += (play_against_the_model(servers, seed, 600, chains=True, shapes=[{}]) for seed in range(4))
    seen = sum((play.seen for play in plays), Counter())
    for what in ("granted", "refused", "stale", "kept", "moved", "retried", "changed", "children", "done", "skipped"):
        assert seen[what], what
    assert seen["held"] and seen["restarted"] and seen["successors"]
    assert changes_seen(plays, "job") == legal_pairs(JOB_TRANSITIONS)


def test_blocks_change_only_as_their_table_says(servers, changes_seen):
    plays = [Play(servers, seed, block_changes=30) for seed in range(6)]
    for play in plays:
        for _ in range(300):
            play.move()
        play.editor.finish_deferred_steps()
        assert not discrepancies(Dump.of(play.store))
    first_states = {("new", "submitting"), ("new", "running")}
    assert changes_seen(plays, "block") == legal_pairs(BLOCK_TRANSITIONS) | first_states


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("if not job or number(job.ticket) ~= ticket then return nil end", "if not job then return nil end"),
        ("request.serial < number(agent.serial) or ", ""),
        ("job.lost and not job.holder and", "job.lost and"),
        ("job.stopping and not job.lingers and {lingers = 1} or nil", "nil"),
    ],
    ids=["old tickets count", "late calls count", "a returning agent takes a claimed job", "a stopped run is over"],
)
def test_the_model_notices_a_ledger_that_is_wrong(servers, alter_scripts, old, new):
    alter_scripts(old, new)
    with pytest.raises(AssertionError):
        for seed in range(20):
            play_against_the_model(servers, seed, 250)


@pytest.mark.parametrize("seed", range(3))
def test_deferred_steps_may_lag_behind_everything_else(servers, alter_scripts, seed):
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
        states = {job_id: (job["state"], "stopping" in job) for job_id, job in dump.each("job").items()}
        for job_id, (state, is_stopping) in states.items():
            parents, any_outcome = play.parents[job_id]
            due = state_after([states[parent] for parent in parents], any_outcome)
            due = "waiting" if (is_stopping or "held" in dump[f"job:{job_id}"]) and due == "ready" else due
            if state == "skipped" and not any_outcome:  # It may have been skipped before a parent began to stop.
                assert is_blocked(states[parent][0] for parent in parents), job_id
            elif state != "cancelled":
                assert due == ("waiting" if state == "waiting" else "ready"), job_id
                assert state != "skipped", job_id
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
        lambda: old.put_block("b", "submitting", {"site": "east"}),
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
    with Submission(play.store, batches[0], {}), pytest.raises(BadInput, match="is not finished"):
        play.editor.forget(batches[0])
    for agent in play.reader.agents():
        play.store.redis.zadd(play.store.key("leases"), {agent: 0})
    play.lapse()
    for site in ("east", "west"):
        play.leader.end_stopped_transfers(site)
    for batch in batches:
        play.editor.forget(batch)
    dump = Dump.of(play.store)
    assert not discrepancies(dump)
    assert not [key for key in dump if "batch" in key or key.startswith(("lane:", "held:", "stopping"))]
