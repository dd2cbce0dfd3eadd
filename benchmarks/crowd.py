"""2,000 agents. Many share a process and fake their jobs, but each has its own connections and the real protocol."""

import logging
import multiprocessing
import os
import random
import resource
import threading
import time

from pilotq.agent.reporting.ledger_sync import LedgerSync
from pilotq.config.site import Site
from pilotq.ledger.store.connection import Store
from pilotq.ledger.store.signals import listen
from pilotq.ledger.sync import AgentLedger, Report
from pilotq.model.reasons import Why
from pilotq.model.version import VERSION
from pilotq.queues.consumer import Consumer, Loop

from .pool import cpu_seconds, pool, wait_for

_AGENTS, _PROCESSES = 2000, 8
_JOB_SECONDS = 45
_LEASE = Site("").lease


class FakeAgent:
    """It offers one core, and its job is a timer."""

    def __init__(self, loop, contact, name):
        self._loop = loop
        store = Store(contact)
        hello = {"site": "mine", "block": name, "host": name, "pid": os.getpid(), "cores": 1, "gpus": 0, "memory": 0}
        hello |= {"log": os.devnull, "version": VERSION, "lease": _LEASE, "manual": True}
        ledger = AgentLedger(store, name, hello | {"block_started": time.monotonic()})
        self._consumer = Consumer(loop, lambda: contact, "mine", self._delivered, self._ask)
        self._courier = LedgerSync(ledger, lambda _: None, lambda: None, self._in_loop(self._answered))
        listen(store, dict.fromkeys((f"agent:{name}", "site:mine"), self._in_loop(self._sync)), threading.Event())
        self._queues, self._results = [], []
        self._offer = self._job = None
        self._under_way = self._again = False
        self._beat()

    def _in_loop(self, handler):
        return lambda *arguments: self._loop.add_callback_threadsafe(lambda: handler(*arguments))

    def _beat(self):
        self._sync()
        self._loop.call_later(_LEASE / 4 - random.uniform(0, _LEASE / 40), self._beat)

    def _ask(self):
        self._consumer.want({} if self._job else dict.fromkeys(self._queues, 1))

    def _delivered(self, delivery):
        if self._offer or self._job:
            self._consumer.settle(delivery, taken=False)
        else:
            self._offer = delivery
            self._sync()

    def _sync(self):
        self._again = self._under_way
        if not self._under_way:
            claims = [(*claim, True) for claim in self._offer.claims] if self._offer else []
            self._courier.send(Report(claims=claims, results=self._results, jobs=[self._job] if self._job else []))
            self._under_way, self._results = True, []

    def _answered(self, report, answer):
        self._under_way, self._queues = False, [view.queue for view in answer.queues]
        for grant in answer.grants:
            self._job, started = (grant.id, grant.ticket), time.monotonic()
            self._loop.call_later(random.uniform(0.5, 1.5) * _JOB_SECONDS, lambda started=started: self._ended(started))
        self._ask()
        if report.claims:
            self._consumer.settle(self._offer, taken=True)
            self._offer = None
        if self._again:
            self._sync()

    def _ended(self, started):
        (job, ticket), self._job = self._job, None
        times = {"started": started, "ended": time.monotonic()}
        self._results.append({"id": job, "ticket": ticket, "outcome": "done", "exit_code": 0, "log_from": 0, **times})
        self._sync()


def _host(contact, names, go):
    logging.disable()
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    loop = Loop()
    go.wait()
    for name in names:
        FakeAgent(loop, contact, name)
    loop.start()


def crowd(rounds):
    """They connect at once and work; Redis and RabbitMQ are killed, so that all reconnect; then they idle."""
    with pool(mine={"lrm": "manual", "cores_per_node": 1}) as running:
        running.time("submit --batch b --array 1-100000 -- /bin/true")
        reader, context = running.reader, multiprocessing.get_context("spawn")
        go, rabbitmq_before = context.Barrier(_PROCESSES + 1), running.rabbitmq_bytes()
        shares = ([f"node{n}" for n in range(first, _AGENTS, _PROCESSES)] for first in range(_PROCESSES))
        hosts = [context.Process(target=_host, args=(reader.store.contact, names, go)) for names in shares]
        try:
            for host in hosts:
                host.start()
            go.wait()
            figures = {"seconds until all run a job": _seconds_until_busy(reader)}
            figures |= _server_loads(running)
            figures["RabbitMQ MB for the agents"] = (running.rabbitmq_bytes() - rabbitmq_before) / 1e6
            for name in ("redis", "rabbitmq"):
                running.process(name).kill()
            killed = time.monotonic()
            running.time("up")
            since = reader.store.now()
            wait_for(lambda: all(float(agent["heartbeat"]) > since for agent in reader.agents().values()))
            figures["seconds until all have reconnected"] = time.monotonic() - killed
            time.sleep(_LEASE * 1.25)  # any lease that is going to lapse has, by then
            _seconds_until_busy(reader)
            events = reader.store.get("xrange", "events")
            figures["leases lost"] = sum(fields["event"] == "agent lost" for _, fields in events)
            figures["jobs requeued"] = int(reader.batch("b").fields.get("requeues", 0))
            figures |= {"agents": len(reader.agents()), "jobs done": reader.counts()["done"]}
            running.time("cancel b")
            time.sleep(1.5 * _JOB_SECONDS)  # until the last timer has fired
            return figures | {f"idle: {name}": load for name, load in _server_loads(running).items()}
        finally:
            for host in hosts:
                host.kill()
                host.join()


def idle_blocks(rounds):
    """The scheduler's share of a core with 2,000 idle blocks. Their agents exist only in the ledger."""
    with pool(mine={"lrm": "manual", "cores_per_node": 1, "idle_timeout": "1h"}) as running:
        store, hello = running.reader.store, {"site": "mine", "pid": 0, "cores": 1, "gpus": 0, "memory": 0}
        hello |= {
            "log": os.devnull,
            "version": VERSION,
            "lease": 3600,
            "manual": True,
            "block_started": time.monotonic(),
        }
        agents = [AgentLedger(store, f"n{n}", hello | {"block": f"n{n}", "host": f"n{n}"}) for n in range(_AGENTS)]
        for agent in agents:
            agent.sync(Report())
        time.sleep(3)
        before = cpu_seconds(scheduler := running.process("scheduler"))
        time.sleep(seconds := 30)
        share = 100 * (cpu_seconds(scheduler) - before) / seconds
        blocks = len(running.reader.live_blocks("mine"))
        for agent in agents:
            agent.sync(Report(leaving=Why.WORK_DONE()))
    return {"blocks": blocks, "per cent of a core": share}


def _seconds_until_busy(reader):
    began = time.monotonic()
    wait_for(lambda: reader.counts()["running"] >= 0.99 * _AGENTS)
    return time.monotonic() - began


def _server_loads(running):
    used = running.server_seconds
    before, done = used(), running.reader.counts()["done"]
    time.sleep(_LEASE)
    loads = {f"{name}, per cent of a core": 100 * (now - before[name]) / _LEASE for name, now in used().items()}
    return loads | {"jobs per second": (running.reader.counts()["done"] - done) / _LEASE}
