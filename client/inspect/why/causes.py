"""Explains why jobs wait or failed, and what to change."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from ....config.jobs.fit import misfit, refusals, time_needed
from ....config.jobs.safe_time import time_to_start
from ....config.site import HERE, Site
from ....ledger.reader import PAGE
from ....lrm.advice import advise
from ....lrm.batch_system import BatchSystem
from ....model.records import Activity, BatchRecord, BlockRecord, JobRecord
from ....model.resources import Resources
from ....model.shape import Shape
from ....model.states import NOT_STARTED, PENDING, JobState, shown_state
from ....model.text import counted, declared_name, format_duration
from ....remote.connect import runner_for
from ....remote.errors import SiteError
from ....scheduler.blocks.planner_input import ASK_FOR_LESS, PlannerInput
from ....scheduler.planning.demand.limits import by_stage
from ....scheduler.planning.model import Plan
from ....scheduler.planning.reasons import Planned
from ...session import Session
from ..status.finish import upstream
from ..status.overview import trouble
from . import holds, running
from .failures import Cause, failure_causes
from .lost_blocks import lost_blocks
from .room import wait_for_limit, wait_for_room

MOST_FAILURES_READ = 5000
_SCRIPTS_READ = 20


def why(
    session: Session, target: BatchRecord | JobRecord, *, ask_sites: bool = True, checking: bool = False
) -> dict[str, Any]:
    """Returns the causes, the most common first within each state, and a report on each site that they involve.

    `checking` is for `pilotq check`, which names the site itself and must not advise running `pilotq check`.
    """
    explainer = _Explainer(session, ask_sites, checking)
    causes = explainer.of_job(target) if isinstance(target, JobRecord) else explainer.of_batch(target)
    if ask_sites and not checking and (stale := _stale(session, target)):
        causes = stale if isinstance(target, JobRecord) else [*causes, *stale]
    return {
        "causes": [asdict(cause) | {"state": str(cause.state)} for cause in causes if cause.count],
        "sites": explainer.sites,
        "notes": [*_script_notes(session, target), *lost_blocks(session, target)] if ask_sites else [],
    }


def _script_notes(session: Session, target: BatchRecord | JobRecord) -> list[str]:
    """Returns what did not apply in the scripts of the job, or of the batch's first and last jobs."""
    if isinstance(target, JobRecord):
        jobs = [target]
    elif session.store.get("exists", f"scripts:{target.name}"):
        ids = session.reader.outer_members(target.name)
        jobs = session.reader.job_fields([*ids[:_SCRIPTS_READ], *ids[-_SCRIPTS_READ:]], ["spec"])
    else:
        return []
    notes = (note for job in jobs for note in job.spec.get("script", {}).get("notes", ()))
    return list(dict.fromkeys(notes))[:_SCRIPTS_READ]


def _stale(session: Session, target: BatchRecord | JobRecord) -> list[Cause]:
    """Jobs whose reasons differ only in their files share a cause."""
    from ...provenance.staleness import Staleness

    is_job = isinstance(target, JobRecord)
    if not (target.state is JobState.DONE if isinstance(target, JobRecord) else target.counts[JobState.DONE]):
        return []
    batch, ids = (target.batch, [target.id]) if isinstance(target, JobRecord) else (target.name, None)
    try:
        reasons = Staleness(session).reasons(batch, ids)
    except SiteError as error:
        return [Cause(JobState.DONE, 1, f"whether {'it is' if is_job else 'jobs are'} stale is unknown: {error}")]
    ids = list(reasons)
    pages = (ids[start : start + PAGE] for start in range(0, len(ids), PAGE))
    done = [job.id for page in pages for job in session.reader.job_fields(page, ()) if job.state is JobState.DONE]
    if not done:
        return []
    counts = Counter(reasons[job_id] for job_id in done)
    details = [f"{next(one for one in done if reasons[one] == why)} {why}" for why, _ in counts.most_common(5)]
    advice = f"submit again with --update, or: pilotq retry {batch} --stale"
    return [Cause("stale", len(done), "what made the result has changed since", advice, details, done[:3])]


class _Explainer:
    def __init__(self, session: Session, ask_sites: bool, checking: bool) -> None:
        self._session, self._reader, self._ask_sites = session, session.reader, ask_sites
        self._planner_input = PlannerInput.take(self._reader, self._reader.sites())
        self._checking = checking
        self._agents: list[Mapping[str, str]] | None = None
        self._plans: dict[str, Plan] = {}
        self.sites: dict[str, dict[str, Any]] = {}

    def of_batch(self, batch: BatchRecord) -> list[Cause]:
        counts, name = batch.counts, batch.name
        failed = self._reader.failed_jobs(name, MOST_FAILURES_READ)
        causes = failure_causes(failed)
        causes.append(
            Cause(
                JobState.FAILED, counts[JobState.FAILED] - len(failed), "not read", f"pilotq jobs {name} --state failed"
            )
        )
        merged: dict[tuple[str, str | None], int] = Counter()
        for group in self._planner_input.snapshot.groups:
            if group.batch == name and (pending := group.ready + sum(group.queued.values())):
                merged[self._pending(group.shape, batch)] += pending
        causes += (Cause(PENDING, count, *said) for said, count in sorted(merged.items(), key=lambda item: -item[1]))
        return [
            *causes,
            *holds.of_batch(batch),
            self._waiting(batch),
            self._skipped(batch),
            Cause(
                JobState.CANCELLED,
                counts[JobState.CANCELLED],
                "cancelled by the user",
                f"pilotq retry {name} --state cancelled",
            ),
            *running.of_batch(self._reader, batch, look=self._ask_sites),
        ]

    def of_job(self, job: JobRecord) -> list[Cause]:
        get, earlier = job.fields.get, [f"earlier: {job.fields['reason']}"] if "reason" in job.fields else []
        if job.state is JobState.FAILED:
            return failure_causes([job])
        if job.state in (JobState.READY, JobState.QUEUED):
            cause = Cause(PENDING, 1, *self._pending(job.shape, self._session.batch(job.batch)), earlier)
        elif held := holds.of_job(job):
            cause = held
        elif job.state is JobState.WAITING:
            names = [*job.spec.get("after", ()), *job.spec.get("after_any", ())]
            parents = self._reader.jobs([*(f"{job.batch}/{name}" for name in names), *names])
            left = [f"{one.id} is {shown_state(one.state)}" for one in parents if one.state is not JobState.DONE]
            some = "1 has" if get("pending") == "1" else f"{int(get('pending', 0)):,} have"
            cause = Cause(JobState.WAITING, 1, f"it runs after others, of which {some} not ended", None, left)
        elif job.is_staging_out:
            self._describe(job.fields["site"])
            cause = Cause(JobState.RUNNING, 1, f"it has run, and its outputs are being fetched from {get('site')}")
        elif job.state is JobState.RUNNING and (notable := running.notable(self._reader, [job])):
            cause = replace(notable[0], details=[*notable[0].details, *earlier])
        elif job.state is JobState.RUNNING:
            ran = format_duration(self._planner_input.snapshot.now - float(job.fields["started"]))
            cause = Cause(JobState.RUNNING, 1, f"it has run on {get('host')} for {ran}", None, earlier)
        elif job.state is JobState.SKIPPED:
            cause = Cause(JobState.SKIPPED, 1, job.fields["reason"], self._advice_for_skipped(job))
        else:
            cause = Cause(job.state, 1, get("reason") or "it succeeded")
        return [replace(cause, examples=[job.id])]

    def _waiting(self, batch: BatchRecord) -> Cause:
        count = batch.counts[JobState.WAITING] - sum(cause.count for cause in holds.of_batch(batch))
        cause = Cause(JobState.WAITING, count, "they run after jobs that have not ended")
        earlier = upstream(self._planner_input.snapshot.groups, {batch.name})
        for other in filter(None, (self._reader.batch(group.batch) for group in earlier if group.paused)):
            return replace(cause, cause=f"{cause.cause}, and the batch {other.name} is paused", advice=_to_go_on(other))
        return cause

    def _skipped(self, batch: BatchRecord) -> Cause:
        count = batch.counts[JobState.SKIPPED]
        cause = Cause(JobState.SKIPPED, count, "a job that they run after did not succeed")
        # Reading every job could take minutes, and steps that follow a fan-out are usually first or last in a batch.
        ends = self._reader.jobs(self._reader.outer_members(batch.name)) if count else []
        if not (jobs := [job for job in ends if job.state is JobState.SKIPPED][:3]):
            return replace(cause, advice=f"see which: pilotq jobs {batch.name} --state skipped")
        details = [f"{job.id}: {job.fields['reason']}" for job in jobs]
        return replace(cause, advice=self._advice_for_skipped(jobs[0]), details=details)

    def _advice_for_skipped(self, job: JobRecord) -> str | None:
        if not (parent := job.reason and job.reason.fields.get("batch")):
            return None
        if not (record := self._reader.batch(parent)):
            return f"the batch {parent} has been forgotten, so submit them again in a new batch"
        if not (record.counts[JobState.FAILED] or record.counts[JobState.CANCELLED]) and self._reader.has_forgotten(
            parent
        ):
            return "that job has been forgotten; submit it again, or submit these again with --update to do without it"
        return f"they follow by themselves once it succeeds: pilotq retry {parent}"

    def _pending(self, shape: Shape, batch: BatchRecord) -> tuple[str, str | None]:
        if batch.paused:
            because = "" if batch.is_paused_by_user else f", because {batch.paused}"
            return f"the batch is paused{because}", _to_go_on(batch)
        if stopped := trouble(self._reader):
            return stopped, None
        groups = self._planner_input.snapshot.groups
        group = next((group for group in groups if group.batch == batch.name and group.shape == shape), None)
        if group and (limit := wait_for_limit(groups, group, self._planner_input.sites.values())):
            return limit
        refused = refusals(shape, self._planner_input.sites.values())
        usable = [name for name, refusal in refused.items() if refusal is None]
        if not usable:
            said = "; ".join(f"at {name} {refusal}" for name, refusal in refused.items())
            return f"no site can run them: {said}", f"change the settings, or {ASK_FOR_LESS}"
        answers = [(name, *self._at_site(batch.name, shape, self._planner_input.sites[name])) for name in usable]
        advice = "; ".join(dict.fromkeys(advice for _, _, advice in answers if advice))
        return "; ".join(
            cause if self._checking else f"at {name}, {cause}" for name, cause, _ in answers
        ), advice or None

    def _at_site(self, batch: str, shape: Shape, site: Site) -> tuple[str, str | None]:
        planner_input, name = self._planner_input, site.name
        record, blocks = planner_input.records[name], planner_input.blocks[name]
        self._describe(name)
        if record.is_unreachable:
            return "the site does not answer", None
        if shape.staged and Activity.STAGE_IN in record.fields:
            return "their inputs can't be sent", None
        count = sum(group.running.get(name, 0) for group in planner_input.snapshot.groups)
        if site.max_jobs and count >= site.max_jobs:
            verb = "runs" if count == 1 else "run"
            return f"{counted(count, 'job')} {verb}, which is max_jobs", "raise max_jobs"
        agents = [agent for agent in self._offering() if agent["site"] == name]
        alike = (group for group in by_stage(planner_input.snapshot.groups) if group.shape == shape and group.pending)
        longest = planner_input.longest_time(name)
        times = (time_to_start(shape, group.runs, site, longest) for group in alike)
        time = max(times, default=time_needed(shape, site))
        obstacles = [_obstacle(shape, time, agent, planner_input.snapshot.now) for agent in agents]
        queued = [block for block in blocks if block.state in NOT_STARTED]
        if queued:
            return self._queued(site, queued, len(obstacles) - sum(map(bool, obstacles)))
        if None in obstacles:
            snapshot = planner_input.snapshot
            cause = wait_for_room(name, snapshot.sites[name], snapshot.groups, batch, shape)
            capped = site.traits.has_queue and sum(one.nodes * one.share for one in blocks) > site.max_nodes - 1e-3
            return cause, "raise max_nodes" if capped else None
        if planner_input.breaker(name).is_open:
            wait = format_duration(max(planner_input.breaker(name).retry_at - planner_input.snapshot.now, 0))
            return (
                f"blocks fail to start; the next try is in {wait}",
                None if self._checking else f"mend it, and try it with: pilotq check {declared_name(name)}",
            )
        if name == HERE:
            return next(filter(None, obstacles), "no allocation is offering its nodes"), "run again with --here"
        if not site.traits.submits_blocks:
            return next(
                filter(None, obstacles), "no agent is running"
            ), f"start one: pilotq agent --site {declared_name(name)}"
        if objection := planner_input.limits(name).objection(shape, site):
            return objection, f"choose another queue, or {ASK_FOR_LESS}"
        if too_large := misfit(shape, planner_input.sized(name)):
            return f"{too_large}, going by its last node", ASK_FOR_LESS
        reasons = self._plan(name).reasons
        by_code = {reason.code: reason for reason in reversed(reasons)}
        if spent := by_code.get(Planned.AT_MAX_NODE_HOURS):
            return str(spent), "raise max_node_hours, which counts all that the site has ever spent"
        if asking := by_code.get(Planned.ASKING):
            return f"pilotq is {asking}", None
        return next(filter(None, obstacles), None) or (str(reasons[-1]) if reasons else "no block is asked for"), None

    def _queued(self, site: Site, queued: list[BlockRecord], useful_agents: int) -> tuple[str, str | None]:
        if all("started" in block.fields for block in queued):
            since = format_duration(self._planner_input.snapshot.now - (queued[0].seconds("started") or 0))
            cause = f"{counted(len(queued), 'block')} started {since} ago, and no agent there has connected yet"
            return cause, f"if that lasts, see: pilotq logs {queued[0].id}"
        queued = [block for block in queued if "started" not in block.fields]
        waited = format_duration(self._planner_input.snapshot.now - (queued[0].seconds("submitted") or 0))
        reasons = dict.fromkeys(block.fields["lrm_reason"] for block in queued if "lrm_reason" in block.fields)
        if self._ask_sites and (lrm_id := queued[0].lrm_id) and "said" not in self.sites[site.name]:
            with contextlib.suppress(SiteError):
                system = BatchSystem(site, runner_for(site, self._session.settings.home))
                status = system.status({queued[0].id: lrm_id}).get(queued[0].id)
                reasons = dict.fromkeys([status.reason]) | reasons if status and status.reason else reasons
                self.sites[site.name]["said"] = system.explain(lrm_id) or None
        cause = "the running blocks are full, and " if useful_agents else ""
        cause += f"{counted(len(queued), 'block')} ({_size(queued)}) "
        cause += f"queued for {waited}" + (f": {'; '.join(reasons)}" if reasons else "")
        said = [*reasons, self.sites[site.name].get("said") or ""]
        return cause, next(filter(None, (advise(site, reason) for reason in said if reason)), None)

    def _describe(self, name: str) -> None:
        if name not in self.sites:
            record = self._planner_input.records[name]
            error = record.error
            self.sites[name] = {
                "health": record.health.value,
                "error": error,
                "advice": error and advise(self._planner_input.sites[name], error),
                "plan": list(map(str, self._plan(name).reasons)),
                "nodes_aside": self._reader.nodes_aside(name),
            }

    def _plan(self, name: str) -> Plan:
        if name not in self._plans:
            self._plans[name] = self._planner_input.plan(name)
        return self._plans[name]

    def _offering(self) -> Iterator[Mapping[str, str]]:
        if self._agents is None:
            self._agents = [agent for agent in self._reader.agents().values() if "offering" in agent]
        return iter(self._agents)


def _to_go_on(paused: BatchRecord) -> str:
    if paused.is_paused_by_user:
        return f"pilotq resume {paused.name}"
    if kind := paused.spent_budget:
        return f"pilotq change {paused.name} --max-{kind}-hours HOURS"
    return f"mend the failures, then: pilotq retry {paused.name}"


def _size(blocks: list[BlockRecord]) -> str:
    if any(block.part for block in blocks):
        return counted(sum(block.held("cores") for block in blocks), "core")
    return counted(sum(block.nodes for block in blocks), "node")


def _obstacle(shape: Shape, time: float, agent: Mapping[str, str], now: float) -> str | None:
    """Returns why this agent could not take such a job even if it were idle, or None if it could."""
    offered = Resources.read(agent)
    if shape.avoids(agent["host"]):
        return f"they avoid {agent['host']}, where its agent is"
    if short := shape.resources.short_in(offered):
        return f"they need {shape.resources.in_words(short)}, and its agents offer {offered.in_words(short)}"
    left = float(agent.get("ends", "inf")) - now
    if time > left:
        return f"they need {format_duration(time)}, and its agents have {format_duration(left)} left"
    return None
