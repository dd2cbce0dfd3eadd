"""Which job gets a core that comes free, and what `why` says of the others."""

import contextlib
import subprocess
from random import Random

import psutil
import pytest

from pilotq.scheduler.dispatch.work_queues import MOST_QUEUES
from support.basics import wait_for
from support.messages import lose_messages


def test_a_few_jobs_behind_many_start_as_cores_come_free_and_each_batch_keeps_its_order(lab):
    lab.local(cores=1)
    lab.run("submit --batch many --array 1-2000 -- sh -c", f"{lab.until()}; echo many {{index}} >> order; sleep 0.3")
    wait_for(lambda: lab.reader.batch("many").counts["queued"] > 100, "a full window")
    lab.run("submit --batch few --array 1-5 -- sh -c", "echo few {index} >> order; sleep 0.3")
    wait_for(lambda: lab.reader.batch("many").counts["queued"] < 10, "the recall")
    lab.open()
    lab.run("wait few")
    started = [line.split() for line in lab.lines("order")]
    many = [int(index) for batch, index in started[: started.index(["few", "5"])] if batch == "many"]
    assert many == list(range(1, len(many) + 1)) and len(many) <= 12
    assert [index for batch, index in started if batch == "few"] == list("12345")


def test_jobs_whose_messages_are_lost_run_long_before_the_backlog_has(lab):
    lab.local(cores=8, lease="8s")
    lab.run("submit --batch b --array 1-20000 -- sh -c", f"{lab.until()}; sleep 0.3")
    lab.wait_until("b", running=8)
    lost = lose_messages(lab.contact, 3)
    lab.open()
    wait_for(lambda: {job.state for job in lab.reader.jobs(lost)} == {"done"}, "the lost jobs", 120)
    assert lab.reader.batch("b").counts["done"] < 1000
    assert {job.fields["attempts"] for job in lab.reader.jobs(lost)} == {"1"}


def test_why_names_the_resource_that_is_short_who_has_it_and_who_is_ahead(lab):
    lab.local(cores=8, gpus_per_node=2, memory_per_node="4G")
    lab.run("submit --batch train --array 1-2 --gpus 1 --memory 2G --time 10m -- sh -c", lab.until())
    lab.wait_until("train", running=2)
    lab.run("submit --batch urgent --array 1-4 --gpus 1 --time 5m --priority 1 -- true")
    lab.run("submit --batch mine --gpus 1 -- true")
    lab.run("submit --batch large --memory 1G --priority 2 -- true")
    assert "4G of 4G of memory are taken, all by the batch train; the next" in lab.run("why large").stdout
    lab.run("cancel large")
    said = " ".join(lab.run("why mine").stdout.split())
    assert "2 of 2 GPUs are busy, all by the batch train; the batch urgent has a higher priority" in said
    assert "the next should start within about 20m" in said


def test_jobs_of_many_shapes_use_few_queues_and_each_gets_its_own_memory(lab):
    lab.local(cores=8, memory_per_node="8G")
    rng = Random(1)
    jobs = [
        {"command": ["true"], "memory": rng.randint(20, 4096) << 20, "time": rng.randint(10, 80000)} for _ in range(300)
    ]
    lab.run("run --batch b", lab.jsonl(jobs))
    assert lab.reader.store.get("scard", "lanes:local") <= 12
    # These round up to 2G each, but seven of them fit together.
    meet = "echo >> met; until [ $(wc -l < met) -ge 7 ]; do sleep 0.1; done"
    large = [{"command": meet, "memory": (1030 + number) << 20, "timeout": 60} for number in range(7)]
    lab.run("run --batch c", lab.jsonl(jobs[:60] + large))


def test_more_kinds_of_job_than_a_site_has_queues_all_run(lab):
    lab.local(cores=40)
    run = lab.start("run --batch b", lab.jsonl({"command": ["true"], "cores": cores} for cores in range(1, 41)))
    while run.poll() is None:
        assert lab.reader.store.get("scard", "lanes:local") <= MOST_QUEUES
        with contextlib.suppress(subprocess.TimeoutExpired):
            run.wait(0.05)
    assert run.returncode == 0


@pytest.mark.parametrize("order", [1, -1], ids=["longest last", "longest first"])
def test_a_job_runs_on_an_agent_that_only_its_rounded_time_would_exceed(lab, order):
    lab.configure(mine={"lrm": "manual"})
    times = [*range(1, 41), 2500, 4000][::order]
    lab.run("submit --batch b", lab.jsonl({"name": time, "command": ["true"], "time": time} for time in times))
    lab.wait_until("b", queued=42)
    lab.start("agent --site mine --cores 2 --walltime 1h")
    lab.wait_until("b", done=41)
    assert lab.jobs("b")["4000"]["attempts"] == 0


def test_batches_of_different_shapes_share_the_cores(lab):
    lab.local(cores=8)
    lab.run("submit --batch wide --array 1-2000 --cores 2 --time 1h -- sleep 0.5")
    lab.wait_until("wide", running=4)
    lab.run("submit --batch narrow --array 1-2000 -- sleep 0.5")
    wait_for(lambda: lab.reader.batch("narrow").counts["done"] >= 8, "the second batch to start")
    before = [lab.reader.batch(name).number("core_seconds") for name in ("wide", "narrow")]
    wait_for(lambda: lab.reader.batch("narrow").counts["done"] >= 48, "it to go on")
    wide, narrow = (
        lab.reader.batch(name).number("core_seconds") - then
        for name, then in zip(("wide", "narrow"), before, strict=True)
    )
    assert 0.5 < wide / narrow < 2


def test_a_batch_gets_its_share_after_an_agent_has_left_cores_idle_for_a_while(lab):
    lab.configure(mine={"lrm": "manual"})
    agent = psutil.Process(lab.start("agent --site mine --cores 8").pid)
    lab.run("submit --batch wide --array 1-2000 --cores 2 -- sleep 0.3")
    wait_for(lambda: lab.reader.batch("wide").counts["done"] >= 8, "their run time to be known")
    lab.run("pause wide")
    lab.wait_until("wide", running=0, queued=0)
    agent.suspend()
    lab.run("submit --batch narrow --array 1-2000 -- sleep 0.3")
    wait_for(lambda: lab.reader.batch("narrow").counts["queued"], "the narrow jobs to be queued")
    since = lab.reader.store.now()
    wait_for(lambda: lab.reader.store.now() > since + 1.5, "the scheduler to take their queue for blocked")
    lab.run("resume wide")
    wait_for(lambda: lab.reader.batch("wide").counts["queued"], "the wide jobs to be queued")
    agent.resume()
    wait_for(lambda: lab.reader.batch("narrow").counts["done"] >= 24, "the narrow jobs to get cores")
    assert lab.reader.batch("wide").counts["done"] < 200


def test_a_batch_that_no_agent_can_take_keeps_no_cores_from_another(lab):
    lab.configure(mine={"lrm": "manual"})
    lab.run("submit --batch long --array 1-100 --time 5h -- true")
    lab.run("submit --batch short --array 1-100 --time 1m -- sh -c", lab.until())
    lab.start("agent --site mine --cores 6 --walltime 1h")
    lab.wait_until("short", running=6)
