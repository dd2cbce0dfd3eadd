"""Keeps one site's blocks: it asks the batch system, plans, and carries the plan out."""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from ...config.contact import Contact
from ...config.site import Site
from ...ledger.leader import Fields, Leader
from ...ledger.reader import Reader
from ...lrm.batch_system import BatchSystem, BlockRequest
from ...lrm.errors import SubmitRefused
from ...model.records import BlockRecord
from ...remote import transfer
from ...remote.connect import runner_for
from ...remote.errors import LoginNeeded, SiteError
from ..planning.breaker import Breaker
from ..planning.model import NewBlock, Plan
from ..worker import Worker
from .agent_access import AgentAccess
from .planner_input import PlannerInput, digest
from .reconcile import Absence, Change, needs_cancelling, proves_site, reconcile, why_it_ends

log = logging.getLogger(__name__)

_TICK = 1.0
_SETTLE_SECONDS = 3.0
_QUICKEST_POLL = 0.5
_FAILED_LOGS_KEPT = 5


class BlockManager(Worker):
    def __init__(self, site: Site, home: Path, leader: Leader, for_nodes: Contact) -> None:
        super().__init__(f"site {site.name}")
        self._home, self._leader, self._reader, self._for_nodes = home, leader, Reader(leader.store), for_nodes
        self.sites: Mapping[str, Site] = {site.name: site}  # all that are in force; without this one, it is retired
        self._adopt(site)
        self._misses: Counter[str] = Counter()
        self._known: set[str] = set()  # to the batch system
        self._cancelled: dict[str, float] = {}
        self._failed_blocks: list[str] = []
        self._seen: set[tuple[str, str, bool]] = set()
        self._proofs: set[str] = set()
        self._polled = self._changed = self._calm = self._planned = 0.0
        self._poll_error: SiteError | None = None
        self._has_staged = False

    def step(self) -> float:
        # However often it is woken, planning takes at most a fifth of the time.
        time.sleep(max(self._planned - time.monotonic(), 0))
        name, sites = self._site.name, self.sites
        if sites.get(name, self._site) != self._site:
            self._agent_access.close()
            self._adopt(sites[name])
        began = time.monotonic()
        planner_input = PlannerInput.take(self._reader, {**sites, name: self._site})
        closing = "pilotq was stopped" if self._reader.requested_state() == "down" else None
        closing = closing if name in sites else "its site was removed from the settings"
        plan = Plan(reasons=[closing]) if closing else planner_input.plan(name)
        self._planned = time.monotonic() + min(4 * (time.monotonic() - began), _TICK)
        self._breaker = planner_input.breaker(name)
        trouble = None
        try:
            again = self._tend(planner_input, plan, closing)
        except SiteError as error:
            trouble, again = error, False
        self._record(planner_input.records[name], plan, trouble or self._poll_error)
        return 0 if again else min(_TICK, self._site.poll_interval, self._site.idle_timeout / 2 + 0.05)

    def finish(self) -> None:
        self._agent_access.close()

    def _adopt(self, site: Site) -> None:
        self._site = site
        self._batch_system = BatchSystem(site, runner_for(site, self._home))
        self._agent_access = AgentAccess(site, self._home, self._batch_system.runner)

    def _tend(self, planner_input: PlannerInput, plan: Plan, closing: str | None) -> bool:
        """Returns whether the ledger has changed, so that it is worth looking again at once."""
        site, now = self._site, planner_input.snapshot.now
        blocks = planner_input.blocks[site.name]
        self._notice(blocks, now)
        awaited = any(group.waiting and not group.paused for group in planner_input.snapshot.groups)
        ends = {block.id: closing or why_it_ends(block, site, now, awaited=awaited) for block in blocks}
        # Through the ledger alone, so that idle nodes are freed even while the batch system is away.
        idle = {block.id for block in blocks if block.count("agents") or "manual" in block.fields}
        gone = {block: why for block, why in (ends | plan.release).items() if why}
        if self._withdraw({block: why for block, why in gone.items() if closing or block in idle}, now, bool(closing)):
            return True
        asked_for = [block for block in blocks if "manual" not in block.fields]
        if not (blocks or plan.submit or (site.lrm == "manual" and (site.ssh or site.address))):
            self._rest(planner_input)
            return False
        self._has_staged |= any(group.shape.staged for group in planner_input.snapshot.groups)
        if not closing:
            self._agent_access.keep(
                self._leader.store.contact, self._for_nodes, rewrite=bool(plan.submit and not blocks)
            )
        if self._poll(asked_for, now):
            return True
        if self._poll_error:
            return False
        self._cancel([block for block in asked_for if needs_cancelling(block, now)], now)
        changed = self._withdraw(gone, now, False) | self._revise(plan, blocks, now)
        # A large submission appears piece by piece, and blocks sized for its first piece would be too small.
        self._calm = self._calm if planner_input.snapshot.deferred_steps else time.monotonic()
        if not changed and (
            not planner_input.snapshot.deferred_steps or time.monotonic() - self._calm > _SETTLE_SECONDS
        ):
            return sum(self._submit(new) for new in plan.submit if self._breaker.allowance(now) != "none") > 0
        return changed

    def _notice(self, blocks: list[BlockRecord], now: float) -> None:
        seen = {(block.id, block.state, bool(block.count("agents"))) for block in blocks}
        if seen - self._seen:
            self._changed = time.monotonic()
        proofs = {block.id for block in blocks if proves_site(block, self._breaker.error, self._site, now)}
        if proofs - self._proofs:
            self._breaker = self._breaker.succeeded()
        self._seen, self._proofs = seen, proofs | (self._proofs & {block.id for block in blocks})

    def _rest(self, planner_input: PlannerInput) -> None:
        self._poll_error, self._calm = None, time.monotonic()
        self._agent_access.close()
        if self._has_staged and not any(group.shape.staged for group in planner_input.snapshot.groups):
            self._has_staged = False
            transfer.remove_trees(self._site, self._home, [f"{self._site.workdir}/scratch"])

    def _poll(self, blocks: list[BlockRecord], now: float) -> bool:
        """Soon after a block has changed, and then ever more rarely, up to `poll_interval`."""
        settled = all(block.state in ("running", "draining") and block.count("agents") for block in blocks)
        pause = self._site.poll_interval if settled else max(self._polled - self._changed, _QUICKEST_POLL)
        if not blocks or time.monotonic() - self._polled < min(pause, self._site.poll_interval):
            self._poll_error = self._poll_error if blocks else None
            return False
        try:
            statuses = self._batch_system.status({block.id: block.lrm_id for block in blocks})
            self._poll_error = None
        except SiteError as error:
            self._poll_error = error
            return False
        finally:
            self._polled = time.monotonic()
        self._misses = Counter({block.id: self._misses[block.id] + 1 for block in blocks if block.id not in statuses})
        self._known = (self._known | statuses.keys()) & {block.id for block in blocks}
        changed = False
        # Read again: agents may have come or gone while the batch system was being asked.
        for block in filter(None, (self._reader.block(block.id) for block in blocks)):
            status = statuses.get(block.id) or Absence(self._misses[block.id], block.id in self._known)
            if change := reconcile(block, status, self._site, now):
                changed |= self._apply(block, change, now)
        return changed

    def _apply(self, block: BlockRecord, change: Change, now: float) -> bool:
        fields = dict(change.fields)
        if change.kind != "note":
            fields |= {"state": "ended" if change.kind == "ended" else "ending", "withdrawn": now, "lrm_reason": None}
        if not self._leader.put_block(block.id, fields, expect=[block.state], unexplained=change.unexplained):
            return False
        if change.failed:
            tail = ""
            with contextlib.suppress(SiteError):
                tail = self._batch_system.log_tail(block.id)
            self._fail(f"block {block.id}: {fields['reason']}\n{tail}".strip())
        elif change.kind != "note":
            log.info("%s: block %s: %s", self._site.name, block.id, fields["reason"])
        if change.kind == "ended":
            self._cancelled.pop(block.id, None)
            self._clean(block.id, failed=not block.count("joined"))
        return True

    def _clean(self, block_id: str, *, failed: bool) -> None:
        """A site that fails for a day must not fill its folder with logs."""
        self._failed_blocks += [block_id] if failed else []
        with contextlib.suppress(SiteError):
            self._batch_system.clean(block_id, keep_log=True)
            if len(self._failed_blocks) > _FAILED_LOGS_KEPT:
                self._batch_system.clean(self._failed_blocks.pop(0), keep_log=False)

    def _withdraw(self, reasons: Mapping[str, str], now: float, even_if_busy: bool) -> bool:
        states = ("submitting", "queued", "running", "draining")
        changed = False
        for block, why in reasons.items():
            fields: Fields = {"state": "ending", "reason": why, "withdrawn": now, "lrm_reason": None}
            changed |= self._leader.put_block(block, fields, expect=states, if_idle=not even_if_busy)
        return changed

    def _revise(self, plan: Plan, blocks: list[BlockRecord], now: float) -> bool:
        put, changed = self._leader.put_block, False
        for block, why in plan.cancel.items():
            fields: Fields = {"state": "ending", "reason": why, "withdrawn": now, "lrm_reason": None}
            changed |= put(block, fields, expect=("submitting", "queued"))
        for block, why in plan.drain.items():
            changed |= put(block, {"state": "draining", "reason": why}, expect=["running"])
        for block, why in plan.resume.items():
            changed |= put(block, {"state": "running", "reason": why}, expect=["draining"])
        for record in blocks:
            if (record.id in plan.surplus) != ("surplus_since" in record.fields):
                put(record.id, {"surplus_since": now if record.id in plan.surplus else None})
        return changed

    def _cancel(self, blocks: list[BlockRecord], now: float) -> None:
        again = max(self._site.poll_interval, 5)
        if due := {b.id: b.lrm_id for b in blocks if b.lrm_id and now - self._cancelled.get(b.id, 0) > again}:
            self._cancelled |= dict.fromkeys(due, now)
            self._batch_system.cancel(due.values())
            self._known |= due.keys()

    def _submit(self, new: NewBlock) -> bool:
        site, leader = self._site, self._leader
        request = BlockRequest(leader.new_block_id(), new.nodes, self._batch_system.walltime(new.walltime))
        record: Fields = {
            "state": "submitting",
            "site": site.name,
            "nodes": new.nodes,
            "walltime": request.walltime,
            "reason": new.reason,
            "resplit": 1 if new.resplit else None,
            "settings": digest(site, of_blocks=True),
            "cores_per_node": site.cores_per_node,
            "gpus_per_node": site.gpus_per_node,
        }
        leader.put_block(request.id, record)
        try:
            lrm_id = self._batch_system.submit(request)
        except SubmitRefused as error:
            leader.put_block(request.id, {"state": "ended", "reason": f"it was refused: {error}"})
            self._fail(f"a block was refused: {error}")
            return False
        except SiteError as error:
            leader.put_block(request.id, {"lrm_reason": f"its submission had no clear outcome: {error}"})
            raise
        log.info("%s: block %s (%s) submitted: %s", site.name, request.id, lrm_id, new.reason)
        leader.put_block(request.id, {"lrm_id": lrm_id})
        leader.put_block(request.id, {"state": "queued"}, expect=["submitting"])
        return True

    def _fail(self, error: str) -> None:
        log.warning("%s: %s", self._site.name, error)
        # The clock is read afresh, or a batch command that is slow to fail would use up the pause.
        self._breaker = self._breaker.failed(self._leader.store.now(), error, self._site)

    def _record(self, before: Mapping[str, str], plan: Plan, trouble: SiteError | None) -> None:
        breaker: Breaker = self._breaker
        health = "broken" if breaker.is_open else "ok"
        if trouble:
            health = "needs login" if isinstance(trouble, LoginNeeded) else "unreachable"
        fields = {
            "lrm": self._site.lrm,
            "health": health,
            "error": str(trouble or breaker.error) or None,
            "trouble": "1" if trouble else None,
            "failure": breaker.error or None,
            "failures": str(breaker.failures) if breaker.is_open else None,
            "retry_at": str(round(breaker.retry_at, 3)) if breaker.is_open else None,
            "failed_with": digest(self._site) if breaker.is_open else None,
            "plan": "\n".join(plan.reasons) or None,
        }
        if any(before.get(key) != value for key, value in fields.items()):
            if trouble and before.get("error") != fields["error"]:
                log.warning("%s: %s", self._site.name, trouble)
            self._leader.put_site(self._site.name, fields, announce=before.get("health", "ok") != health)
