"""The ledger's rules, with no counter, index or chore. Each public method is one thing that can happen."""

from dataclasses import dataclass

from ..recount import FINAL

STAGE_OUT = "collector"


@dataclass
class Job:
    parents: list[str]
    retries: int
    any_outcome: bool
    state: str = "waiting"
    ticket: int | None = None
    holder: str | None = None
    attempts: int = 0
    requeues: int = 0
    failures: int = 0
    losses: int = 0
    held: bool = False
    run: int | None = None  # the ticket with which it last started
    stopping: str | None = None  # the holder that may still run it
    lost_by: tuple[str, int, bool] | None = None  # the agent that may yet return for it, its ticket, and whether blamed


class Model:
    def __init__(self):
        self.jobs = {}

    def submit(self, jobs):
        for job_id, after, retries, any_outcome in jobs:
            parents = [one for one in self.jobs if one in after or one.partition("/")[0] in after]
            self.jobs[job_id] = Job(parents, retries, any_outcome)
        self._follow_parents()

    def dispatch(self, job_id, ticket):
        job = self.jobs[job_id]
        assert job.state == "ready", f"{job_id} was dealt while {job.state}"
        job.state, job.ticket = "queued", ticket

    def recall(self, ids):
        for job in map(self.jobs.get, ids):
            assert job.state == "queued" and not job.holder
            job.state = "ready"

    def sync(self, agent, report, grants, stale, children, successors):
        for job_id, ticket, *_ in report.starts:
            if job := self._owned(agent, job_id, ticket):
                self._start(job)
            else:
                self._start_late(agent, job_id, ticket)
        for result in report.results:
            if job := self._owned(agent, result["id"], result["ticket"]):
                self._start(job)
                self._end_run(job, result["outcome"])
            else:
                self._start_late(agent, result["id"], result["ticket"])
                self._gone(agent, result["id"], result["ticket"])
        for job_id, ticket in report.vacated:
            self._owned(agent, job_id, ticket)
        for job_id, ticket in report.returns:
            if job := self._owned(agent, job_id, ticket):
                job.attempts -= job.state == "running"
                job.state, job.holder = "ready", None
            else:
                self._gone(agent, job_id, ticket)
        if report.jobs is not None:
            self._end_stops(agent, kept=report.jobs)
            assert stale == [claim for claim in report.jobs if not self._owned(agent, *claim)]
            self._take_back(agent, False, {claim[0] for claim in report.claims + report.jobs if claim not in stale})
        assert grants == [claim[:2] for claim in report.claims if self._claim(agent, *claim)]
        if report.leaving:
            self._end_stops(agent)
            self._take_back(agent, False)
        waiting = {job_id for job_id, job in self.jobs.items() if job.state in ("waiting", "skipped")}
        self._follow_parents()
        self._claim_children(agent, report, dict(children), waiting)
        self._claim_successors(agent, report, dict(successors))

    def transfer(self, job_id, ticket, outcome):
        job = self.jobs[job_id]
        if job.ticket == ticket and job.holder == STAGE_OUT:
            job.holder, job.state = None, {"done": "done", "failed": "failed", "lost": "ready"}[outcome]
            job.failures, job.requeues = job.failures + (outcome == "failed"), job.requeues + (outcome == "lost")
        elif (job.ticket, job.state, job.holder, outcome) == (ticket, "queued", None, "failed"):
            job.state, job.lost_by = "failed", None
        self._follow_parents()

    def _claim_children(self, agent, report, children, waited):
        """An agent may get the jobs that its results have just made ready, but only if no other job waits."""
        if children:
            pending = {job_id for job_id, job in self.jobs.items() if job.state in ("ready", "queued")}
            assert children.keys() == pending <= waited and len(children) <= len(report.freed)
        for job_id, ticket in children.items():
            self.dispatch(job_id, ticket)
            assert self._claim(agent, job_id, ticket, False)

    def _claim_successors(self, agent, report, successors):
        """They are of the batch that the agent names, and no other batch's job may wait."""
        if successors:
            ((example, wanted),) = report.successors
            pending = {job_id for job_id, job in self.jobs.items() if job.state in ("ready", "queued")}
            assert {job_id.partition("/")[0] for job_id in pending} == {example.partition("/")[0]}
            assert len(successors) <= wanted
        for job_id, ticket in successors.items():
            self.dispatch(job_id, ticket)
            assert self._claim(agent, job_id, ticket, False)

    def collected(self, ids):
        for job in map(self.jobs.get, ids):
            job.stopping = None if job.stopping == STAGE_OUT else job.stopping
        self._follow_parents()

    def lapse(self, agent):
        self._end_stops(agent)
        self._take_back(agent, True)
        self._follow_parents()

    def cancel(self, ids):
        for job in map(self.jobs.get, ids):
            if job.state not in FINAL:
                job.stopping = job.holder or job.stopping
                job.state, job.holder, job.lost_by = "cancelled", None, None
        self._follow_parents()

    def retry(self, job_id):
        if self.jobs[job_id].state != "skipped":
            self.rerun(job_id)

    def rerun(self, job_id):
        self._reset(self.jobs[job_id])
        for job in self.jobs.values():
            if job is not self.jobs[job_id] and job.state != "cancelled" and self._due(job) == "waiting":
                self._reset(job)
        self._follow_parents()

    def replace(self, job_id):
        self.jobs[job_id].held = False
        self.rerun(job_id)

    def restart(self, job_id):
        self.jobs[job_id].requeues += 1
        self.rerun(job_id)

    def hold(self, job_id, held):
        if (job := self.jobs[job_id]).state not in FINAL or not held:
            job.held = held
            if held and job.state in ("ready", "queued") and not job.holder:
                job.state = "ready"
        self._follow_parents()

    def change(self, job_id):
        if not (job := self.jobs[job_id]).holder:
            job.state, job.lost_by = job.state.replace("queued", "ready"), None

    def _start_late(self, agent, job_id, ticket):
        job = self.jobs[job_id]
        if (job.state, job.stopping, job.ticket) == ("cancelled", agent, ticket) and job.run != ticket:
            job.attempts, job.run = job.attempts + 1, ticket

    def _gone(self, agent, job_id, ticket):
        job = self.jobs[job_id]
        if (job.stopping, job.ticket) == (agent, ticket):
            job.stopping = None

    def _end_stops(self, agent, kept=()):
        for job_id, job in self.jobs.items():
            if job.stopping == agent and (job_id, job.ticket) not in kept:
                job.stopping = None

    def _reset(self, job):
        job.stopping = job.holder or job.stopping
        job.state, job.failures, job.losses, job.holder, job.lost_by = "waiting", 0, 0, None, None

    def _due(self, job):
        parents = [(self.jobs[parent].state, self.jobs[parent].stopping) for parent in job.parents]
        return state_after(parents, job.any_outcome)

    def _owned(self, agent, job_id, ticket):
        job = self.jobs[job_id]
        if not job.holder and job.lost_by and job.lost_by[:2] == (agent, ticket):
            job.requeues, job.losses = job.requeues - 1, job.losses - job.lost_by[2]
            job.state, job.holder, job.ticket, job.lost_by = "running", agent, ticket, None
        return job if (job.holder, job.ticket) == (agent, ticket) else None

    def _claim(self, agent, job_id, ticket, starts_now):
        job = self.jobs[job_id]
        if (job.state, job.ticket, job.holder) == ("queued", ticket, None):
            job.holder = agent
            if starts_now:
                self._start(job)
        return (job.holder, job.ticket) == (agent, ticket)

    def _start(self, job):
        if job.state == "queued":
            job.state, job.attempts, job.lost_by, job.run = "running", job.attempts + 1, None, job.ticket

    def _end_run(self, job, outcome):
        if outcome == "collect":
            job.holder = STAGE_OUT
            return
        job.holder = None
        job.failures += outcome == "failed"
        job.requeues += outcome not in ("done", "failed")
        job.state = "done" if outcome == "done" else "failed" if job.failures > job.retries else "ready"

    def _take_back(self, agent, blamed, kept=()):
        for job_id, job in self.jobs.items():
            if job.holder == agent and job_id not in kept:
                was, job.state, job.holder = job.state, "ready", None
                job.losses += blamed and was == "running"
                if job.losses >= 6:
                    job.state = "failed"
                elif was == "running":
                    job.requeues, job.lost_by = job.requeues + 1, (agent, job.ticket, blamed)

    def _follow_parents(self):
        for job in self.jobs.values():  # parents come first
            job.held &= job.state not in ("done", "failed", "cancelled")
            if job.held and job.state == "ready":
                job.state, job.lost_by = "waiting", None
            stays_skipped = job.state == "skipped" and is_blocked(self.jobs[parent].state for parent in job.parents)
            if job.state in ("waiting", "skipped") and not stays_skipped:
                job.state = "waiting" if (job.stopping or job.held) and self._due(job) == "ready" else self._due(job)


def is_blocked(states):
    return any(state in FINAL and state != "done" for state in states)


def state_after(parents, any_outcome):
    """Of a job that has not been made ready, given each parent's state and whether it is stopping."""
    if any_outcome:
        return "ready" if all(state in FINAL and not stopping for state, stopping in parents) else "waiting"
    is_settled = is_blocked(state for state, stopping in parents if not stopping)
    parents = [state for state, _ in parents]
    if is_blocked(parents):
        return "skipped" if is_settled else "waiting"
    return "ready" if all(state == "done" for state in parents) else "waiting"
