"""What a trial breaks: supervised servers, a network in front of them, and a user with two sites."""

import contextlib
import math
import os
import time
from urllib.parse import urlsplit

import psutil

from pilotq.config.contact import Contact
from pilotq.config.errors import Unreachable
from pilotq.config.settings import Broker, Settings
from pilotq.ledger.reader import Reader
from pilotq.ledger.store.connection import Store
from pilotq.servers import service

from ..basics import wait_for
from ..lab import Lab
from .checker import Strike, read_witness
from .disk import small_disk
from .network import Network
from .workload import LONG_JOBS

LEASE = 6
HEARTBEAT = 4  # of AMQP
LOGIN_NODE = "127.0.0.1"
SITES = {"east": "127.0.0.2", "west": "127.0.0.3"}
BATCH_SITE = "east"  # Its agents take themselves to be in a batch job, whose end may signal their jobs too.
_SITE = {
    "lrm": "local", "cores_per_node": 6, "max_nodes": 2, "max_block_nodes": 1,
    "lease": f"{LEASE}s", "idle_timeout": "10s", "command_timeout": "10s", "replicate_after": "1s",
}  # fmt: skip

# rabbitmqctl can't reach a private server, so Erlang's start-up file lowers the watermark while a file exists.
# It renames another file once the alarm is set, as RabbitMQ may stop logging after a full disk.
_ALARM_SWITCH = """spawn(fun() -> (fun Watch(Was) ->
    timer:sleep(100),
    Now = filelib:is_file("alarm") andalso is_pid(whereis(vm_memory_monitor)),
    Now =:= Was orelse (catch vm_memory_monitor:set_vm_memory_high_watermark(if Now -> 0.0000001; true -> 0.6 end)),
    Now andalso (catch lists:keymember({resource_limit, memory, node()}, 1, rabbit_alarm:get_alarms())) =:= true
        andalso (catch file:rename("alarm.wanted", "alarm.set")),
    Watch(Now) end)(false) end).
"""
# On the agents' PYTHONPATH. The offset is a link's target, which changes in one step.
_SKEWED_CLOCK = """import os, time
true_time = time.time
time.time = lambda: true_time() + float(os.readlink(os.path.join(os.path.dirname(__file__), "skew")))
os.environ["AGENT_PID"] = str(os.getpid())  # The jobs write this down.
"""


def patiently(action):
    """Its result, or None while the servers are away."""
    with contextlib.suppress(Unreachable):
        return action()
    return None


class Rig(contextlib.ExitStack):
    def __init__(self, folder, megabytes):
        super().__init__()
        self.disk, self.strikes, self.problems = folder / "disk", [], []
        with contextlib.ExitStack() as stack:
            self.can_fill = stack.enter_context(small_disk(self.disk, megabytes))
            self.servers = Settings(Broker(), {}, self.disk / "servers" / "pilotq")
            self.rabbitmq_folder = self.servers.home / "servers" / "rabbitmq"
            self.rabbitmq_folder.mkdir(parents=True)
            (self.rabbitmq_folder / ".erlang").write_text(_ALARM_SWITCH)
            stack.callback(service.shut_down, self.servers)
            self.start_servers()
            targets = {
                "amqp": lambda: urlsplit(self._direct.amqp).port,
                "redis": lambda: urlsplit(self._direct.redis).port,
            }
            self.network = stack.enter_context(contextlib.closing(Network([LOGIN_NODE, *SITES.values()], targets)))
            self.lab = stack.enter_context(contextlib.closing(self._lab(folder)))
            self.store = Store(self.direct, 3)
            self.reader = Reader(self.store)
            self.lab.run("up")
            self.push(stack.pop_all())

    def start_servers(self):
        self._direct = service.ensure_up(self.servers, None, lambda _: None)

    @property
    def direct(self):
        """The servers, with no network in between."""
        return Contact(self._direct.amqp, self._direct.redis, self.lab.namespace)

    def part(self, name):
        """The process of the scheduler, of "redis" or of "rabbitmq", once there is one."""
        home = self.lab.home if name == "scheduler" else self.servers.home
        return psutil.Process(wait_for(lambda: service.processes(home).get(name), f"{name} to run", 120))

    def agents(self, site=None):
        found = self.lab.processes("-m pilotq.agent --contact")
        with contextlib.suppress(psutil.Error):
            return sorted((one for one in found if not site or site in one.cmdline()), key=psutil.Process.create_time)
        return self.agents(site)

    def busy_agent(self, random, site=None):
        """One that has a job now, a long one if possible. If all have ended meanwhile, any."""
        going = {job: runs[-1] for job, runs in self.runs().items() if runs[-1].ended == math.inf}
        long = [run for job, run in going.items() if job.partition("/")[2] in map(str, range(LONG_JOBS))]
        pids = {run.agent for run in long or going.values()}
        agents = wait_for(lambda: self.agents(site), "an agent", 120)
        agents = [agent for agent in agents if agent.pid in pids] or agents
        return agents[int(random.random() * len(agents))]

    def runs(self):
        """Of the latest jobs."""
        lines = self.lab.lines("witness")[-4000:]
        started = {tuple(line.split()[1:3]) for line in lines if line.startswith("start")}
        return read_witness(line for line in lines if tuple(line.split()[1:3]) in started)

    @contextlib.contextmanager
    def striking(self, kind, agents, *, unreported=LEASE / 2, aftermath=1):
        """Notes that the jobs of `agents()` may run again, also those that ended `unreported` seconds before."""
        since, struck = time.time() - unreported, {agent.pid for agent in agents()}
        yield
        struck |= {agent.pid for agent in agents()}
        self.strikes += (Strike(kind, pid, since, time.time() + aftermath) for pid in struck)

    def skew_clocks(self, seconds):
        (self._clock / "next").symlink_to(str(seconds))
        os.replace(self._clock / "next", self._clock / "skew")

    def _lab(self, folder):
        ports = self.network.ports
        amqp, redis = (
            getattr(self._direct, name).replace(f":{urlsplit(getattr(self._direct, name)).port}/", f":{ports[name]}/")
            for name in ("amqp", "redis")
        )
        lab = Lab(folder, Contact(f"{amqp}?heartbeat={HEARTBEAT}", redis))
        lab.namespace = self.servers.home.name  # A backup is of the namespace that is named like its home.
        lab.home = self.disk / "home" / lab.namespace
        lab.env["PILOTQ_HOME"] = str(lab.home.parent)
        self._clock = lab.write("clock/sitecustomize.py", _SKEWED_CLOCK).parent
        self.skew_clocks(0)
        env = {"PYTHONPATH": os.pathsep.join(filter(None, [str(self._clock), lab.env.get("PYTHONPATH")]))}
        env["AGENT_PID"] = "0"  # Jobs get their agent's value of each variable that the site sets.
        sites = {name: _SITE | {"address": address, "env": env} for name, address in SITES.items()}
        sites[BATCH_SITE]["env"] = env | {"PBS_JOBID": "1"}
        lab.configure(**sites)
        return lab
