"""The forms that people really type, each beside what it stands in for. Times are in seconds."""

import functools
import os
import random
import resource
import subprocess
import sys
import time

from . import peers
from .pool import PILOTQ, cpu_seconds, pool
from .speed import medians

_PLUGINS = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "plugins")
_CALLS = """
import concurrent.futures, os, sys, time, pilotq
kind = {{"pilotq": pilotq.Executor, "standard": concurrent.futures.ProcessPoolExecutor}}["{kind}"]
values = [os.urandom({size}) for _ in range({count})]
with kind({workers}) as pool:
    list(pool.map(bytes, range(64)))
    began = time.perf_counter()
    assert [future.result() for future in [pool.submit(bytes, value) for value in values]] == values
    print(time.perf_counter() - began)
"""
_SNAKEFILE = """
rule all:
    input: expand("out/{n}", n=range(100))
rule step:
    output: "out/{n}"
    shell: "echo {wildcards.n} > {output}"
"""
_SUBMITS = """
import os, pilotq
with pilotq.Client() as client:
    for number in range({count}):
        os.environ["RUN"] = str(number)
        batch = client.submit(pilotq.Job(["/bin/true"]), batch=f"{stem}{{number}}")
    assert all(client.batch(f"{stem}{{number}}").wait() for number in range({count}))
"""


def executors(rounds):
    """Executor(8) beside ProcessPoolExecutor(8): 20,000 empty calls, and 100 with 4 MB in and out."""
    cases = {"empty": {"count": 20_000, "size": 0}, "4 MB": {"count": 100, "size": 4 << 20}}
    kinds = {"pilotq": ("pilotq", 8), "pilotq with no cap": ("pilotq", None), "standard": ("standard", 8)}
    with pool(8) as running:

        def seconds(case, kind, workers):
            return float(running.python(_CALLS.format(kind=kind, workers=workers, **cases[case])))

        timers = {f"{case}, {name}": functools.partial(seconds, case, *kinds[name]) for case in cases for name in kinds}
        return medians(timers, running, rounds)


def caps(rounds):
    """4,000 x true on 8 slots, with and without a cap or a pool of 8, as commands and as a batch script."""
    with pool(8) as running:
        with open(running.dir / "pilotq.toml", "a") as settings:
            settings.write("[resources]\nlicence = 8\n")
        for name, cap in {"script": "", "capped": "%8"}.items():
            (running.dir / name).write_text(f"#!/bin/sh\n#SBATCH --array=1-4000{cap} --output=/dev/null\ntrue\n")
        options = {"plain": "", "cap": "--max-running 8", "pool": "--uses licence=1"}
        lines = {name: f"run --array 1-4000 {option} -- /bin/true" for name, option in options.items()}
        lines |= {"script": "run script", "script with a cap": "run capped"}
        return medians({name: functools.partial(running.time, line) for name, line in lines.items()}, running, rounds)


def parallel(rounds):
    """`pilotq parallel -j8 echo` beside GNU parallel, for 2,000 jobs."""
    words = ["parallel", "-j8", "echo", ":::", *map(str, range(2000))]
    with pool(8) as running:
        timers = {"pilotq": [*PILOTQ, *words], "GNU parallel": words}
        return medians({name: functools.partial(_seconds, running, timers[name]) for name in timers}, running, rounds)


def snakemake(rounds):
    """100 shell steps through the plug-in, beside `snakemake -c 8`."""
    start = [sys.executable, "-m", "snakemake", "--forceall"]
    with pool(8, env={"PYTHONPATH": _PLUGINS}) as running:
        (running.dir / "Snakefile").write_text(_SNAKEFILE)
        timers = {"pilotq": [*start, "--executor", "pilotq", "--jobs", "100"], "local": [*start, "-c8"]}
        return medians({name: functools.partial(_seconds, running, timers[name]) for name in timers}, running, rounds)


def sleeps(rounds):
    """10,000 sleeps of 1 to 3 s on 512 slots. Each figure is CPU time in milliseconds for each job."""
    count, slots, rng = 10_000, 512, random.Random(1)
    lengths = "".join(f"{rng.uniform(1, 3):.3f}\n" for _ in range(count))
    with pool(slots) as running:
        (running.dir / "lengths").write_text(lengths)
        xargs = functools.partial(_seconds, running, ["xargs", "-a", "lengths", f"-P{slots}", "-n1", "sleep"])
        hyperqueue = functools.partial(peers.seconds, "hyperqueue", "sleeps", count, slots)
        figures = {"xargs": _cpu_of_children(xargs), "hyperqueue": _cpu_of_children(hyperqueue)}
        running.warm()
        before, servers = _cpu_of_tree(running), running.server_seconds()
        client = _cpu_of_children(lambda: running.time("run --lines lengths -- sleep {line}"))
        figures["pilotq"] = client + _cpu_of_tree(running) - before
        figures["pilotq's servers"] = sum(running.server_seconds().values()) - sum(servers.values())
    return {name: 1000 * seconds / count for name, seconds in figures.items()}


def steering(rounds):
    """Cancelling and retrying a chain of 20,000, and 20,000 behind one parent. Forgetting 100 and 1,000 batches."""
    figures = {}
    with pool(mine={"lrm": "manual"}) as running:
        for name, parent in {"chain": lambda step: step, "fan": lambda _: 1}.items():
            jobs = ({"command": "true", "after": [parent(step)] if step else []} for step in range(20_000))
            running.time(f"submit --batch {name}", running.jsonl(jobs))
            for command in ("cancel", "retry"):
                before = cpu_seconds(running.process("redis"))
                running.time(f"{command} {name}/1")
                running.settle()
                figures[f"Redis, to {command} a {name}"] = cpu_seconds(running.process("redis")) - before
    with pool(8) as running:
        for count in (100, 1000):
            running.python(_SUBMITS.format(count=count, stem="b"))
            figures[f"forgetting {count:,}"] = running.time("forget", *(f"b{number}" for number in range(count)))
    return figures


def environments(rounds):
    """Redis's memory in MB for 300 submissions, whose environments of 200 kB differ in one variable."""
    rng = random.Random(1)
    with pool(8, env={f"V{number}": rng.randbytes(250).hex() for number in range(400)}) as running:
        before = running.redis_bytes()
        running.python(_SUBMITS.format(count=300, stem="b"))
        return {"MB": (running.redis_bytes() - before) / 1e6}


def _seconds(running, argv):
    began = time.perf_counter()
    subprocess.run(argv, cwd=running.dir, env=running.env, check=True, capture_output=True)
    return time.perf_counter() - began


def _cpu_of_children(action):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    action()
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def _cpu_of_tree(running):
    """The servers, the agent, its spawners, and the jobs that those have waited for."""
    return sum(cpu_seconds(one) + sum(one.cpu_times()[2:4]) for one in running.everyone())
