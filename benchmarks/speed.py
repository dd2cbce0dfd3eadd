"""pilotq beside its peers. The runs alternate, and each figure is a median."""

import functools
import shutil
import statistics
from collections import defaultdict

from . import peers
from .pool import pool

_PARSL = ("parsl", "parsl_prefetching")
_PEERS = ("xargs", "hyperqueue", *_PARSL, "dask", *["taskvine"] * bool(shutil.which("vine_worker")))


def short_jobs(rounds):
    """4,000 x /bin/true on 8 slots, in jobs per second."""
    times = _commands(4000, 8, ["/bin/true"], _PEERS, rounds)
    return {name: 4000 / seconds for name, seconds in times.items()}


def many_jobs(rounds):
    """40,000 x /bin/true on 8 slots, in jobs per second."""
    return {name: 40_000 / seconds for name, seconds in _commands(40_000, 8, ["/bin/true"], ["xargs"], rounds).items()}


def busy_slots(rounds):
    """1,280 x sleep 1 on 64 slots, in per cent of the slots kept busy."""
    times = _commands(1280, 64, ["sleep", "1"], _PEERS, rounds)
    return {name: 100 * 1280 / 64 / seconds for name, seconds in times.items()}


def chain(rounds):
    """500 x /bin/true, each after the one before, in milliseconds per step."""
    with pool(8) as running:
        jobs = running.jsonl({"command": ["/bin/true"], "after": [step] if step else []} for step in range(500))
        timers = {name: functools.partial(peers.seconds, name, "chain", 500, 8, ["/bin/true"]) for name in _PARSL}
        times = medians({"pilotq": lambda: running.time("run", jobs), **timers}, running, rounds)
    return {name: 1000 * seconds / 500 for name, seconds in times.items()}


def calls(rounds):
    """20,000 empty Python calls on 8 slots, in calls per second."""
    return _calls("calls", 20_000, rounds)


def graph(rounds):
    """10,000 Python calls in 100 layers, each with the values of two earlier ones, on 8 slots, in calls per second."""
    return _calls("graph", 10_000, rounds)


def futures(_rounds):
    """The client's peak memory in MB with 100,000 pending futures, and the seconds until a map's early error shows."""
    with pool(8) as running:
        return {"memory": float(running.python(_PENDING)), "error": float(running.python(_EARLY_ERROR))}


_PENDING = """
import pilotq, time
with pilotq.Executor() as pool:
    futures = [pool.submit(time.sleep, 0.5) for _ in range(100_000)]
    pool.options(priority=1).submit(int).result()  # By now all are stored.
    print(next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line) * 1024 / 1e6)
    pool.shutdown(cancel_futures=True)
"""
_EARLY_ERROR = """
import pilotq, time
with pilotq.Executor() as pool:
    results = pool.map(lambda n: time.sleep(0.5) if n else 1 / 0, range(100_000))
    began = time.monotonic()
    try:
        next(results)
    except ZeroDivisionError:
        print(time.monotonic() - began)
"""


def _calls(kind, count, rounds):
    with pool(8) as running:
        env = running.env | {"PILOTQ_CONFIG": str(running.dir / "pilotq.toml")}
        timers = {name: functools.partial(peers.seconds, name, kind, count, 8) for name in (*_PARSL, "dask")}
        ours = functools.partial(peers.seconds, "executor", kind, count, 8, env=env)
        times = medians({"pilotq": ours, **timers}, running, rounds)
    return {name: count / seconds for name, seconds in times.items()}


def _commands(count, slots, argv, names, rounds):
    with pool(slots) as running:
        timers = {name: functools.partial(peers.seconds, name, "commands", count, slots, argv) for name in names}
        ours = functools.partial(running.time, f"run --array 1-{count} --", *argv)
        return medians({"pilotq": ours, **timers}, running, rounds)


def medians(timers, running, rounds):
    """Of Parsl's two set-ups the faster stands for it."""
    samples = defaultdict(list)
    for _ in range(rounds):
        running.warm()
        for name, timer in timers.items():
            samples[name].append(timer())
        if "parsl_prefetching" in timers:  # the first round decides
            faster = min(_PARSL, key=samples.__getitem__)
            samples["parsl"], timers["parsl"] = samples[faster], timers[faster]
            del samples["parsl_prefetching"], timers["parsl_prefetching"]
    return {name: statistics.median(times) for name, times in samples.items()}
