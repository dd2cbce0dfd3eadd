"""`--update`, globs and barriers, on real Redis. The tests play the scheduler and the agent."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pilotq.config.errors import BadInput
from pilotq.ledger.leader import Assignment
from pilotq.ledger.submitting.dependencies.format1 import restore_links
from pilotq.ledger.submitting.submission import Contended, Edit, JobEdit, Submission
from pilotq.ledger.sync import Report
from support.basics import wait_for
from support.ledger.play import REASON, Play
from support.recount import Dump, discrepancies


class Campaign(Play):
    def __init__(self, servers):
        super().__init__(servers, 0)
        self._agent = self.new_agent("east").ledger

    def add(self, batch, *jobs, **options):
        return self.store_jobs(batch, [{"name": job} if isinstance(job, str) else job for job in jobs], **options)

    def work(self, failing=(), meanwhile=lambda ids: None):
        """Returns the ids that ran, a list for each round. `meanwhile` is called while they run."""
        rounds = []
        while True:
            self.editor.finish_deferred_steps()
            groups = [group for group in self.reader.snapshot(()).groups if group.ready]
            queued = self.leader.dispatch(
                [Assignment(one.batch, one.shape_key, "east", 5000, height=one.height) for one in groups]
            )
            if not (jobs := [job for some in queued for job in some]):
                assert not discrepancies(Dump.of(self.store))
                return rounds
            self._agent.sync(Report(claims=[(job.id, job.ticket, True) for job in jobs]))
            meanwhile([job.id for job in jobs])
            common = {"started": time.monotonic(), "ended": time.monotonic(), "log_from": 0, "reason": REASON.to_wire()}
            outcomes = [
                {"id": job.id, "ticket": job.ticket, "outcome": "failed" if job.id in failing else "done"}
                for job in jobs
            ]
            self._agent.sync(Report(results=[common | outcome for outcome in outcomes]))
            rounds.append(sorted(job.id for job in jobs))


@pytest.fixture
def ledger(servers):
    with contextlib.closing((campaign := Campaign(servers)).store):
        yield campaign


def after(name, *parents, **fields):
    return {"name": name, "after": list(parents), **fields}


def test_a_changed_job_runs_again_with_all_after_it_in_any_batch_and_nothing_else(ledger):
    ledger.add("a", "x", "y", after("x2", "x"), after("y2", "y"))
    ledger.work()
    ledger.add("b", after("merge", "a"), after("other", "a/y2"))
    ledger.work()
    changed = {"name": "x", "command": "new"}
    with pytest.raises(BadInput, match="Add --update"):
        ledger.add("a", changed)
    before = Dump.of(ledger.store).each("job")
    assert ledger.add("a", changed, update=True, dry_run=True)[2:] == (
        [("a/x", "has another command")],
        ["a/x2", "b/merge"],
        [],
        [],
    )
    assert Dump.of(ledger.store).each("job") == before
    ledger.add("a", changed, "y", update=True)
    assert ledger.work() == [["a/x"], ["a/x2"], ["b/merge"]]
    assert ledger.add("a", changed, "y", update=True)[:4] == (0, 2, [], []) and ledger.work() == []


@pytest.mark.parametrize("updated", ["rows", "merge"])
def test_a_merge_after_a_batch_that_grew_is_warned_of_and_runs_again_on_update(ledger, updated):
    ledger.add("rows", "1")
    ledger.add("merge", after("m", "rows"))
    ledger.work()
    assert ledger.add("rows", "1", "2").stale == ["merge/m"]
    with pytest.raises(BadInput, match=r"merge/m runs after .* --update .* --keep-stale"):
        ledger.add("merge", after("m", "rows"))
    assert ledger.add("merge", after("m", "rows"), keep_stale=True).stale == ["merge/m"]
    jobs = ["1", "2"] if updated == "rows" else [after("m", "rows")]
    assert ledger.add(updated, *jobs, update=True).rerun == ["merge/m"]
    assert ledger.work() == [["rows/2"], ["merge/m"]]
    assert not ledger.add("rows", "1", "2").stale


def test_a_glob_matches_in_the_batch_or_others_but_never_what_waits_for_it(ledger):
    ledger.add("b", "align-1", "align-2", "x[1]", after("all", "*"), after("plot", "all"), after("some", "*-1", "x[1]"))
    ledger.add("c", after("1", "b/align-*"), after("2", "[b]"))
    assert ledger.work() == [["b/align-1", "b/align-2", "b/x[1]"], ["b/some", "c/1"], ["b/all"], ["b/plot"], ["c/2"]]
    ledger.add("b", "align-3", after("align-summary", "c/1"), update=True)
    assert ledger.work() == [["b/align-3"], ["c/1"], ["b/align-summary"], ["b/all"], ["b/plot"], ["c/2"]]
    with pytest.raises(BadInput, match="matches no job"):
        ledger.add("d", after("1", "b/none-*"))


@pytest.mark.parametrize("mention", ["a", "a/*", "[a]", "[a]/?"])
def test_a_job_that_has_not_started_waits_for_jobs_that_join_later(ledger, mention):
    ledger.add("a", "1")
    ledger.add("merge", after("m", mention))
    rounds = ledger.work(meanwhile=lambda ids: ids == ["a/1"] and ledger.add("a", "2"))
    assert rounds == [["a/1"], ["a/2"], ["merge/m"]]


def test_of_the_jobs_behind_one_barrier_only_those_that_have_started_are_stale(ledger):
    ledger.add("a", "1")
    ledger.add("merge", after("early", "a"), after("late", "a", "early"))
    stale = []
    rounds = ledger.work(meanwhile=lambda ids: ids == ["merge/early"] and stale.extend(ledger.add("a", "2").stale))
    assert (rounds, stale) == ([["a/1"], ["merge/early"], ["a/2"], ["merge/late"]], ["merge/early"])
    assert ledger.add("a", "2", update=True).rerun == ["merge/early", "merge/late"]
    assert ledger.work() == [["merge/early"], ["merge/late"]]


def test_a_glob_of_batches_takes_in_a_later_batch(ledger):
    ledger.add("night-1", "x")
    ledger.add("merge", after("m", "night-*"))
    ledger.add("night-2", "x", after("y", "x"))
    assert ledger.work() == [["night-1/x", "night-2/x"], ["night-2/y"], ["merge/m"]]


def test_a_glob_may_match_nothing_yet_while_a_job_could_add_to_it(ledger):
    added = {"b/make": ["helper"], "b/helper": ["part-1", after("part-2", "part-1")]}
    ledger.add("b", "make", after("merge", "part-*"))
    rounds = ledger.work(meanwhile=lambda ids: ids[0] in added and ledger.add("b", *added[ids[0]]))
    assert rounds == [["b/make"], ["b/helper"], ["b/part-1"], ["b/part-2"], ["b/merge"]]


def test_a_job_whose_glob_never_matches_is_skipped_until_it_does(ledger):
    ledger.add("b", "make", after("merge", "part-*"))
    assert ledger.work() == [["b/make"]]
    assert "b/part-*, which has matched no job" in str(ledger.reader.job("b/merge").reason)
    ledger.add("b", "part-1")
    assert ledger.work() == [["b/part-1"], ["b/merge"]]


def test_no_job_joins_unseen_while_a_barrier_is_being_made(ledger):
    ledger.add("a", "1")
    with ThreadPoolExecutor() as threads:
        with Submission(ledger.store, "merge") as submission:
            submission.watch("a")
            joining = threads.submit(ledger.add, "a", "2")
            wait_for(lambda: ledger.store.last_call[0] == "client/open_submission")
            assert ledger.reader.batch("a").total == 1
        assert joining.result().new == 1
    with Submission(ledger.store, "a"), Submission(ledger.store, "merge") as submission, pytest.raises(Contended):
        submission.watch("a")


@pytest.mark.parametrize("mention", ["a/x", "a"])
def test_a_batch_that_is_forgotten_and_run_anew_reruns_what_runs_after_it(ledger, mention):
    ledger.add("a", "x")
    ledger.add("b", after("y", mention))
    for _ in range(3):
        assert ledger.work() == [["a/x"], ["b/y"]]
        ledger.editor.forget("a")
        ledger.add("a", "x")
    ledger.work()
    for batch in "ab":
        ledger.editor.forget(batch)
    assert not [key for key in Dump.of(ledger.store) if key.startswith(("children:", "forg", "orphans:"))]


def test_a_job_that_is_submitted_after_a_cancel_waits_until_the_run_has_stopped(ledger):
    def cancel_and_add(ids):
        if ids == ["b/x"]:
            ledger.editor.cancel_jobs(ids)
            ledger.add("b", {"name": "clean-up", "after_any": ["x"]})
            assert ledger.reader.job("b/clean-up").state == "waiting" and not ledger.reader.batch("b").settled

    ledger.add("b", "x")
    assert ledger.work(meanwhile=cancel_and_add) == [["b/x"], ["b/clean-up"]]


def test_after_any_runs_whatever_the_outcome_and_again_after_a_retry(ledger):
    ledger.add("b", "x", after("y", "x"), {"name": "report", "after_any": ["[xy]"]})
    assert ledger.work(failing=["b/x"]) == [["b/x"], ["b/report"]]
    ledger.edit(Edit.RETRY, ledger.reader.job("b/x"))
    assert ledger.work() == [["b/x"], ["b/y"], ["b/report"]]


def test_an_update_that_would_make_a_cycle_with_stored_jobs_is_refused(ledger):
    ledger.add("b", "x", after("y", "x"))
    with pytest.raises(BadInput, match="circular"):
        ledger.add("b", after("x", "y"), update=True)
    ledger.add("b", after("x", "y"), "y", update=True)
    assert ledger.work() == [["b/y"], ["b/x"]]


def forget(ledger, job_id, position):
    with Submission(ledger.store, job_id.partition("/")[0]) as submission:
        submission.add_edits(Edit.FORGET, [JobEdit(job_id, 0, position=position)])
        submission.seal()


def test_a_job_that_outlived_its_forgotten_parent_runs_again_with_it(ledger):
    ledger.add("b", "x", after("y", "x"))
    ledger.work()
    forget(ledger, "b/x", 0)
    assert ledger.reader.batch("b").total == 1 and ledger.work() == []
    ledger.add("b", "x")
    assert ledger.work() == [["b/x"], ["b/y"]]
    ledger.editor.forget("b")
    assert not [key for key in Dump.of(ledger.store) if key.startswith(("children:", "forgotten:"))]


@pytest.mark.parametrize("failing", [[], ["b/s2"]])
def test_a_merge_does_without_a_forgotten_job_once_it_is_updated(ledger, failing):
    ledger.add("b", "s1", "s2", "s3", "other", merge := after("merge", "s*"))
    ledger.work(failing)
    assert ledger.add("b", "s1", "s3", update=True).absent == ["b/s2"]
    forget(ledger, "b/other", 3)
    assert not ledger.add("b", merge).stale
    forget(ledger, "b/s2", 1)
    with pytest.raises(BadInput, match="b/merge runs after"):
        ledger.add("b", merge)
    assert ledger.add("b", merge, keep_stale=True).stale == ["b/merge"] and ledger.work() == []
    assert ledger.add("b", merge, update=True).rerun == ["b/merge"] and ledger.work() == [["b/merge"]]
    assert not ledger.add("b", merge).stale


def test_a_large_update_whose_client_dies_is_whole_or_absent(ledger, monkeypatch):
    jobs = ["first", *(after(str(number), "first") for number in range(1200))]
    ledger.add("b", *jobs)
    ledger.work()
    jobs = [{"name": "first", "command": "new"}, *(job | {"command": "new"} for job in jobs[1:700]), *jobs[700:]]
    for step, rounds in (
        ("pilotq.ledger.submitting.submission.Submission.seal", []),
        ("pilotq.ledger.editor.Editor.finish_deferred_steps", [1, 1200]),
    ):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(step, lambda *_, **__: 1 / 0)
            ledger.add("b", *jobs, update=True)
        assert ledger.reader.batch("b").settled is not bool(rounds)
        assert list(map(len, ledger.work())) == rounds


def test_the_links_that_the_first_release_left_out_are_restored(ledger):
    ledger.add("a", "x")
    ledger.work()
    ledger.add("b", after("by-id", "a/x"), after("by-batch", "a"))
    ledger.work()
    (barrier,) = ledger.store.get("lrange", "gates:b", 0, -1)
    for key in ("children:a/x", f"children:{barrier}", "barriers:a"):
        ledger.store.get("delete", key)
    ledger.store.get("hdel", f"gate:{barrier}", "target")
    ledger.store.get("set", "format", 1)
    ledger.store.check_format()
    restore_links(ledger.store)
    ledger.add("a", {"name": "x", "command": "new"}, update=True)
    assert ledger.work() == [["a/x"], ["b/by-batch", "b/by-id"]]
    assert ledger.add("a", "y").stale == ["b/by-batch"]
