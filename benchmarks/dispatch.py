"""Dispatch when the jobs are not one batch of identical ones. Each case also runs at ten times its size."""

import csv
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.messages import lose_messages
from tests.support.slow_disk import slow_disk as slow_down

from .pool import pool, wait_for

_MB = 1e6
_SUBMITS = """
import sys, time, pilotq
with pilotq.Client() as client:
    began = time.perf_counter()
    for number in range(int(sys.argv[1])):
        batch = client.submit(pilotq.Job(["/bin/true"], name=str(number)), batch=sys.argv[2])
    print(time.perf_counter() - began)
    assert batch.wait()
"""


def many_shapes(rounds):
    """2,000 x /bin/true, each with its own memory and time, beside the same table with one shape."""
    figures, rng = {}, random.Random(1)
    with pool(8) as running:
        for count in (2000, 20_000):
            rows = [(f"{20 * 204.8 ** rng.random():.0f}M", f"{10 * 7920 ** rng.random():.0f}s") for _ in range(count)]
            for name, cells in {"many": rows, "one": [("20M", "10s")] * count}.items():
                with open(running.dir / f"{name}.csv", "w") as file:
                    csv.writer(file).writerows([("memory", "time"), *cells])
            line = "run --each {}.csv --memory {{memory}} --time {{time}} -- /bin/true"
            times = [
                [running.time(line.format(name)) for name in ("one", "many")]
                for _ in range(rounds if count < 10_000 else 1)
            ]
            one, many = map(statistics.median, zip(*times, strict=True))
            figures |= {
                f"jobs per second, {count:,}": count / many,
                f"per cent of one shape, {count:,}": 100 * one / many,
            }
            figures[f"queues, {count:,}"] = running.reader.store.get("scard", "lanes:local")
            figures[f"scheduler MB, {count:,}"] = running.process("scheduler").memory_info().rss / _MB
    return figures


def late_batch(rounds):
    """10 x sleep 1 behind 20,000 others on 4 slots, after a quick batch has used the same queue."""
    figures = {}
    with pool(4) as running:
        for count in (20_000, 200_000):
            running.time("run --array 1-500 -- /bin/true")
            running.time(f"submit --batch b{count} --array 1-{count} -- sleep 1")
            wait_for(lambda count=count: running.reader.batch(f"b{count}").counts["done"] >= 4)
            figures[f"seconds for the 10, behind {count:,}"] = running.time("run --array 1-10 -- sleep 1")
            running.time(f"cancel b{count}")
    return figures


def lost_messages(rounds):
    """Three work messages are taken away from a batch of sleep 0.3 on 8 slots. The lease is 60 s."""
    return {f"seconds until they are done, of {count:,}": _after_loss(count) for count in (20_000, 200_000)}


def _after_loss(count):
    with pool(8) as running:
        reader = running.reader
        running.time(f"submit --batch b --array 1-{count} -- sleep 0.3")
        wait_for(lambda: reader.batch("b").counts["done"])
        lost, began = lose_messages(reader.store.contact, 3), time.perf_counter()
        wait_for(lambda: {job.state for job in reader.jobs(lost)} == {"done"})
        return time.perf_counter() - began


def single_submits(rounds):
    """2,000 calls of Client.submit with one job each, while those jobs run."""
    figures = {}
    with pool(8) as running:
        for count in (2000, 20_000):
            before, argv = running.redis_bytes(), [sys.executable, "-c", _SUBMITS, str(count), f"b{count}"]
            seconds = float(subprocess.check_output(argv, cwd=running.dir, env=running.env))
            figures[f"calls per second, {count:,}"] = count / seconds
            figures[f"Redis MB, {count:,}"] = (running.redis_bytes() - before) / _MB
    return figures


def slow_disk(rounds):
    """4,000 x /bin/true with $PILOTQ_HOME on a disk whose fsync takes 10 ms, and then a stall of 30 s."""
    with tempfile.TemporaryDirectory() as build, pool(8) as local:
        slow_folder = Path(build, "slow")
        slow_folder.mkdir()
        variables, stall = slow_down(Path(build), slow_folder, 0.01)
        with pool(8, env=variables | {"PILOTQ_HOME": str(slow_folder)}) as slow:
            figures = {}
            for count in (4000, 40_000):
                line = f"run --array 1-{count} -- /bin/true"
                times = [[one.time(line) for one in (local, slow)] for _ in range(rounds if count < 10_000 else 1)]
                fast, slowed = map(statistics.median, zip(*times, strict=True))
                figures[f"per cent of the local rate, {count:,}"] = 100 * fast / slowed
            return figures | _through_a_stall(slow, stall)


def _through_a_stall(running, stall):
    command = running.start("run --batch stalled --array 1-400 -- sh -c", "echo {index}; sleep 0.2")
    wait_for(lambda: (batch := running.reader.batch("stalled")) and batch.counts["done"] > 50)
    stall.touch()
    time.sleep(30)
    stall.unlink()
    if command.wait():
        raise RuntimeError("the run failed")
    events = running.reader.store.get("xrange", "events")
    lost = sum(fields["event"] == "agent lost" for _, fields in events)
    return {"leases lost in the stall": lost, "jobs requeued": int(running.reader.batch("stalled").number("requeues"))}


def start_up(rounds):
    """Seconds from `pilotq run` to its first job, and for `status`, beside Python importing click and redis."""
    with pool(8) as running:
        samples = []
        for _ in range(3 * rounds):
            began = time.time()
            running.time("run -- sh -c", "date +%s.%N > started")
            first_job, began = float((running.dir / "started").read_text()) - began, time.time()
            subprocess.run([sys.executable, "-c", "import click, redis"], check=True, env=os.environ)
            samples.append((first_job, time.time() - began, running.time("status")))
    return dict(
        zip(("first job", "imports", "status"), map(statistics.median, zip(*samples, strict=True)), strict=True)
    )
