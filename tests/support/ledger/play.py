"""Clients, a scheduler and agents that act in a seeded random order, repeat themselves and act on old news."""

import itertools
import json
import secrets
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from random import Random

from pilotq.config.jobs.placement import ShapeClassifier
from pilotq.config.site import Site
from pilotq.ledger.editor import Editor
from pilotq.ledger.leader import Assignment, Leader, Transfer
from pilotq.ledger.reader import Reader
from pilotq.ledger.store.connection import Store
from pilotq.ledger.submitting.admission import Terms, admit
from pilotq.ledger.submitting.comparing import OnChange
from pilotq.ledger.submitting.editing import edit_jobs
from pilotq.ledger.submitting.spool import NewJob, Spool
from pilotq.ledger.submitting.submission import Edit, JobEdit, Submission
from pilotq.ledger.sync import AgentLedger, Report
from pilotq.model.reasons import Why
from pilotq.model.states import BlockState

SITES = [Site(name, "slurm", cores_per_node=8) for name in ("east", "west")]
SHARED_QUEUE = "cores=1 time=60"
REASON = Why.TEXT(text="a reason")
_FOR_EVER = 100_000  # no lease ends until the play says so


class RecordingStore(Store):
    def script(self, name, request, *extra):
        self.last_call = name, request, *extra
        return super().script(name, request, *extra)


@dataclass
class Agent:
    name: str
    site: str
    ledger: AgentLedger
    has: dict = field(default_factory=dict)  # claim -> whether it has started
    calls: list = field(default_factory=list)


class Play:
    """Each move returns what happened, as the names and arguments of `Model`'s methods."""

    def __init__(self, servers, seed, shapes=({}, {"cores": 2}), block_changes=0, chains=False, transfers=3):
        """With `chains`, there is one chain of jobs at a time, so that often no other job waits."""
        self._chains, self._transfers = chains, transfers
        self.store = RecordingStore(replace(servers, namespace=f"t{secrets.token_hex(4)}"))
        self.reader, self.editor, self.leader = Reader(self.store), Editor(self.store), Leader(self.store, "scheduler")
        self.random, self._shapes, self._serial = Random(seed), shapes, itertools.count()
        self.parents, self.specs, self.seen = {}, {}, Counter()
        self._messages, self._retries, self._blocks, self._block_changes = [], [], [], block_changes
        self.leader.renew(_FOR_EVER, None)
        self._agents = [self.new_agent(site.name) for site in SITES * 2]

    def move(self):
        moves = {self.sync: 24, self.dispatch: 8, self.lapse: 3, self.recall: 1, self.cancel: 1, self.retry: 3}
        moves |= {self.collected: 1, self.update: 1.5, self.change: 1, self.renew_tickets: 0.5}
        moves |= {self.hold: 1.5 * (not self._chains), self.restart: 0.4}
        moves |= {self.transfer: self._transfers, self.change_block: self._block_changes}
        moves |= {self.replay: 2, self.submit: (8 if self._chains else 1) if self.parents else 1000}
        return self.random.choices(list(moves), list(moves.values()))[0]() or []

    def new_agent(self, site):
        name = f"agent{next(self._serial)}"
        hello = {"site": site, "block": f"block-{site}", "host": "node", "pid": 1, "cores": 8, "gpus": 0, "memory": 0}
        if self._blocks and (block := self.reader.block(self._blocks[-1])).site == site:
            hello["block"] = block.id
        hello |= {
            "log": "log",
            "version": "0",
            "lease": _FOR_EVER,
            "manual": hello["block"] not in self._blocks,
            "block_started": time.monotonic(),
        }
        return Agent(name, site, AgentLedger(self.store, name, hello))

    def store_jobs(self, batch, jobs, **options):
        new_jobs = [NewJob({"command": "true"} | job, "the job", "reply" if job.get("env") else None) for job in jobs]
        terms = Terms(
            OnChange.UPDATE
            if options.pop("update", False)
            else OnChange.KEEP_STALE
            if options.pop("keep_stale", False)
            else OnChange.REFUSE,
            **options,
        )
        return admit(self.store, batch, Spool(batch, new_jobs, ShapeClassifier(SITES)), {}, terms)

    def submit(self):
        random, batch, jobs = self.random, f"batch{next(self._serial)}", []
        if self._chains and self.reader.snapshot(()).groups:
            return []
        batches = sorted({job_id.partition("/")[0] for job_id in self.parents})
        for number in range(random.randint(2, 7)):
            choices = batches if random.random() < 0.2 else list(self.parents)[-8:]
            after = random.sample(choices, min(random.choice((0, 0, 1, 2)), len(choices)))
            after = [job[0] for job in jobs[-1:]] if self._chains else after
            jobs.append((f"{batch}/{number}", after, random.randrange(2), random.random() < 0.25))
            parents = [one for one in self.parents if {one, one.partition("/")[0]} & set(after)]
            self.parents[jobs[-1][0]] = parents, jobs[-1][3]
        specs = self.specs[batch] = [
            {"name": job_id.partition("/")[2], "after_any" if any_outcome else "after": after, "retries": retries}
            | random.choice(self._shapes)
            | random.choice(({}, {}, {"env": {"WANTS": "a reply"}}))
            for job_id, after, retries, any_outcome in jobs
        ]
        for _ in range(random.randint(1, 2)):
            self.store_jobs(batch, specs)
        return [("submit", jobs)]

    def dispatch(self):
        groups = [group for group in self.reader.snapshot(()).groups if group.ready]
        site, queue = self.random.choice(SITES).name, self.random.choice((None, None, SHARED_QUEUE))
        dispatched = self.leader.dispatch(
            [
                Assignment(group.batch, group.shape_key, site, self.random.randint(1, 3), 1, queue, group.height)
                for group in groups
            ]
        )
        self._messages += ((site, job.id, job.ticket) for jobs in dispatched for job in jobs)
        return [("dispatch", job.id, job.ticket) for jobs in dispatched for job in jobs]

    def recall(self):
        """Plays the first half of a move to another site, or of publishing again."""
        site, queue = self.random.choice(SITES).name, self.random.choice(("cores=1", SHARED_QUEUE))
        queued = self.leader.queued(site, queue, 1 << 50)[::-1]
        batch = self.random.choice([None, *(job.id.partition("/")[0] for job in queued[:1])])
        newest = [job.id for job in queued if job.id.startswith(f"{batch}/" if batch else "")][:2]
        assert self.leader.recall(site, queue, 2, batch) == len(newest)
        assert self.leader.list_queue(site, queue, listed=False) == (len(queued) > len(newest))
        self.seen["moved"] += len(newest)
        return [("recall", newest)]

    def renew_tickets(self):
        site = self.random.choice(SITES).name
        renewed = self.leader.renew_tickets(site, self.random.choice(("cores=1", SHARED_QUEUE)), 1 << 50)
        self._messages += ((site, job.id, job.ticket) for job in renewed)
        return [("recall", [job.id for job in renewed]), *(("dispatch", job.id, job.ticket) for job in renewed)]

    def sync(self):
        random, agent = self.random, self.random.choice(self._agents)
        report, events = self._report(agent), []
        for _ in range(random.choice((1, 1, 2))):  # as when the answer was lost, and the world went on meanwhile
            events += random.choice((self.dispatch, self.cancel, list, list))() if events else []
            answer = agent.ledger.sync(report)
            agent.calls.append(self.store.last_call)
            grants = [(grant.id, grant.ticket) for grant in answer.grants]
            children = [(grant.id, grant.ticket) for _, grant in answer.children]
            successors = [(grant.id, grant.ticket) for granted, _ in answer.successors for grant in granted]
            events.append(("sync", agent.name, report, grants, answer.revoked, children, successors))
            self.seen.update(children=len(children), successors=len(successors))
            if report.leaving:
                self._agents[self._agents.index(agent)] = self.new_agent(agent.site)
                break
        agent.has |= {claim[:2]: claim[2] for claim in report.claims if claim[:2] in grants}
        # A revoked job may take a while to stop.
        gone = [claim for claim in answer.revoked if random.random() < 0.5]
        agent.has = {claim: started for claim, started in agent.has.items() if claim not in gone}
        agent.has |= dict.fromkeys(children + successors, False)
        self.seen.update(stale=len(answer.revoked), refused=len(report.claims) - len(grants), granted=len(grants))
        self.seen["kept"] += answer.returning and bool(report.jobs) and len(answer.revoked) < len(report.jobs)
        return events

    def transfer(self):
        """Some job's inputs turn out to be missing, or the copying of its outputs ends."""
        jobs = [job for job in self.reader.jobs(list(self.parents)) if "ticket" in job.fields]
        job = next((job for job in jobs if job.is_staging_out), self.random.choice(jobs) if jobs else None)
        if not job:
            return []
        outcome, ticket = self.random.choice(("done", "done", "failed", "lost")), int(job.fields["ticket"])
        self.leader.end_transfers([Transfer(job.id, ticket, outcome, REASON)])
        return [("transfer", job.id, ticket, outcome)]

    def collected(self):
        site = self.random.choice(SITES).name
        self.leader.end_stopped_transfers(site)
        return [
            ("collected", [job.id for job in self.reader.jobs(list(self.parents)) if job.fields.get("site") == site])
        ]

    def change_block(self):
        """Asks for any state at all, so the ledger must refuse the illegal ones. `Model` knows nothing of blocks."""
        random = self.random
        if not self._blocks or random.random() < 0.3:
            self._blocks.append(self.leader.new_block_id())
            self.leader.put_block(self._blocks[-1], BlockState.SUBMITTING, {"site": "east", "nodes": 1})
            if random.random() < 0.5:  # Otherwise few blocks would ever be queued.
                self.leader.put_block(self._blocks[-1], BlockState.QUEUED, {})
        elif random.random() < 0.2:
            self._agents[random.randrange(len(self._agents))] = self.new_agent("east")
        else:
            block = random.choice([*self._blocks[-3:], "block-west"])
            if self.reader.block(block):
                # Few blocks get as far as draining and back, unless those two states are asked for more often.
                state = random.choice([*BlockState, *[BlockState.DRAINING, BlockState.RUNNING] * 2])
                self.leader.put_block(block, state, {"reason": REASON})

    def replay(self):
        """A call that the network held back arrives after later ones. It must change nothing."""
        calls = self.random.choice(self._agents).calls[:-1] + self._retries
        if calls:
            self.store.script(*self.random.choice(calls))

    def lapse(self):
        agent = self.random.choice(self._agents)
        self.store.redis.zadd(self.store.key("leases"), {agent.name: 0}, xx=True)
        self.store.get("hset", "scheduler", "watching_since", 0)
        return [("lapse", agent.name)] * self.leader.reap()

    def cancel(self):
        job_id = self.random.choice(list(self.parents)[-12:])
        if self.random.random() < 0.8:
            self.editor.cancel_jobs([job_id])
            return [("cancel", [job_id])]
        self.store.script("client/cancel", {"batch": (batch := job_id.partition("/")[0])})
        return [("cancel", [one for one in self.parents if one.startswith(f"{batch}/")])]

    def edit(self, kind, job, shape=None):
        with Submission(self.store, job.batch) as submission:
            submission.add_edits(kind, [JobEdit(job.id, int(job.fields.get("life", 0)), shape or job.fields["shape"])])
            submission.seal(resume=True)
            self._retries += [self.store.last_call] * (self.store.last_call[0] == "client/seal")
            return submission.edited()

    def retry(self):
        states = ("failed", "cancelled", "skipped", *["done"] * (self.random.random() < 0.3))
        ended = [job for job in self.reader.jobs(list(self.parents)) if job.state in states]
        if not ended:
            return []
        self.seen["retried"] += self.edit(Edit.RETRY, job := self.random.choice(ended))
        return [("retry", job.id)]

    def change(self):
        job = self.reader.job(self.random.choice(list(self.parents)[-12:]))
        if not job or self._chains:
            return []
        self.seen["changed"] += self.edit(
            Edit.CHANGE, job, "cores=2" if job.fields["shape"] == "cores=1" else "cores=1"
        )
        return [("change", job.id)]

    def update(self):
        """It prefers a job that an agent has, as those are few."""
        jobs = self.reader.jobs(list(self.parents))
        job = self.random.choice([job for job in jobs if "holder" in job.fields] + jobs[-3:])
        self.specs[job.batch][int(job.id.partition("/")[2])]["command"] = f"echo {next(self._serial)}"
        assert self.store_jobs(job.batch, self.specs[job.batch], update=True).changed == [
            (job.id, "has another command")
        ]
        return [("replace", job.id)]

    def hold(self):
        jobs = self.reader.jobs(list(self.parents)[-12:])
        job = self.random.choice([job for job in jobs if "held" in job.fields] * 4 + jobs)
        is_held = "held" not in job.fields
        self.seen["held"] += edit_jobs(self.store, Edit.HOLD if is_held else Edit.RELEASE, [job.id])
        return [("hold", job.id, is_held)]

    def restart(self):
        job = next((job for job in self.reader.jobs(list(self.parents)) if job.state == "running"), None)
        if not job:
            return []
        self.seen["restarted"] += edit_jobs(self.store, Edit.RESTART, [job.id])
        return [("restart", job.id)]

    def _report(self, agent):
        random, report, now = self.random, Report(), time.monotonic()
        for claim, started in list(agent.has.items()):
            fate = random.choice(("keep",) * 5 + ("end",) * 3 + ("start", "return", "forget"))
            if fate == "start" and not started:
                report.starts.append((*claim, now, 0))
                agent.has[claim] = True
            elif fate == "end":
                outcome = random.choice(("done", "done", "done", "collect", "failed", "preempted", "walltime"))
                retries = json.loads(self.store.get("hget", f"job:{claim[0]}", "spec"))["retries"]
                result = {"id": claim[0], "ticket": claim[1], "started": now, "ended": now, "log_from": 0}
                report.results.append(result | {"outcome": outcome, "reason": REASON.to_wire(), "retries": retries})
                report.freed += [self.store.get("hget", f"job:{claim[0]}", "shape")] * (outcome == "done")
            elif fate == "return":
                report.returns.append(claim)
            if fate in ("end", "return", "forget"):
                del agent.has[claim]
        settled = {*report.returns, *((result["id"], result["ticket"]) for result in report.results)}
        offered = [(job_id, ticket) for site, job_id, ticket in self._messages if site == agent.site][-6:]
        wanted = [claim for claim in offered if claim not in {*agent.has, *settled} and random.random() < 0.4]
        report.claims = [(*claim, random.random() < 0.7) for claim in wanted]
        report.vacated = [claim for claim in agent.has if random.random() < 0.2]
        report.successors = [(result["id"], 3) for result in report.results[:1]]
        report.jobs = list(agent.has) if random.random() < 0.5 else None
        report.leaving = REASON if random.random() < 0.02 else None
        return report
