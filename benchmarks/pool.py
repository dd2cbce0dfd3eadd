"""A pilotq of its own for a benchmark: default settings, real servers, and the real commands."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import tomli_w

from pilotq.config.contact import Contact
from pilotq.ledger.reader import Reader
from pilotq.ledger.store.connection import Store
from pilotq.servers import service

PILOTQ = [sys.executable, "-P", "-m", "pilotq"]
_SERVERS = ("redis", "rabbitmq", "scheduler")


class Pool:
    def __init__(self, folder, env=None):
        self.dir = Path(folder)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("PILOTQ_")}
        self.env |= {"PILOTQ_HOME": str(self.dir / "home"), **(env or {})}
        self.home = Path(self.env["PILOTQ_HOME"], "pilotq")

    def configure(self, **sites):
        (self.dir / "pilotq.toml").write_text(tomli_w.dumps({"sites": sites}))

    def start(self, line, *more, **options):
        argv = [*PILOTQ, *shlex.split(line), *map(str, more)]
        return subprocess.Popen(argv, **{"cwd": self.dir, "env": self.env, "stdout": subprocess.DEVNULL} | options)

    def time(self, line, *more):
        """Seconds that the whole command takes, Python's start included."""
        began = time.perf_counter()
        command = self.start(line, *more, stderr=subprocess.PIPE, text=True)
        _, said = command.communicate()
        if command.returncode:
            raise RuntimeError(f"pilotq {line} exited {command.returncode}: {said}")
        return time.perf_counter() - began

    def python(self, source):
        return subprocess.check_output([sys.executable, "-P", "-c", source], cwd=self.dir, env=self.env, text=True)

    def warm(self):
        """The peers are timed with their workers up, so an agent must be."""
        self.time("run -- /bin/true")

    def settle(self):
        """Waits until the ledger has carried out all that it has put off."""
        wait_for(lambda: not self.reader.snapshot(()).deferred_steps)

    def jsonl(self, jobs):
        with open(self.dir / "jobs.jsonl", "w") as file:
            file.writelines(json.dumps(job) + "\n" for job in jobs)
        return "jobs.jsonl"

    @property
    def reader(self):
        return Reader(Store(Contact.read(service.contact_path(self.home))))

    def process(self, name):
        """Of redis, rabbitmq and scheduler."""
        return psutil.Process(service.processes(self.home)[name])

    def everyone(self):
        """The servers, and the agents with all that they have started."""
        tops = [self.process("supervisor")]
        tops += (psutil.Process(int(agent["pid"])) for agent in self.reader.agents().values())
        return {one for top in tops for one in (top, *top.children(recursive=True))}

    def server_seconds(self):
        """The CPU time so far of each server, with its helper processes."""
        trees = {name: [one := self.process(name), *one.children(recursive=True)] for name in _SERVERS}
        return {name: sum(map(cpu_seconds, tree)) for name, tree in trees.items()}

    def redis_bytes(self):
        return self.reader.store.redis.info("memory")["used_memory"]

    def rabbitmq_bytes(self):
        server = self.process("rabbitmq")
        return sum(process.memory_info().rss for process in [server, *server.children(recursive=True)])


@contextlib.contextmanager
def pool(slots=None, env=None, **sites):
    """With `slots`, one local site of so many cores, whose agent is up."""
    with tempfile.TemporaryDirectory(prefix="pilotq-benchmark-") as folder:
        running = Pool(folder, env)
        running.configure(**sites or {"local": {"lrm": "local", "cores_per_node": slots}})
        try:
            running.time("up")
            if slots:
                running.warm()
            yield running
        finally:
            running.time("down")


def wait_for(condition, timeout=600):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s")
        time.sleep(0.1)
    return value


def cpu_seconds(process):
    """Of the process and its threads, by the kernel's scheduler, which counts more finely than clock ticks."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat")) / 1e9
