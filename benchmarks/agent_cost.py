"""What one agent costs its node."""

import os
import statistics
import subprocess
import sys
import time
from unittest import mock

import psutil

from pilotq.client.session import Purpose, Session
from pilotq.client.submit.target import agent_argv
from pilotq.config.settings import load_settings

from .pool import cpu_seconds, pool, wait_for


def agent(rounds):
    """Its start, as a block's script makes it, until its first job runs; its memory; and its CPU time when idle."""
    imports, starts = [], []
    with pool(mine={"lrm": "manual"}) as running:
        with mock.patch.dict(os.environ, running.env, clear=True):
            settings = load_settings(running.dir / "pilotq.toml")
        argv, reader = agent_argv(Session(settings, Purpose.WORK, print), "mine", cores=8), running.reader
        for number in range(3 * rounds, 0, -1):
            running.time(f"submit --batch b{number} -- /bin/true")
            wait_for(lambda: reader.counts()["queued"])
            began = time.time()
            subprocess.run([sys.executable, "-c", "import pika, redis, msgpack, os; os._exit(0)"], check=True)
            imports.append(time.time() - began)
            began = time.time()
            with psutil.Popen(argv, env=running.env, stderr=subprocess.DEVNULL) as process:
                wait_for(lambda: not any(reader.counts()[state] for state in ("queued", "running")))
                starts.append(reader.job(f"b{number}/1").to_json()["started"] - began)
                if number == 1:
                    running.time("run --array 1-4000 -- /bin/true")
                    memory = sum(one.memory_info().rss for one in [process, *process.children()])
                    idle = _share_of_a_core(process, 30)
                process.terminate()
    start, imported = statistics.median(starts), statistics.median(imports)
    return {"MB": memory / 1e6, "seconds to first job": start, "seconds to import": imported, "idle per cent": idle}


def _share_of_a_core(process, seconds):
    before = cpu_seconds(process)
    time.sleep(seconds)
    return 100 * (cpu_seconds(process) - before) / seconds
