"""What is brought back from the commands that follow the damage in Redis's log."""

import json

import pytest

from pilotq.ledger.recovery.salvage import Salvage, recover


def salvaged(*commands, namespace="n"):
    salvage = Salvage()
    salvage.take(namespace, ([word.encode() for word in command] for command in commands))
    return salvage


@pytest.mark.parametrize(
    ("commands", "hashes", "deleted"),
    [
        (["HSET n:job:b/1 state ready", "hset n:job:b/1 state done"], {"job:b/1": {"state": "done"}}, set()),
        (["HSET n:job:b/1 host a", "HDEL n:job:b/1 host"], {"job:b/1": {"host": False}}, set()),
        (["HSET n:batch:b total 1", "UNLINK n:batch:b"], {}, {"batch:b"}),
        (["DEL n:job:b/1", "HSET n:job:b/1 state ready"], {"job:b/1": {"state": "ready"}}, {"job:b/1"}),
        (["HSET n:counts done 1", "HSET other:job:b/1 state done", "MULTI", "RPUSH n:members:b 1"], {}, set()),
    ],
)
def test_the_last_value_of_each_field_counts(commands, hashes, deleted):
    salvage = salvaged(*map(str.split, commands))
    assert (salvage.hashes, salvage.deleted) == (hashes, deleted)


@pytest.fixture
def recovered(played, request):
    """Returns a function that recovers records into a batch whose only job is `kept`."""
    (session, add, _), batch = played, request.node.name[-40:]
    add(batch, [{"name": "kept"}])
    context, warnings = session.reader.job(f"{batch}/kept").fields["context"], []

    def run(**records):
        salvage = Salvage()
        for name, record in records.items():
            spec = {"spec": json.dumps({"command": "true", **record.pop("spec")})} if "spec" in record else {}
            salvage.hashes[f"job:{batch}/{name}"] = {"context": context, **spec, **record}
        recovery = recover(session.store, salvage, warnings.append)
        states = {job.id.partition("/")[2]: job.state for job in session.reader.batch_jobs(batch)}
        return states, [job_id.partition("/")[2] for job_id in recovery.lost], warnings

    return run


DONE = {"state": "done", "run": "7", "exit_code": "0", "started": "1", "ended": "2", "attempts": "1"}


def test_jobs_come_back_with_results_and_parents(recovered):
    states, lost, _ = recovered(a={"spec": {}, **DONE}, b={"spec": {"after": ["a"]}}, c={"spec": {"after": ["b"]}})
    assert (states, lost) == ({"kept": "ready", "a": "done", "b": "ready", "c": "waiting"}, [])


def test_a_result_whose_start_was_lost_runs_again(recovered):
    assert recovered(kept={"state": "done", "exit_code": "0"})[0] == {"kept": "ready"}


def test_a_job_without_a_command_or_a_parent_is_lost(recovered):
    states, lost, warnings = recovered(gone=dict(DONE), child={"spec": {"after": ["gone"]}}, plain={"spec": {}})
    assert (states, lost) == ({"kept": "ready", "plain": "ready"}, ["gone", "child"])
    assert "'gone'" in warnings[0]


def test_a_shortened_list_of_parents_is_not_trusted(recovered):
    assert recovered(merge={"spec": {"after": ["kept"], "after_digest": "0"}})[1] == ["merge"]


def test_a_batch_that_was_forgotten_stays_forgotten(played):
    session, add, _ = played
    add("forgotten", [{"name": "a"}])
    recover(session.store, salvaged(["UNLINK", "n:batch:forgotten"]), print)
    session.editor.finish_deferred_steps()
    assert session.reader.batch("forgotten") is None
