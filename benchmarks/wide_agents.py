"""The servers' cost for each job, with agents of 128 cores. They are real agents, but their jobs are timers."""

import os
import random
import subprocess
import sys
import time
from unittest import mock

from pilotq.agent import __main__ as agent_main
from pilotq.agent import loop
from pilotq.agent.execution.runner import JobRunner
from pilotq.client.session import Purpose, Session
from pilotq.client.submit.target import agent_argv
from pilotq.config.settings import load_settings

from .pool import pool, wait_for

_AGENTS, _CORES, _SECONDS = 24, 128, 20


class TimerRunner(JobRunner):
    def start(self, run):
        run.started, self.runs[run] = time.monotonic(), None
        self._loop.call_later(random.uniform(1, 3), lambda: self._ring(run))

    def _ring(self, run):
        run.status, run.ended = 0, time.monotonic()
        self._end(run)


def wide_agents(rounds):
    """24 agents of 128 cores run jobs of 1 to 3 s. The servers' CPU time is in milliseconds for each job."""
    with pool(mine={"lrm": "manual", "cores_per_node": _CORES}) as running:
        with mock.patch.dict(os.environ, running.env, clear=True):
            settings = load_settings(running.dir / "pilotq.toml")
        argv = agent_argv(Session(settings, Purpose.WORK, print), "mine", cores=_CORES)
        argv = [sys.executable, "-m", __name__, *argv[argv.index("--contact") :]]
        running.time("submit --batch b --array 1-100000 -- /bin/true")
        agents = [subprocess.Popen(argv, env=running.env, stderr=subprocess.DEVNULL) for _ in range(_AGENTS)]
        try:
            reader = running.reader
            wait_for(lambda: reader.counts()["done"] > 4 * _AGENTS * _CORES)
            before, done, began = running.server_seconds(), reader.counts()["done"], time.monotonic()
            time.sleep(_SECONDS)
            after, jobs = running.server_seconds(), reader.counts()["done"] - done
            rate = jobs / (time.monotonic() - began)
        finally:
            for agent in agents:
                agent.kill()
                agent.wait()
    costs = {name: 1000 * (after[name] - before[name]) / jobs for name in after}
    return {"jobs per second": rate, "per cent busy": 100 * 2 * rate / (_AGENTS * _CORES), **costs}


if __name__ == "__main__":
    loop.JobRunner = TimerRunner
    os._exit(agent_main.main())
