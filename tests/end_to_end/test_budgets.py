"""A batch's caps on hours, the command for a stall, and the hours by account, site and batch."""

import datetime
import math

import pytest

from support.basics import wait_for


def used(lab, kind="core"):
    return lab.reader.batch("b").number(f"{kind}_seconds")


@pytest.mark.parametrize("options", ["", "--time 1s", "--max-running 3"])
def test_a_batch_pauses_before_its_cap_and_goes_on_when_that_is_raised(lab, options):
    lab.local(cores=4)
    ran = lab.run(f"run --batch b --array 1-16 --max-core-hours 0.001 {options} -- sleep 0.5", status=1)
    assert "its next job would pass --max-core-hours 0.001" in ran.stderr
    assert 1 < used(lab) <= 3.6 + 0.5  # A job may take longer than any before it.
    assert "pilotq change b --max-core-hours" in lab.run("why b").stdout
    assert lab.json("status b")["expected_finish"] is None
    lab.run("change b --max-core-hours 1")
    lab.run("wait b")


def test_a_chain_does_not_slip_past_the_cap(lab):
    lab.local(cores=1)
    jobs = [{"name": f"j{n}", "command": "sleep 0.2", "after": [f"j{n - 1}"] * bool(n)} for n in range(30)]
    lab.run("run --batch b --max-core-hours 0.0003", lab.jsonl(jobs), status=1)
    assert lab.reader.batch("b").counts["done"] <= 5


def test_a_cap_on_gpu_hours_holds_only_jobs_with_gpus(lab):
    lab.configure(local={"lrm": "local", "cores_per_node": 2, "gpus_per_node": 1})
    jobs = [{"name": "cpu", "command": "true"}, {"name": "gpu", "command": "true", "gpus": 1, "time": "2h"}]
    ran = lab.run("run --batch b --max-gpu-hours 1", lab.jsonl(jobs), status=1)
    assert "--max-gpu-hours 1: 0 are used, and the job needs 2" in ran.stderr
    assert {name: job["state"] for name, job in lab.jobs("b").items()} == {"cpu": "done", "gpu": "ready"}
    lab.run("change b --max-gpu-hours none")
    lab.run("wait b")


@pytest.mark.parametrize("options", ["--max-core-hours -1", "--max-gpu-hours nan", "--on-stall 5 true"])
def test_bad_values_are_refused(lab, options):
    lab.local()
    assert options.split()[0][2:] in lab.run(f"submit {options} -- true", status=2).stderr


def test_the_command_for_a_stall_runs_once_and_gets_the_reason(lab):
    lab.configure(mine={"lrm": "manual"})
    lab.run("submit --batch b --on-stall 1s", 'echo "$PILOTQ_STATE: $PILOTQ_REASON" >> stalls', "--", "true")
    wait_for(lambda: lab.lines("stalls"))
    assert lab.lines("stalls") == ["stalled: at mine, no agent is running"]
    assert not lab.reader.store.get("exists", "stalls")
    assert "can't tell when it will finish: at mine, no agent is running" in lab.run("status b").stdout


def test_a_batch_that_runs_a_job_does_not_stall(lab):
    lab.local(cores=1)
    lab.run("submit --batch b --array 1-2 --on-stall 1h true -- sh -c", lab.until())
    lab.wait_until("b", running=1)
    assert not lab.reader.store.get("exists", "stalls")


def test_usage_is_divided_and_cut_to_a_period(lab):
    lab.configure(one={"lrm": "local"}, two={"lrm": "local"})
    lab.run("run --batch a --sites one -- sleep 0.3")
    lab.run("run --batch b --sites two -- sleep 0.3")
    block = next(block for block in lab.reader.blocks() if block.site == "one")
    lab.reader.store.get("hset", f"block:{block.id}", "account", "grant")  # A local site has none.
    lab.run("down")
    for column, names in (("site", {"one", "two"}), ("account", {"grant", None}), ("batch", {"a", "b"})):
        report = lab.json(f"usage --by {column} --since 1h")
        assert {row[column] for row in report["rows"]} == names
        total = sum(row["core_hours"]["total"] for row in report["rows"])
        assert total == pytest.approx(report["core_hours"]["total"], abs=5e-6)
    assert lab.json("usage --by site --until 2020-01-01")["rows"] == []
    assert "sleep, such as 1" in lab.run("usage a").stdout
    assert "is not a time" in lab.run("usage --since soon", status=2).stderr


def test_a_spent_budget_is_told_to_all_that_wait_for_it(lab):
    lab.run("submit --batch a --time 1s --max-core-hours 0.0004 --array 1-4 -- sleep 0.8")
    lab.run("submit --batch b --after a --time 1s -- true")
    lab.run("submit --batch c --after b --time 1s -- true")
    source = "import pilotq\nlist(pilotq.Client().batch('a').as_completed())"
    lab.python(source, status=1)
    assert lab.reader.batch("a").fields["max_core_hours"] == "0.0004" and lab.reader.batch("a").spent_budget
    status = lab.json("status c")
    assert status["expected_finish"] is None and "the batch a, which is paused" in status["held_up_by"]
    assert "pilotq change a --max-core-hours" in lab.run("why c").stdout


def test_a_period_has_the_hours_of_the_runs_within_it(lab):
    lab.local(idle_timeout="5m")
    lab.run("run --batch early --cores 4 -- sleep 2")
    between = datetime.datetime.fromtimestamp(math.ceil(lab.reader.store.now()))
    wait_for(lambda: lab.reader.store.now() > between.timestamp(), "the next second")
    lab.run("run --batch late -- sleep 1")
    assert len(lab.reader.blocks()) == 1

    def busy(*words):
        return 3600 * lab.json("usage", *words)["core_hours"]["busy"]

    for batch, option, other in (("early", "--until", "--since"), ("late", "--since", "--until")):
        assert busy(batch, other, between.isoformat()) == 0
        assert busy(batch, option, between.isoformat()) == pytest.approx(busy(batch), abs=0.02)
        assert busy(option, between.isoformat()) == pytest.approx(busy(batch), abs=0.02)
