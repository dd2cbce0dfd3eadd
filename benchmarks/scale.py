"""What a million queued jobs, and a fan of 100,000, cost."""

import concurrent.futures
import contextlib
import statistics
import time

import psutil

from .pool import pool, wait_for

_MB = 1e6


def million(rounds):
    """--array 1-1000000 beside --array 1-10000."""
    with pool(8) as running:
        few, many = (_queued(running, count, rounds) for count in (10_000, 1_000_000))
    return {f"{figure}, {size}": each[figure] for figure in many for size, each in (("10,000", few), ("million", many))}


def fan(rounds):
    """One job, N after it, and one after those, for N of 10,000 and 100,000."""
    figures = {}
    with pool(8) as running:
        for count in (10_000, 100_000):
            jobs = [{"name": "first"}, *({"name": str(n), "after": ["first"]} for n in range(count))]
            jobs.append({"name": "last", "after": [str(n) for n in range(count)]})
            before = running.redis_bytes()
            file = running.jsonl(job | {"command": ["/bin/true"]} for job in jobs)
            seconds, client, redis = _watched(running, "run --batch fan", file)
            figures |= {f"seconds, {count:,}": seconds, f"client MB, {count:,}": client / _MB}
            figures[f"Redis MB, {count:,}"] = (redis - before) / _MB
            running.time("forget fan")
    return figures


def _queued(running, count, rounds):
    """A job that takes every core holds the rest back until they are all stored."""
    gate, batch, reader = running.dir / f"gate-{count}", f"b{count}", running.reader
    running.time("submit --cores 8 -- sh -c", f"until [ -e {gate.name} ]; do sleep 0.2; done")
    wait_for(lambda: reader.counts()["running"])
    seconds, client, redis = _watched(running, f"submit --batch {batch} --array 1-{count} -- /bin/true")
    figures = {"seconds to store": seconds, "client MB": client / _MB, "Redis MB": redis / _MB}
    for line in ("status", f"why {batch}"):
        figures[f"{line.split()[0]} seconds"] = statistics.median(running.time(line) for _ in range(2 * rounds + 1))
    gate.touch()
    figures["jobs per second"] = _rate(reader, batch)
    figures["RabbitMQ MB"] = running.rabbitmq_bytes() / _MB
    with concurrent.futures.ThreadPoolExecutor() as threads:
        cancelling = threads.submit(running.time, f"cancel {batch}")
        figures["longest wait for Redis while cancelling, seconds"] = _longest_wait(reader, batch)
        figures["seconds to cancel"] = cancelling.result()
    return figures


def _rate(reader, batch):
    def done_at(least):
        done = wait_for(lambda: (done := reader.batch(batch).counts["done"]) >= least and done)
        return done, time.perf_counter()

    (first, began), (last, ended) = done_at(1000), done_at(8000)
    return (last - first) / (ended - began)


def _longest_wait(reader, batch):
    """Redis does one thing at a time, so a heartbeat would wait as long as this read does."""
    longest, unfinished = 0.0, True
    while unfinished:
        began = time.perf_counter()
        unfinished = reader.batch(batch).unfinished
        longest = max(longest, time.perf_counter() - began)
        time.sleep(0.005)
    return longest


def _watched(running, line, *more):
    """The command's seconds, and the most memory that it and Redis had."""
    began, command, client, redis = time.perf_counter(), running.start(line, *more), 0, 0
    server = running.reader.store.redis
    while command.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            client = max(client, psutil.Process(command.pid).memory_info().rss)
        redis = max(redis, server.info("memory")["used_memory"])
        time.sleep(0.05)
    if command.returncode:
        raise RuntimeError(f"pilotq {line} exited {command.returncode}")
    return time.perf_counter() - began, client, max(redis, running.redis_bytes())
