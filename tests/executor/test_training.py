"""Progress, killing, retries for some causes, and the job's fields that calls take."""

import concurrent.futures
import contextlib
import json
import math
import os
import sqlite3
import sys
import time

import pytest

import pilotq
from pilotq import BadInput, Client, Executor, Job
from support.basics import wait_for
from support.scripts import build_image


def test_a_calls_progress_is_seen_and_kept_when_it_is_killed_or_fails(inside):
    def train(last):
        for epoch in range(10**9):
            pilotq.report(epoch=epoch, loss=math.nan)
            1 / (last - epoch)

    with Executor(name="trial", params={"rate": 0.1}) as pool:
        endless, failing = pool.submit(train, -1), pool.submit(train, 3)
        assert wait_for(endless.progress)["loss"] is None and failing.exception()
        (row,) = inside.rows("jobs last --state running --where rate=0.1 --sort epoch")
        assert row["name"] == "trial" and row["progress"]["epoch"] > 0
        assert "epoch=" in inside.run("jobs last").stdout and ",epoch," in inside.run("jobs last --csv").stdout
        assert endless.kill() and endless.cancelled() and concurrent.futures.wait([endless], 0).done
        assert isinstance(failing.exception(), ZeroDivisionError) and not failing.kill()
        inside.wait_until(row["id"].partition("/")[0], cancelled=1, failed=1)
    assert endless.progress()["epoch"] >= row["progress"]["epoch"] and failing.progress()["epoch"] == 3


def test_a_commands_progress_reaches_the_ledger_only_now_and_then(inside):
    rewrite = 'n=0; while :; do n=$((n + 1)); echo "{\\"step\\": $n}" > new; mv new $PILOTQ_RESULT; done'
    with Client() as client:
        batch = client.submit(Job(rewrite, params={"size": 3}), batch="b")
        seen, began = set(), time.monotonic()

        def has_three():
            seen.add((next(batch.results()).progress or {}).get("step"))
            return len(seen - {None}) == 3

        wait_for(has_three)
        assert time.monotonic() - began > 3.5
        batch.cancel()
        wait_for(lambda: "stopping" not in inside.reader.job("b/1").fields)
        (job,) = batch.results()
        assert job.progress["step"] >= max(seen - {None}) and job.result is None and job.params == {"size": "3"}
        inside.run("archive b b.db")
    with contextlib.closing(sqlite3.connect("b.db")) as archive:
        assert json.loads(*archive.execute("select progress from jobs").fetchone()) == job.progress


def test_only_the_named_causes_are_retried(inside):
    inside.run("run --batch b --retries 2 --retry-on 75,76 --param code=1,75 -- sh -c 'exit {code}'", status=1)
    assert [job["attempts"] for job in inside.jobs("b").values()] == [1, 3]

    def fail(kind):
        if os.environ["PILOTQ_ATTEMPT"] == "1":
            raise kind or os._exit(9)
        return "again"

    with Executor(retries=1, retry_on=[OSError, 9]) as pool:
        futures = [pool.submit(fail, kind) for kind in (TimeoutError, None, KeyError)]
        assert [one.result() for one in futures[:2]] == ["again"] * 2 and isinstance(futures[2].exception(), KeyError)
    for fields in ({"retry_on": [3]}, {"retries": 1, "retry_on": ["OSError"]}, {"retries": 1, "retry_on": [0]}):
        with pytest.raises(BadInput, match="retry_on"):
            Job("true", **fields)


def test_what_calls_print_reaches_the_terminal_while_they_run(lab):
    script = """
        import os, sys, time, pilotq
        class Mine(OSError):
            def __init__(self, code, place):
                super().__init__(f"code {code}")
                self.place, self.file = place, open(os.devnull, "w")
        def talk():
            print("early")
            while "early" not in open("printed").read():
                time.sleep(0.05)
            print("late", file=sys.stderr)
            raise Mine(3, "here")
        sys.stdout = sys.stderr = open("printed", "a")
        with pilotq.Executor() as pool:
            error = pool.submit(talk).exception()
            print(type(error) is Mine, error, error.place)
            pool.options(stdout="{name}.txt", name="quiet").submit(print, "apart").result()
    """
    lab.python(script)
    assert lab.lines("printed") == ["early", "late", "True code 3 here"] and lab.lines("quiet.txt") == ["apart"]


def test_calls_take_a_setup(inside):
    with Executor(setup="export LOADED=1") as pool:
        views = (pool, pool.options(setup="export LOADED=2"), pool)
        assert [view.submit(os.getenv, "LOADED").result() for view in views] == ["1", "2", "1"]
        assert "setup failed" in str(pool.options(setup="false").submit(int).exception())


def test_calls_run_in_a_container(lab, tmp_path):
    image = build_image(lab, tmp_path)
    # The image is tiny, so it borrows this machine's Python.
    folders = {"/usr", "/lib", sys.prefix, sys.base_prefix}
    lab.env["APPTAINER_BIND"] = ",".join(sorted(folders))
    script = f"""
        import pilotq
        with pilotq.Executor(container={str(image)!r}) as pool:
            print(pool.submit(lambda data: (open("/in-image").read().strip(), len(data)), bytes(100_000)).result())
    """
    assert lab.python(script) == "('inside', 100000)\n"
