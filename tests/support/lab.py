"""One user's pilotq: a folder, settings, and the real commands run there."""

import contextlib
import functools
import json
import os
import secrets
import shlex
import subprocess
import sys
import textwrap

import psutil
import tomli_w

from pilotq.config.contact import Contact
from pilotq.ledger.reader import Reader
from pilotq.ledger.store.connection import Store
from pilotq.lrm.allocation.environment import command_environment
from pilotq.servers.files import contact_path

from . import forking
from .basics import wait_for

PILOTQ = [sys.executable, "-P", "-m", "pilotq"]
# In a job's shell, this sets $agent. The job's parent is a spawner, whose parent is the agent's watchdog.
FIND_AGENT = "read -r _ _ _ agent _ </proc/$PPID/stat; read -r _ _ _ agent _ </proc/$agent/stat"


class Lab:
    """With a `Contact` it uses those servers, in a namespace of its own. With None it starts private ones."""

    def __init__(self, folder, servers=None):
        self.prefix = []  # Commands start with these words, which may take them to another host.
        self.forks = True  # Without this, every command starts a new interpreter.
        self.dir, self.servers = folder / "work", servers
        self.dir.mkdir(parents=True)
        self.namespace = f"t{secrets.token_hex(4)}" if servers else "pilotq"
        self.home = folder / "home" / self.namespace
        self.env = {name: value for name, value in command_environment(os.environ).items() if "PILOTQ_" not in name}
        self.env |= {"PILOTQ_HOME": str(self.home.parent), "XDG_CONFIG_HOME": str(folder / "config")}
        # Every process that the lab starts inherits one of these, which is how `processes` knows its own.
        self.env["TEST_LAB"] = secrets.token_hex(8)
        self._marks = {(name, self.env[name]) for name in ("TEST_LAB", "PILOTQ_HOME")}
        if servers:
            self.env |= {"PILOTQ_AMQP_URL": servers.amqp, "PILOTQ_REDIS_URL": servers.redis}
        self._children = []
        self.local()

    def configure(self, broker=None, **sites):
        """Writes pilotq.toml. Each keyword is a site, with its settings."""
        self.write(
            "pilotq.toml", tomli_w.dumps({"broker": {"namespace": self.namespace, **(broker or {})}, "sites": sites})
        )

    def local(self, cores=4, **settings):
        self.configure(local={"lrm": "local", "cores_per_node": cores, **settings})

    def write(self, name, text):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def jsonl(self, jobs, name="jobs.jsonl"):
        self.write(name, "".join(json.dumps(job) + "\n" for job in jobs))
        return name

    def lines(self, name):
        """What jobs have appended to a file."""
        return (self.dir / name).read_text().splitlines() if (self.dir / name).exists() else []

    def until(self, gate="open"):
        """Shell words that wait until `open` is called, at little cost however many jobs wait."""
        return f"until [ -e {shlex.quote(str(self.dir / gate))} ]; do sleep 0.2; done"

    def open(self, gate="open"):
        self.write(gate, "")

    def run(self, line, *more, status=0, **options):
        """Runs `pilotq LINE MORE...`, where LINE is split as a shell would. `status=None` takes any."""
        argv, plain = [*shlex.split(line), *map(str, more)], {"cwd": self.dir, "env": self.env, "timeout": 180}
        options = plain | options
        if (
            self.forks
            and not self.prefix
            and options.keys() == plain.keys()
            and forking.is_possible(argv, options["env"])
        ):
            done = forking.run(argv, **options)
        else:
            done = subprocess.run([*self.prefix, *PILOTQ, *argv], **{"capture_output": True, "text": True} | options)
        assert status in (None, done.returncode), f"pilotq {line} exited {done.returncode}: {done.stderr}"
        assert "Traceback" not in str(done.stderr), done.stderr
        return done

    def start(self, line, *more, **options):
        """Like `run`, in the background. Returns the Popen."""
        options = {"cwd": self.dir, "env": self.env, "stdin": subprocess.DEVNULL, "text": True} | options
        self._children.append(subprocess.Popen([*self.prefix, *PILOTQ, *shlex.split(line), *map(str, more)], **options))
        return self._children[-1]

    def python(self, source, *arguments, status=0, name="script.py"):
        """Runs a script as its own `__main__`, and returns what it printed."""
        self.write(name, textwrap.dedent(source))
        options = {"cwd": self.dir, "env": self.env, "capture_output": True, "text": True, "timeout": 180}
        done = subprocess.run([sys.executable, name, *arguments], **options)
        assert done.returncode == status, done.stderr
        return done.stdout

    def json(self, line, *more):
        return json.loads(self.run(line, *more, "--json").stdout)

    def rows(self, line):
        return [json.loads(row) for row in self.run(line, "--json").stdout.splitlines()]

    @property
    def contact(self):
        if self.servers:
            return Contact(self.servers.amqp, self.servers.redis, self.namespace)
        return Contact.read(contact_path(self.home))

    @functools.cached_property
    def _store(self):
        return Store(self.contact)

    @property
    def reader(self):
        """The ledger, read from this process, so that waiting on it costs no command."""
        self._store.use(self.contact)
        return Reader(self._store)

    def jobs(self, batch):
        """By name, as `jobs --json` gives them."""
        return {job["name"]: job for job in (record.to_json() for record in self.reader.batch_jobs(batch))}

    def wait_until(self, batch, timeout=90, **counts):
        """Until so many of the batch's jobs are in each given state."""

        def reached():
            record = self.reader.batch(batch)
            return record and counts.items() <= record.counts.items()

        wait_for(reached, f"{batch} to have {counts}", timeout)

    def agents(self):
        """The processes of the agents that hold a lease."""
        return [psutil.Process(int(agent["pid"])) for agent in self.reader.agents().values()]

    def job_processes(self, attempt):
        return self.processes(variables={"PILOTQ_ATTEMPT": str(attempt)})

    def processes(self, containing="", variables=()):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                env = process.environ().items()
                mine = dict(variables).items() <= env and self._marks & env and process.pid != os.getpid()
                if mine and containing in " ".join(process.cmdline()) and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def close(self):
        """Fails if `down` leaves a process behind."""
        for child in self._children:
            child.terminate()  # `down` would wait a whole lease for an agent that was killed
        for child in self._children:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(5)
            child.kill()
            child.communicate()
        try:
            self.run("down", status=None)
            wait_for(lambda: not self.processes(), "the lab's processes to end", 20, 0.2)
        finally:
            for process in self.processes():
                with contextlib.suppress(psutil.Error):
                    print("left over:", process.cmdline())
                    process.kill()
            for log in sorted(self.home.glob("**/*.log")):
                if "scheduler" in log.name or log.parent.name == "blocks":
                    print(f"--- {log.name}\n{log.read_text(errors='replace')[-3000:]}")
