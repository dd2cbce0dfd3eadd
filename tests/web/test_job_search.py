"""A search gives what reading every job would, however the batch has changed since the last one."""

import itertools
from dataclasses import replace

import pytest

from pilotq.client.control import changing
from pilotq.client.inspect.jobs import cause_keys, search
from pilotq.client.inspect.jobs.search import JobSearch
from pilotq.client.inspect.jobs.selection import Selection
from pilotq.client.inspect.why.failures import failure_causes
from pilotq.client.inspect.why.waits import Waits
from pilotq.config.errors import Unreachable
from pilotq.ledger.leader import Assignment, Leader
from pilotq.ledger.store.connection import Refused
from pilotq.ledger.store.fields import as_text
from pilotq.ledger.sync import AgentLedger, Report
from pilotq.model.printable import strip_codes
from pilotq.model.reasons import Why
from pilotq.model.records import JobRecord
from pilotq.model.states import SHOWN_STATES, BlockState, JobState, shown_state


@pytest.fixture(autouse=True)
def small_and_never_resting(monkeypatch):
    monkeypatch.setattr(search, "rest_after", lambda _: 0)
    monkeypatch.setattr(search, "_CHUNK", 16)


def found(search, session, batch, query):
    record = session.batch(batch)
    first = search.page(record, query, 1, 60)
    pages = [first, *(search.page(record, query, number, 60) for number in range(2, first.pages + 1))]
    ids = [job.id for page in pages for job in page.jobs]
    assert first.matches == len(ids)
    return ids


def expected(session, batch, query):
    """Names here are a letter and a number."""
    now, sort = session.store.now(), "".join(query.sort)
    column = sort.removeprefix("-").removeprefix("job.")
    value = {
        "name": lambda job: (job.to_json()["name"][0], int(job.to_json()["name"][1:])),
        "state": lambda job: SHOWN_STATES.index(shown_state(job.state)),
        "exit": lambda job: job.to_json()["exit_code"],
        "starts": lambda job: job.to_json()["attempts"],
        "ran": lambda job: job.elapsed(now),
        "size": lambda job: job.to_json()["params"].get("size"),
        "": lambda _: 0,
    }.get(column, lambda job: job.to_json()[column])
    jobs = [
        job
        for job in session.reader.batch_jobs(batch, query.job_states or JobState)
        if query.search in job.to_json()["name"]
    ]
    jobs = [job for job in jobs if all(str(job.to_json()["params"].get(name)) == text for name, text in query.where)]
    ordered = sorted((job for job in jobs if value(job) is not None), key=value, reverse=sort.startswith("-"))
    return [job.id for job in (*ordered, *(job for job in jobs if value(job) is None))]


@pytest.fixture
def block(played):
    """Yields a scheduler's hold on the ledger, and the id of a block that it has submitted."""
    leader = Leader(played[0].store, "test")
    leader.renew(600, None)
    leader.put_block(block_id := leader.new_block_id(), BlockState.SUBMITTING, {"site": "site", "nodes": 1})
    yield leader, block_id
    leader.put_block(block_id, BlockState.ENDED, {"reason": Why.WORK_DONE()})
    leader.resign()


def test_every_query_follows_every_kind_of_change(played, block):
    (session, add, _), (leader, block_id) = played, block
    search, narrow, seen = JobSearch(session.reader), JobSearch(session.reader), set()
    queries = [Selection(), Selection(search="1"), Selection(("failed", "pending"), search="1", sort=("-job.name",))]
    queries += [Selection((state,)) for state in SHOWN_STATES]
    queries += [Selection(where=(("size", "3"),)), Selection(sort=("-size",))]
    sorts = ("name", "state", "exit", "starts", "host", "ran", "ended")
    queries += [Selection(sort=(f"{sign}job.{column}",)) for sign, column in zip(itertools.cycle(["-", ""]), sorts)]

    def check():
        session.editor.finish_deferred_steps()
        seen.update(state for state, count in session.batch("b").counts.items() if count)
        for query in queries:
            assert found(search, session, "b", query) == expected(session, "b", query), query
        # This one never reads the whole batch, so it can't tell from its own counts that a job has stopped waiting.
        for query in Selection(("waiting",), search="c0"), Selection(("skipped",), search="c1"):
            assert found(narrow, session, "b", query) == expected(session, "b", query), query

    def result(number, job):
        # Each run is longer than those that are still under way, whose order the clock could otherwise change.
        ran = {"id": job.id, "ticket": job.ticket, "log_from": 0, "started": -100 - number * 7 % 11, "ended": 0}
        failure = {"outcome": "failed", "exit_code": number, "reason": Why.EXITED(status=number).to_wire()}
        return ran | (failure if number % 3 == 1 else {"outcome": "done", "exit_code": 0})

    parents = [{"name": f"p{n}", "params": {"size": n * 5 % 12}} for n in range(44)]
    add("b", [*parents, *({"name": f"c{n}", "after": [f"p{n}"]} for n in range(12))])
    check()
    leader.list_queue("site", "cores=1", listed=True)
    parents, others = leader.dispatch(
        [Assignment("b", "cores=1", "site", 12, height=1), Assignment("b", "cores=1", "site", 2)]
    )
    jobs = parents + others
    check()
    hello = {
        "site": "site",
        "block": block_id,
        "host": "n1",
        "pid": 0,
        "cores": 8,
        "gpus": 0,
        "memory": 0,
        "log": "none",
    }
    agent = AgentLedger(session.store, "agent", hello | {"version": "played", "lease": 3600, "block_started": 0})
    agent.sync(Report(claims=[(job.id, job.ticket, True) for job in jobs[:10]]))
    check()
    agent.sync(Report(results=list(itertools.starmap(result, enumerate(jobs[:9]))), returns=[jobs[9][:2]]))
    leader.recall("site", "cores=1", 2)
    check()
    changing.cancel(session, session.reader.job("b/p11"))
    add("b", [{"name": "p100"}])
    check()
    changing.retry(session, session.batch("b"), Selection(["failed", "done"], names=["p[01]"]), {})
    check()
    changing.forget_jobs(session, session.batch("b"), Selection(names=["c4", "p8"]))
    check()
    assert seen == set(JobState)


@pytest.fixture(scope="module")
def ended(played):
    session, add, end = played
    add("ended", [{"name": f"j{n}"} for n in range(200)])
    end("ended", failing=0.4, requeued=0)
    return session


def test_a_long_search_shows_its_progress_and_survives_an_outage(ended, monkeypatch):
    search, query, batch = JobSearch(ended.reader), Selection(("done",)), ended.batch("ended")
    wanted, pages = expected(ended, "ended", query), [search.page(batch, query, 1, 0) for _ in range(4)]
    assert pages[-1].is_under_way and 0 < pages[-1].read < 1 and "so far" in pages[-1].summary
    assert [job.id for job in pages[-1].jobs] == wanted[: pages[-1].matches] != []

    def gone(*_, **__):
        raise Unreachable("Redis has gone")

    with monkeypatch.context() as patch, pytest.raises(Unreachable):
        patch.setattr(ended.store, "send", gone)
        search.page(batch, query, 1, 0)
    assert found(search, ended, "ended", query) == wanted


def test_an_account_that_may_not_sort_gets_the_same_answers(ended, monkeypatch):
    command, refused = ended.store.command, []

    def restricted(name, *arguments):
        if name != "SORT_RO":
            return command(name, *arguments)
        refused.append(name)
        raise Refused("ERR GET option of SORT denied due to insufficient ACL permissions.")

    monkeypatch.setattr(ended.store, "command", restricted)
    query = Selection(("done",), sort=("-job.ran",))
    assert found(JobSearch(ended.reader), ended, "ended", query) == expected(ended, "ended", query)
    assert len(refused) == 1


def test_each_cause_lists_as_many_jobs_as_it_counts(ended):
    causes, search = Waits(ended).causes(ended.batch("ended")), JobSearch(ended.reader)
    assert len(causes) == 4
    for cause in causes:
        ids = found(search, ended, "ended", replace(cause["query"], sort=("job.name",)))
        assert (len(ids), ids[:3]) == (cause["count"], cause["examples"])


def test_failures_share_a_key_exactly_if_why_groups_them():
    reasons = [Why.EXITED(status=1), Why.TIMED_OUT(limit=5), Why.TIMED_OUT(limit=9), Why.OVER_MEMORY(limit=1)]
    ends = itertools.product(reasons, ({}, {"exit_code": "1"}, {"exit_code": "2"}), ("", "a\nrow 1", "row 2", "other"))
    common = {"state": "failed", "spec": '{"timeout": 5}'}
    jobs = [JobRecord("b/j", common | as_text({"reason": why, "stderr": said}) | code) for why, code, said in ends]
    for one, other in itertools.combinations(jobs, 2):
        has_same_key = cause_keys.of_failed_job(one) == cause_keys.of_failed_job(other)
        assert has_same_key == (len(failure_causes([one, other])) == 1)


@pytest.mark.parametrize(
    ("search", "names"),
    [("A.1", ["xa.1"]), ("a*", ["ab1", "a[1]"]), ("*a?1", ["xa.1", "ab1"]), ("[1]", ["a[1]"]), ("*[1]", ["a[1]"])],
)
def test_a_search_is_a_part_of_the_name_unless_it_has_a_wildcard(search, names):
    assert list(filter(Selection(search=search).name_test(), ["xa.1", "ab1", "a[1]"])) == names


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("\x1b[1;38;5;196mred\x1b(B\x1b[m\tplain\r\n", "red\tplain\n"),
        ("\x1b[?25l 10%\r\x1b[2K 90%\r100%\r\ndone\x07\x1b[?25h", "100%\ndone"),
        ("\x1b]8;;http://example.org\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("\x1b]0;a title with no end\nkept", "\nkept"),
        ("|\b/\bok, cut in the middle \x1b[3", "ok, cut in the middle "),
        ("[31m is only text, as is é", "[31m is only text, as is é"),
    ],
)
def test_terminal_codes_are_stripped(written, shown):
    assert strip_codes(written) == shown
