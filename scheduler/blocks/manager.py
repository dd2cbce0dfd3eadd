"""Manages one site's blocks. It reads the ledger, asks `BlockDecisions` what to do, and does it."""

import contextlib
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...config.contact import Contact
from ...config.digests import block_digest, site_digest
from ...config.site import Site
from ...ledger.leader import Leader
from ...ledger.reader import Reader
from ...ledger.store.fields import Fields
from ...lrm.advice import is_busy_refusal
from ...lrm.batch_system import BatchSystem
from ...lrm.discovery.limits import queue_limits, shares_nodes
from ...model.reasons import Reason, Why
from ...model.records import Activity, BlockRecord
from ...model.resources import BUILT_IN
from ...model.states import BlockState, RequestedState, SiteHealth
from ...remote import transfer
from ...remote.connect import runner_for
from ...remote.errors import LoginNeeded, SiteError, SubmitRefused
from ..planning.model import NewBlock
from ..planning.reasons import Planned
from ..worker import Worker
from . import events
from .agent_access import AgentAccess
from .decisions import BlockDecisions, closing_reason
from .planner_input import PlannerInput, sharing_fields

log = logging.getLogger(__name__)

_TICK, _CLOSING_TICK = 1.0, 0.1
_IDLE_SHARE, _LONGEST_REST = 0.01, 20.0
_MANY_BLOCKS = 50
_BUSY_SECONDS, _REFUSED_SECONDS = 3.0, 600.0


class BlockManager(Worker):
    def __init__(self, site: Site, home: Path, leader: Leader, for_nodes: Contact) -> None:
        super().__init__(f"site {site.name}")
        self._home, self._leader, self._reader, self._for_nodes = home, leader, Reader(leader.store), for_nodes
        # These are all the current sites. If this one is no longer among them, its blocks are ended.
        self.sites: Mapping[str, Site] = {site.name: site}
        self._avoided: list[str] = []
        self._use_settings(site)
        self._next_plan_at = self._rest_until = 0.0
        self._planned_for: object = None
        self._wakes, self._has_many_blocks = 0, False
        self._retried: str | None = None

    def wake(self) -> None:
        self._rest_until, self._wakes = 0.0, self._wakes + 1
        super().wake()

    def step(self) -> float:
        if time.monotonic() < self._rest_until and self._summary() == self._planned_for:
            return _TICK
        # However often it is woken, planning takes at most a fifth of the time.
        time.sleep(max(self._next_plan_at - time.monotonic(), 0))
        name, sites = self._site.name, self.sites
        if sites.get(name, self._site) != self._site:
            self._agent_access.close()
            self._use_settings(sites[name])
        began, cpu_before = time.monotonic(), time.thread_time()
        self._rest_until, wakes = 0.0, self._wakes
        self._planned_for = self._summary() if self._has_many_blocks else None
        given = PlannerInput.of_project(self._reader, {**sites, name: self._site}, self._site)
        plan, requested, record = given.plan(name), self._reader.requested_state(), given.records[name]
        self._avoided = given.avoided(name, self._avoided)
        self._next_plan_at = time.monotonic() + min(4 * (time.monotonic() - began), _TICK)
        if (retried := record.fields.get("retried")) != self._retried:
            self._retried = retried
            self._agent_access.forget_failure()
            self._decisions.poll_now()
        read = events.LedgerRead(
            given.snapshot,
            given.blocks[name],
            given.breaker(name),
            plan,
            requested,
            name not in sites,
            given.learned(name),
            given.knows_sharing(name),
        )
        if read.blocks:
            self._agent_access.is_in_use = True  # An earlier scheduler may have set it up.
        try:
            self._handle(read, given.snapshot.now)
            error = self._decisions.listing_error
        except SiteError as raised:
            error = raised
        closing = closing_reason(read)
        self._record(given, [closing] if closing else plan.reasons, error)
        # Reading thousands of blocks is costly, so while nothing else changes it takes only a small part of the time.
        self._has_many_blocks = sum(map(len, (*given.blocks.values(), *given.idle_nodes.values()))) > _MANY_BLOCKS
        if self._has_many_blocks and not (self._decisions.look_again or error) and wakes == self._wakes:
            self._rest_until = began + min((time.thread_time() - cpu_before) / _IDLE_SHARE, _LONGEST_REST)
        if self._decisions.look_again:
            return 0
        if closing and read.blocks and not error:  # `down` is waiting.
            return _CLOSING_TICK
        return min(_TICK, self._site.poll_interval, self._site.idle_timeout / 2 + 0.05)

    def _summary(self) -> object:
        """Returns all that a plan depends on, apart from the blocks and the time."""
        snapshot = self._reader.snapshot(self.sites)
        return snapshot.groups, snapshot.sites, self._reader.site(self._site.name), self._reader.requested_state()

    def finish(self) -> None:
        self._agent_access.close()
        # `down` stops the scheduler as soon as the last block has ended, which may be before the next round.
        if self._reader.requested_state() is RequestedState.DOWN and not self._reader.live_blocks(self._site.name):
            with contextlib.suppress(SiteError):
                self._agent_access.withdraw()

    def _use_settings(self, site: Site) -> None:
        self._site, self._decisions = site, BlockDecisions(site)
        self._batch_system = BatchSystem(site, runner_for(site, self._home))
        self._agent_access = AgentAccess(site, self._home, self._batch_system.runner)

    def _handle(self, event: events.Event, now: float) -> None:
        for action in self._decisions.handle(event, now):
            if result := self._perform(action):
                # The clock is read again, or a batch command that fails slowly would use up the pause after a failure.
                self._handle(result, self._leader.store.now())

    def _perform(self, action: events.Action) -> events.Event | None:
        site, batch_system = self._site, self._batch_system
        match action:
            case events.OpenAccess():
                self._agent_access.keep(self._leader.store.contact, self._for_nodes, rewrite=action.first_block)
            case events.CloseAccess():
                self._agent_access.withdraw()
                transfer.remove_trees(site, self._home, [f"{site.workdir}/scratch"] if action.remove_scratch else [])
            case events.Poll():
                try:
                    statuses = batch_system.status({block.id: block.lrm_id for block in action.blocks})
                except SiteError as error:
                    return events.ListingFailed(error)
                return events.Listed(self._reader.blocks_by_id([block.id for block in action.blocks]), statuses)
            case events.Update():
                return self._update(action)
            case events.Cancel():
                batch_system.cancel(action.lrm_ids)
                return events.Cancelled(action.lrm_ids)
            case events.Submit():
                return self._submit(action.block)
            case events.AskSharing():
                answer = sharing_fields(site, shares_nodes(site, batch_system.runner), self._leader.store.now())
                self._leader.put_site(site.name, answer)
            case events.GiveBack():
                self._give_back(action.block, action.agents)
            case events.ReadLimits():
                return events.LimitsRead(action, queue_limits(site, batch_system.runner))
            case events.ReadLog():
                with contextlib.suppress(SiteError):
                    return events.LogRead(action.update, batch_system.log_tail(action.update.block.id))
                return events.LogRead(action.update, "")
            case events.RemoveFiles():
                with contextlib.suppress(SiteError):
                    batch_system.clean(action.block_id, keep_log=action.keep_log)
        return None

    def _update(self, update: events.Update) -> events.Updated | None:
        block, change = update.block, update.change
        guards = {"if_idle": update.if_idle, "unexplained": change.unexplained}
        if not self._leader.put_block(block.id, change.state, change.fields, expect=update.expect, **guards):
            return None
        if change.state is BlockState.ENDED:
            log.info("%s: block %s: %s", self._site.name, block.id, change.fields["reason"])
        return events.Updated(update)

    def _give_back(self, block: BlockRecord, agents: Sequence[str]) -> None:
        """If the batch system refuses, the nodes go on working."""
        site, leader = self._site, self._leader
        if not block.lrm_id:
            return
        seconds = 2 * site.command_timeout
        if not (hosts := leader.begin_give_back(block.id, agents, seconds, renumbers=site.traits.renumbers_nodes)):
            return
        try:
            self._batch_system.give_back(block.lrm_id, [*hosts.values()])
        except SiteError as error:
            # A Slurm without accounting stays "busy" for ever after one change, so the pauses grow.
            least = _BUSY_SECONDS if is_busy_refusal(str(error)) else _REFUSED_SECONDS
            pause = max(least, 4 * (block.seconds("last_pause") or 0))
            log.info("%s: block %s keeps its idle nodes for now: %s", site.name, block.id, error)
            leader.end_give_back(block.id, [*hosts], pause)
        else:
            log.info("%s: block %s gave back %s", site.name, block.id, ", ".join(hosts.values()))
            leader.end_give_back(block.id, [*hosts])

    def _submit(self, new: NewBlock) -> events.Event | None:
        """Records the block and then submits it, so that it can be found by its name even if this process dies."""
        site, leader = self._site, self._leader
        request = replace(self._batch_system.request(leader.new_block_id(), *new.size), avoid=tuple(self._avoided))
        self._agent_access.doubt_contact()
        record: Fields = {
            "site": site.name,
            "nodes": new.nodes,
            "walltime": request.walltime,
            "reason": new.reason,
            "resplit": 1 if new.resplit else None,
            "settings": block_digest(site),
            **{f"{name}_per_node": (new.part or site.node).amount(name) for name in BUILT_IN},
            "share": new.part and site.share_of(new.part),
            "fewest_nodes": request.fewest_nodes,
            "shortest": request.shortest,
            "basis": new.basis,
            "account": site.account or "",
        }
        leader.put_block(request.id, BlockState.SUBMITTING, record)
        # A `down` that came since the plan may have found no block, and would not wait for this one.
        if self._reader.requested_state() is RequestedState.DOWN:
            leader.put_block(request.id, BlockState.ENDED, {"reason": Why.STOPPED()})
            return None
        try:
            lrm_id = self._batch_system.submit(request)
        except SubmitRefused as error:
            leader.put_block(request.id, BlockState.ENDED, {"reason": Why.REFUSED(error=str(error))})
            return events.Refused(error, request)
        except SiteError as error:
            leader.put_block(request.id, None, {"lrm_reason": Why.SUBMISSION_UNCLEAR(error=str(error))})
            raise
        log.info("%s: block %s (%s) submitted: %s", site.name, request.id, lrm_id, new.reason)
        leader.put_block(request.id, None, {"lrm_id": lrm_id})
        leader.put_block(request.id, BlockState.QUEUED, {}, expect=[BlockState.SUBMITTING])
        return events.Submitted()

    def _record(self, given: PlannerInput, reasons: list[Reason], error: SiteError | None) -> None:
        name = self._site.name
        before, barred = given.records[name], given.barred(name)
        breaker, cause = self._decisions.breaker, error or self._decisions.refusal
        health = SiteHealth.BROKEN if breaker.is_open or barred else SiteHealth.OK
        learned = self._decisions.learned.to_text()
        is_out_of_hours = any(reason.code is Planned.AT_MAX_NODE_HOURS for reason in reasons)
        if error:
            health = SiteHealth.NEEDS_LOGIN if isinstance(error, LoginNeeded) else SiteHealth.UNREACHABLE
        fields = {
            "lrm": self._site.lrm,
            "health": health,
            Activity.BLOCKS: str(error or breaker.error) or barred,
            Activity.BLOCKS.permanent_field: "1" if (cause.permanent if cause else barred) else None,
            "trouble": "1" if error else None,
            "failure": breaker.error or None,
            "agents_failed": "1" if breaker.agents_failed else None,
            "failures": str(breaker.failures) if breaker.is_open else None,
            "retry_at": str(round(breaker.retry_at, 3)) if breaker.is_open else None,
            "failed_with": site_digest(self._site) if breaker.is_open else None,
            "limits": learned,
            "limits_with": learned and site_digest(self._site),
            "longest_time": repr(given.longest_time(name)),
            "out_of_hours": "1" if is_out_of_hours and not given.blocks[name] else None,
            "plan": "\n".join(map(str, reasons)) or None,
        }
        if any(before.fields.get(key) != value for key, value in fields.items()):
            if fields[Activity.BLOCKS] not in (None, before.fields.get(Activity.BLOCKS)):
                log.warning("%s: %s", self._site.name, fields[Activity.BLOCKS])
            self._leader.put_site(self._site.name, fields, announce=before.health is not health, retried=self._retried)
