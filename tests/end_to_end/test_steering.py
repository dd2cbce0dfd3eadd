"""Changing a campaign while it runs."""

import json

import pytest

from pilotq import BadInput, Client, Job
from support.basics import wait_for
from support.recount import Dump, discrepancies


def test_a_paused_batch_starts_nothing_gives_its_block_back_and_goes_on_when_resumed(lab):
    lab.local(cores=2)
    run = lab.start("run --batch b --array 1-6 -- sh -c", f"echo {{index}} >> began; {lab.until()}")
    lab.wait_until("b", running=2)
    assert "with 2 running jobs" in lab.run("pause b").stderr
    lab.open()
    wait_for(lambda: not lab.reader.live_blocks("local"), "the block to go")
    assert len(lab.lines("began")) == lab.reader.batch("b").counts["done"] == 2
    assert "pilotq resume b" in lab.run("why b").stdout and run.poll() is None
    lab.run("retry b")
    assert "paused" in lab.run("wait b", status=1).stderr
    lab.run("resume b")
    assert run.wait(60) == 0 and len(lab.lines("began")) == 6


def test_change_reaches_only_the_selected_jobs_that_have_not_started(lab):
    lab.local(cores=2)
    lab.write("t.csv", "Sample,kind\n" + "".join(f"s{number},{'ab'[number % 2]}\n" for number in range(6)))
    script = f"{lab.until()}; echo {{sample}} $PILOTQ_CORES >> ran"
    lab.run("submit --batch b --each t.csv --name {sample} --max-running 1 -- sh -c", script)
    lab.wait_until("b", running=1)
    assert "pilotq change b" in lab.run("retry b --cores 2", status=1).stderr
    assert "no site can run" in lab.run("change b --cores 3", status=2).stderr
    assert "changed 2 jobs" in lab.run("change b --where KIND=a --cores 2 --priority 1").stderr
    assert "cancelled 1 job" in lab.run("cancel b --state pending --name *5").stderr
    assert "may run at a time" in lab.run("why b").stdout
    assert "timed out" in lab.run("wait b --timeout 0.1s", status=124).stderr
    lab.open()
    lab.run("wait b", status=1)
    assert lab.lines("ran") == ["s0 1", "s2 2", "s4 2", "s1 1", "s3 1"]
    assert "forgot 1 job" in lab.run("forget b --state cancelled").stderr
    lab.run("wait b b/s0")
    assert (
        "1 that it already has"
        in lab.run("submit --batch b --name s2 --cores 2 -- sh -c", script.replace("{sample}", "s2")).stderr
    )
    assert not discrepancies(Dump.of(lab.reader.store))
    for line, status, said in [
        ("change b --time 1m", 1, "no job of b is waiting or pending or skipped; it has 5 done"),
        ("logs b --name x*", 0, "has a name like x*; its names include s0, s1"),
        ("jobs b --where kind=c", 0, "none has kind=c; found: a, b"),
        ("forget b --exit-code 3", 1, "none exited with 3; found: 0"),
        ("retry b --state done --where kinf=a", 2, "did you mean 'kind'?"),
        ("retry b --state running", 2, "use `pilotq change`"),
    ]:
        assert said in lab.run(line, status=status).stderr


def test_on_end_runs_once_when_the_batch_pauses_itself_and_once_when_it_ends(lab):
    lab.local(cores=1)
    hook = (
        'echo "$PILOTQ_BATCH $PILOTQ_STATE $PILOTQ_DONE $PILOTQ_FAILED $PILOTQ_TOTAL $MINE$PILOTQ_REDIS_URL" >> ended'
    )
    words = ["--on-end", hook, "--", "sh", "-c", "sleep 0.3; test -e open"]
    lab.run("run --batch b --array 1-3%1 --max-fails 1", *words, status=1, env=lab.env | {"MINE": "$(x) y"})
    wait_for(lambda: lab.lines("ended") == ["b paused 0 1 3 $(x) y"], "the first run")
    lab.open()
    lab.run("retry b")
    wait_for(lambda: lab.lines("ended")[1:] == ["b done 3 0 3 $(x) y"], "the second run")
    # A scheduler that died just after it started the command would find it due again.
    store, (log, *_) = lab.reader.store, sorted((lab.home / "logs/on-end").iterdir())
    again = {"batch": "b", "number": int(log.stem.rpartition("-")[2]), "on_end": lab.reader.batch("b").fields["on_end"]}
    counts = dict.fromkeys(("total", "done", "failed", "cancelled", "skipped", "paused"), 0)
    store.command("RPUSH", "hooks", json.dumps(again | counts))
    store.command("PUBLISH", "hooks", "")
    lab.run("run --batch b --array 1-3%1 --max-fails 1", *words)
    wait_for(lambda: not store.get("llen", "hooks"), "the scheduler")
    assert len(lab.lines("ended")) == 2


def test_a_running_job_is_replaced_and_the_job_after_it_sees_only_the_new_one(lab):
    def jobs(first):
        return lab.jsonl([{"name": "a", "command": first}, {"name": "b", "command": "cat out", "after": ["a"]}])

    lab.run("submit --batch b", jobs("echo old; sleep 987; echo old > out"))
    lab.wait_until("b", running=1)
    assert (
        lab.run("run --batch b --update --dry-run", jobs("echo new > out")).stdout == "rerun: b/a has another command\n"
    )
    assert lab.run("run --batch b --update jobs.jsonl").stdout == "new\n"
    wait_for(lambda: not lab.processes("sleep 987"), "the old run to be killed")
    assert lab.run("logs b/a --attempt 1").stdout == "old\n"
    assert "retrying 2 jobs" in lab.run("retry b/a --state done").stderr
    lab.run("wait b")
    assert [job["attempts"] for job in lab.jobs("b").values()] == [3, 2]
    lab.run("run --batch b --update", jobs("false"), status=1)
    assert lab.run("logs b/b").stdout == "" and lab.run("logs b/b --attempt 2").stdout == "new\n"


def test_all_of_it_works_from_python(inside, caplog):
    def jobs(count):
        made = [Job(f"{inside.until()}; echo '{{\"n\": {n}}}' > $PILOTQ_RESULT", name=f"n{n}") for n in range(count)]
        return [*made, Job("true", name="merge", after_any=["n*"])]

    with Client() as client:
        batch = client.submit(jobs(3), "b", max_running=1)
        inside.wait_until("b", running=1)
        batch.pause()
        assert batch.change(name="n*", memory="1G") == 2 and batch.cancel(name="n2") == 1
        assert batch.change(max_running=0) == 0 and batch.cancel(name="x") == 0 and "has a name like x" in caplog.text
        with pytest.raises(BadInput, match="n1 is"):
            batch.forget(name="n1")
        with pytest.raises(BadInput, match="where is empty"):
            batch.forget(where={})
        batch.resume()
        inside.wait_until("b", running=2)
        with pytest.raises(TimeoutError):
            client.wait([batch], timeout=0.1)
        inside.open()
        assert not client.wait(["b"])
        batch.forget(states=["cancelled"])
        assert client.submit(jobs(4), "b", update=True, dry_run=True).rerun == ["b/merge"]
        assert client.submit(jobs(4), "b", update=True).wait()
        found = [(one.result, one.memory) for one in batch.results(name="n*", sort="-n")]
        assert found == [({"n": 3}, None), ({"n": 2}, None), ({"n": 1}, 1 << 30), ({"n": 0}, None)]
        assert batch.retry(states=["done"], where={"n": 1}) == 2 and batch.wait()
        assert sum(request["jobs"] for request in batch.usage()["requests"]) == 5


def test_every_job_that_started_before_a_cancel_counts_its_attempt(lab):
    lab.run("submit --batch b --array 1-20000 -- sh -c", "echo {index} >> ran")
    wait_for(lambda: len(lab.lines("ran")) > 300, "a steady flow")
    lab.run("cancel b")
    lab.run("wait b", status=1)
    assert {lab.reader.job(f"b/{name}").fields.get("attempts") for name in lab.lines("ran")} == {"1"}


def test_a_retry_comes_first_in_a_batch_that_halts_at_failures(lab):
    line = "run --array 1-9 --max-running 1 --max-fails 1 --retries 1 -- sh -c"
    lab.run(line, "echo {index} >> ran; [ {index} != 2 ]", status=1)
    assert lab.lines("ran") == ["1", "2", "2"]
