"""Ends very many jobs quickly, through the ledger's real scripts, with agents that only pretend to run them."""

import json
import random
import time

from pilotq.ledger.leader import Assignment, Leader
from pilotq.ledger.reader import Reader
from pilotq.ledger.sync import AgentLedger, Report
from pilotq.model.reasons import Why
from pilotq.model.states import BlockState

_ERRORS = ("ValueError: bad row {n}", "MemoryError", "OSError: can't open /data/{n}.fastq", "Segmentation fault")


def play(store, batch, site, *, blocks, nodes, cores, per_call=500, failing=0.002, requeued=0.001, results=False):
    """No scheduler may be active. Each agent's runs are laid out on its cores over the time since its last call."""
    reader, leader, rng = Reader(store), Leader(store, "played"), random.Random(1)
    leader.renew(60, None)
    ids = [leader.new_block_id() for _ in range(blocks)]
    for block in ids:
        leader.put_block(block, BlockState.SUBMITTING, {"site": site, "nodes": nodes, "cores_per_node": cores})
    (group,) = (f"{batch}|{group.shape_key}" for group in reader.snapshot(()).groups if group.batch == batch)
    waiting, agents = list(ids), []
    while (record := reader.batch(batch)).unfinished:
        # The blocks start one after another, over the first half of the work.
        while waiting and len(waiting) > (blocks - 1) * (2 * record.unfinished / record.total - 1):
            block = waiting.pop(0)
            agents += [_Agent(store, site, block, f"node{len(agents) + n + 1}", cores, results) for n in range(nodes)]
        offered = len(agents) * cores
        leader.sample({"pending": record.unfinished, "cores": offered, "busy_cores": round(offered * 0.85)})
        for agent in agents:
            agent.run(leader.dispatch([Assignment(*group.split("|"), site, per_call)])[0], rng, failing, requeued)
    for block in ids:
        leader.put_block(block, BlockState.ENDED, {"reason": Why.WORK_DONE()})
    leader.resign()


class _Agent:
    def __init__(self, store, site, block, host, cores, gives_results):
        self._cores, self._gives_results, self._called = cores, gives_results, time.monotonic()
        hello = {"site": site, "block": block, "host": host, "pid": 0, "cores": cores, "gpus": 0, "memory": 0}
        hello |= {"log": "none", "version": "played", "lease": 3600, "block_started": self._called}
        self._ledger = AgentLedger(store, f"{block}-{host}", hello)
        self._ledger.sync(Report())

    def run(self, jobs, rng, failing, requeued):
        self._ledger.sync(Report(claims=[(job.id, job.ticket, False) for job in jobs]))
        since, self._called = self._called, time.monotonic()
        turn, results = (self._called - since) / (len(jobs) // self._cores + 1), []
        for n, job in enumerate(jobs):
            # A rerun is not backdated, or it could start before its earlier run.
            started, luck = self._called if job.solo else since + n // self._cores * turn, rng.random()
            result = {"id": job.id, "ticket": job.ticket, "log_from": 0, "outcome": "done", "exit_code": 0}
            if self._gives_results:
                result["result"] = json.dumps({"loss": luck})
            if luck < failing:
                error = rng.choice(_ERRORS).format(n=job.ticket)
                result |= {
                    "outcome": "failed",
                    "exit_code": 1,
                    "reason": Why.EXITED(status=1).to_wire(),
                    "stderr": error,
                }
            elif luck < failing + requeued:
                result |= {"outcome": "preempted", "reason": Why.AGENT_SIGNALLED(name="SIGTERM").to_wire()}
            results.append(result | {"started": started, "ended": started + turn * rng.uniform(0.7, 1)})
        self._ledger.sync(Report(results=results))
