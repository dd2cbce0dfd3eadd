"""The checker must fail a pilotq that is broken on purpose."""

import shutil

from support.basics import ROOT, wait_for
from support.faults.checker import Strike, judge
from support.faults.trial import conclude
from support.faults.workload import Task
from support.recount import Dump

# A file, text in it, what is put before that text, and what the checker must then say.
BREAKS = [
    (
        "ledger/lua/library/dependencies.lua",
        "  if job.state ~= JobState.WAITING or",
        "if job._id == 'b/early' and job.state == 'waiting' then move(job, 'ready') end",
        "b/early started before its parent b/slow was done",
    ),
    (
        "ledger/lua/agent/sync.lua",
        "    hand_over(job, agent._id)\n    if not assign_peers",
        "if id == 'b/dropped' then return move(job, 'done') end",
        "b/dropped is done after 0 whole runs",
    ),
    (
        "ledger/lua/library/results.lua",
        "  local outcome = result.outcome",
        "if job._id == 'b/doubled' and not job.requeues then return requeue(job, 'lost', {text = ''}, ended_at) end",
        "b/doubled ran again although its agent was not lost",
    ),
    (
        "ledger/lua/library/jobs.lua",
        "    announce_end(job)",
        "if job._id == 'b/twice' then announce_end(job) end",
        "b/twice is done, and has ended 2 times",
    ),
    (
        "ledger/lua/library/jobs.lua",
        "    announce_end(job)",
        "if job._id == 'b/slow' then add(batch_of(job), 'failed', 1) end",
        "batch b failed is 1, and a recount gives 0",
    ),
    (
        "ledger/lua/library/results.lua",
        "  local outcome = result.outcome",
        "if job._id == 'b/mute' then set(job, 'log_last', nil) end",
        "b/mute is done, and its output is not that of a whole run",
    ),
    (
        "ledger/lua/scheduler/block.lua",
        "move_block(block, request.state)",
        "if request.state == 'ended' then request.state = 'ending' end",
        "is left over",
    ),
    (
        "scheduler/__main__.py",
        "    sys.stderr.flush()",
        "    os.spawnlp(os.P_NOWAIT, 'sleep', 'sleep', '1000')",
        "a process is left over: ['sleep', '1000']",
    ),
]


def test_each_break_is_found(lab, tmp_path):
    copy = tmp_path / "broken" / "pilotq"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "tests", "docs", "benchmarks", "build", "site"))
    for name, text, addition, _ in BREAKS:
        source = (copy / name).read_text()
        assert source.count(text) == 1, f"{name} has changed"
        (copy / name).write_text(source.replace(text, f"{addition}\n{text}"))
    # No block of this copy ever ends, and `down` would wait long for that.
    policy, patience = copy / "client/hosting/policy.py", "_RELEASE_SECONDS = 90.0"
    assert patience in policy.read_text()
    policy.write_text(policy.read_text().replace(patience, "_RELEASE_SECONDS = 3.0"))
    lab.env["PYTHONPATH"] = str(copy.parent)
    lab.local(cores=8)
    tasks = [Task("b/slow", 2), Task("b/early", parents=("b/slow",))]
    tasks += (Task(f"b/{name}") for name in ("dropped", "doubled", "twice", "mute", "sound"))
    lab.run("submit --batch b", lab.jsonl(task.job() for task in tasks))
    problems = conclude(lab, lab.reader.store, tasks, [], process_patience=0.5).problems
    del lab.env["PYTHONPATH"]  # Closing the lab may start a scheduler, which must not leave a process too.
    for process in lab.processes("sleep 1000"):
        process.kill()
    for *_, finding in BREAKS:
        assert any(finding in problem for problem in problems), problems
    assert any(problem.startswith("block ") for problem in problems)
    assert not any("b/sound" in problem for problem in problems)


def test_a_rerun_is_excused_only_by_a_strike_on_its_agent_at_that_time():
    witness = ["start b/j 11 1 100", "start b/j 12 2 110", "end b/j 12 2 111"]

    def unexcused(*strikes):
        verdict = judge([Task("b/j")], witness, strikes, Dump())
        assert "b/j is lost, and should be done" in verdict.problems
        return not verdict.reruns and any("ran again" in problem for problem in verdict.problems)

    assert not unexcused(Strike("kill agent", 1, 104, 105))
    assert unexcused() and unexcused(Strike("kill agent", 3, 104, 105)) and unexcused(Strike("kill agent", 1, 90, 91))


def test_a_job_that_is_done_although_its_work_was_killed_is_found(lab):
    tasks = [Task("b/j", 1000)]
    lab.run("submit --batch b", lab.jsonl(task.job() for task in tasks))
    wait_for(lambda: [one for one in lab.processes("sleep 1000") if one.name() == "sleep"])[0].terminate()
    assert "b/j is done after 0 whole runs, and needs 1" in conclude(lab, lab.reader.store, tasks, []).problems
