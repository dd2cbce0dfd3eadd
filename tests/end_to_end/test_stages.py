"""Stages: what is learned of each kind of job, which goes first, and the forecasts."""

import time

import pytest

from pilotq.config.jobs.program import program_of
from pilotq.scheduler.planning.demand.limits import by_stage
from support.recount import Dump, discrepancies


@pytest.mark.parametrize(
    ("command", "program"),
    [
        (["/opt/bin/blastp", "-query", "a"], "blastp"),
        (["python3.11", "-u", "steps/train_12.py", "3"], "train_.py"),
        ("cd run7 && OMP_NUM_THREADS=4 ./simulate 7", "simulate"),
        (["bash", "-c", "samtools sort a | gzip"], "samtools"),
        (["sh"], ""),
    ],
)
def test_the_program_of_a_job(command, program):
    assert program_of({"command": command}) == program


def test_the_longest_chain_goes_first_even_if_it_is_submitted_last(lab):
    lab.local(cores=2)
    singles = [{"name": f"s{n}", "command": ["sleep", "0.3"]} for n in range(30)]
    chain = [{"name": f"c{n}", "command": ["sleep", "0.3"], "after": [f"c{n - 1}"] if n else []} for n in range(4)]
    lab.run("run --batch b", lab.jsonl(singles + chain))
    order = [job["name"] for job in sorted(lab.jobs("b").values(), key=lambda job: job["started"])]
    assert order.index("c0") < 2 and order.index("c2") < 22


def test_jobs_of_different_programs_start_in_the_order_of_their_file_and_can_be_cancelled(lab):
    lab.local(cores=1)
    lines = [
        f"{('echo', 'printf', 'expr')[number % 3]} {number + 1} >/dev/null; echo {number} >> order"
        for number in range(12)
    ]
    # Without the limit, jobs are prefetched, and lose their place if the one before them stalls for a second.
    lab.run("run --max-running 1", lab.write("jobs", "\n".join(lines)))
    assert lab.lines("order") == [str(number) for number in range(12)]
    lab.run("submit --batch b --max-running 1", lab.write("jobs", "\n".join([lab.until(), *lines * 40])))
    lab.run("cancel b")
    lab.wait_until("b", cancelled=481)
    assert not discrepancies(Dump.of(lab.reader.store))


def test_run_times_are_kept_for_each_program_and_serve_later_batches(lab):
    lab.local(cores=2)
    lab.run("run", lab.jsonl([{"command": ["sleep", "0.5"]}, {"command": ["true"]}]))
    held = [{"name": "held", "command": lab.until()}]
    later = [{"command": command, "after": ["held"]} for command in (["sleep", "1"], ["true"], ["false"])]
    lab.run("submit --batch b", lab.jsonl(held + later))
    groups = {group.stage.program: group for group in by_stage(lab.reader.snapshot(()).groups) if group.waiting}
    assert groups["true"].runs.mean < 0.5 <= groups["sleep"].runs.mean and groups["false"].runs.mean is None
    assert len({group.stage.after for group in groups.values()}) == 1 == len(groups["true"].stage.after)


def test_status_expects_a_finish_only_if_it_can_tell(lab):
    lab.local(cores=2)
    lab.run("submit --batch a --array 1-6 --time 10m -- sh -c", lab.until())
    lab.run("submit --batch b --after a --time 1h -- true")
    lab.run("submit --batch c --after b -- true")
    lab.wait_until("a", running=2)
    finishes = [lab.json(f"status {batch}")["expected_finish"] for batch in "abc"]
    assert finishes == [pytest.approx(time.time() + 1800, abs=60), pytest.approx(time.time() + 5400, abs=60), None]
    assert "expected to finish in about 1h30m (" in lab.run("status b").stdout


def test_plan_forecasts_each_goal_with_the_dependencies(lab):
    lab.configure(cluster={"lrm": "slurm", "cores_per_node": 8, "max_nodes": 100, "shared_nodes": True})
    jobs = [{"name": f"w{n}", "command": "a", "time": "10s"} for n in range(4000)]
    by_goal = lab.json("plan", lab.jsonl([*jobs, {"command": "b", "time": "30m", "after": ["w*"]}]))["forecast"]
    cheap, balanced, fast = (by_goal[goal] for goal in ("cheap", "balanced", "fast"))
    assert 1800 < fast["seconds"] < balanced["seconds"] < cheap["seconds"]
    assert fast["node_hours"] > balanced["node_hours"] > cheap["node_hours"] > (40_000 + 1800) / 8 / 3600
    assert lab.json("plan", lab.jsonl([{"command": "a"}]))["forecast"]["fast"] == {
        "seconds": None,
        "node_hours": None,
        "over_budget": False,
    }
    assert "no forecast" in lab.run("plan --after other --time 1m -- a").stdout
    lab.configure(cluster={"lrm": "slurm", "max_node_hours": 2})
    assert lab.run("plan --array 1-5 --time 30m -- a").stdout.count("over max_node_hours") == 3
