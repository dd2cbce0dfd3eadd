"""The agent's main loop, which connects RabbitMQ's deliveries, the running jobs and the ledger."""

import contextlib
import functools
import logging
import math
import os
import random
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..config.site import Site
from ..ledger import usage_now
from ..ledger.store.signals import listen
from ..ledger.sync import AgentLedger, Answer, Report
from ..model.reasons import Reason, Why
from ..model.states import Instruction, Reach, RunOutcome
from ..queues.consumer import Consumer, Delivery, Loop
from .claiming import events
from .claiming.claims import Claims
from .context import AgentContext
from .execution.processes.spawner import STOP_SIGNALS
from .execution.processes.table import GRACE
from .execution.runner import JobRunner
from .reporting import results
from .reporting.entries import Entries
from .reporting.heartbeat import Heartbeat
from .reporting.held_results import HeldResults
from .reporting.ledger_sync import LedgerSync
from .reporting.output_log import OutputLog
from .run import Run, Stop

if TYPE_CHECKING:
    from .inside.measuring import Meter

log = logging.getLogger(__name__)

_FAST_TICK, _PREFETCHING_TICK, _BUSY_TICK, _IDLE_TICK = 0.02, 0.05, 0.1, 0.5
_LOOK_AGAIN_SECONDS = 0.25
_GATHER_SECONDS = _ANNOUNCE_SECONDS = 0.25
_LAST_REPORT_SECONDS = 10.0


class Agent:
    def __init__(self, context: AgentContext) -> None:
        self._context, self._site, self._lifetime = context, context.site, context.lifetime
        self._loop = Loop()
        self._log = OutputLog(context.log_path, context.site.max_output)
        self._consumer = Consumer(self._loop, context.contact, context.site.name, self._delivered, self._soon)
        self._claims = Claims(context.site, context.node)
        self._runner = JobRunner(self._loop, context, self._log, self._ended, self._spawner_signalled)
        ledger = AgentLedger(context.store, context.id, context.hello())
        self._ledger_sync = LedgerSync(
            ledger, self._before_sync, context.follow_servers, self._from_thread(self._answered)
        )
        self._heartbeat = Heartbeat(ledger, context.site)
        self._unreported: dict[Run, None] = {}  # These were prefetched, and have started since the last report.
        self._held = HeldResults(in_allocation=context.allocation is not None)
        self._results: list[dict[str, Any]] = []
        self._entries, self._openings = Entries(), list[tuple[str, int, str]]()
        self._progress: list[tuple[str, int, str]] = []
        self._instruction = Instruction.PAUSE
        self._closing: Stop | None = None
        self._in_flight: Report | None = None
        self._sync_requested = True
        self._interruption: Reason | None = None
        self._timer: Any = None
        self._wakes = math.inf
        self._sent = self._reconciled = self._wanted_at = self._give_up_at = time.monotonic()
        self._has_consumed = self._has_listened = False
        self._meter: Meter | None = None
        self._exit_status = 0

    def run(self) -> int:
        wakeup, alarm = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        signal.signal(signal.SIGCONT, lambda *_: self._held.continued(time.monotonic()))
        for number in STOP_SIGNALS:
            # Under nohup, a hang-up must not stop the agent.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._signalled)
        self._loop.add_handler(wakeup, self._woken, Loop.READ)
        context, notify = self._context, self._from_thread(self._notified)
        if lifeline := context.allocation and context.allocation.lifeline():
            self._loop.add_handler(lifeline.fileno(), functools.partial(self._watch, lifeline), Loop.READ)
        channels = (f"agent:{context.id}", f"site:{context.site.name}", f"block:{context.block}")
        handlers = dict.fromkeys(channels, notify) | {usage_now.channel_of(context.id): self._measure}
        listen(context.store, handlers, threading.Event())
        try:
            self._soon()
            self._loop.start()
        finally:
            self._runner.close()
        return self._exit_status

    def _from_thread(self, handler: Callable[..., None]) -> Callable[..., None]:
        return lambda *arguments: self._loop.add_callback_threadsafe(lambda: handler(*arguments))

    def _measure(self) -> None:
        """This runs in the thread that listens. A new subscription calls it too, although nobody has asked."""
        if self._has_listened and not self._meter:
            from .inside.measuring import Meter

            self._meter = Meter(self._context.store, self._context.id, self._runner.runs)
        self._has_listened = True
        if self._meter:
            self._meter.ask()

    def _signalled(self, number: int, _frame: object = None) -> None:
        self._interrupt(Why.AGENT_SIGNALLED(name=signal.Signals(number).name))

    def _interrupt(self, reason: Reason) -> None:
        self._interruption = self._interruption or reason
        self._held.signalled(time.monotonic())

    def _watch(self, lifeline: socket.socket, *_: object) -> None:
        with contextlib.suppress(OSError):
            if lifeline.recv(4096):
                return
        self._loop.remove_handler(lifeline.fileno())
        self._interrupt(Why.DAEMON_ENDED())
        self._soon()

    def _spawner_signalled(self, number: int) -> None:
        self._signalled(number)
        self._soon()

    def _woken(self, wakeup: int, _events: int) -> None:
        os.read(wakeup, 4096)
        if self._interruption:
            self._soon()

    def _notified(self) -> None:
        self._sync_requested = True
        self._soon()

    def _delivered(self, delivery: Delivery) -> None:
        self._handle(events.Delivered(delivery), time.monotonic())
        self._soon()

    def _handle(self, event: events.Event, now: float) -> None:
        for action in self._claims.handle(event, now):
            match action:
                case events.Start(run, prefetched):
                    if prefetched:
                        self._unreported[run] = None
                    run.time_given = self._lifetime.left(now)
                    self._runner.start(run)
                case events.Settle(delivery, taken):
                    self._consumer.settle(delivery, taken=taken)
                case events.Subscribe(credits, priority):
                    self._consumer.want(credits, priority)

    def _ended(self, run: Run) -> None:
        """This runs for every job. While jobs are prefetched, the next starts at once and all else waits for a tick."""
        now = time.monotonic()
        if not self._held.hold(run, now, until_closing=bool(self._log.error and not run.stop)):
            self._report(run)
        self._handle(events.RunEnded(run, may_start=not self._interruption and now < self._lifetime.deadline), now)
        self._soon(_PREFETCHING_TICK if self._claims.has_prefetched else 0)

    def _report(self, run: Run) -> None:
        self._unreported.pop(run, None)
        if run.stop and run.stop.outcome is RunOutcome.WALLTIME:
            longest = results.longest_offer(run, self._context.sites)
            self._results.append(results.result(run, longest, self._lifetime.fresh_offer))
        elif run.stop and run.stop.outcome is RunOutcome.REVOKED:
            self._results.append(results.result(run))
        elif (run.status or run.stop) and "grow_memory" in run.grant.spec and run.grant.spec.get("memory"):
            sites, memory = self._context.sites, self._context.node.offered.memory
            self._results.append(results.with_more_memory(run, results.result(run), sites, memory))
        else:
            self._results.append(results.result(run))
        if run.record:
            self._results[-1]["record"] = self._entries.record(run.grant, run.record)

    def _announce(self, now: float) -> None:
        """The files of a longer run may be edited before it ends, and an update must then see that."""
        for run in self._runner.runs:
            is_due = not run.is_announced and now - run.started > _ANNOUNCE_SECONDS
            if is_due and (entries := self._runner.recorder.so_far(run)):
                run.is_announced = True
                self._openings.append((*run.claim, self._entries.record(run.grant, entries)))

    def _soon(self, delay: float = 0) -> None:
        if (at := time.monotonic() + delay) < self._wakes:
            if self._timer:
                self._loop.remove_timeout(self._timer)
            self._wakes, self._timer = at, self._loop.call_later(delay, self._step)

    def _step(self) -> None:
        self._wakes, self._timer = math.inf, None
        now, claims, runner = time.monotonic(), self._claims, self._runner
        self._consider_closing(now)
        runner.tick(now)
        for run in self._held.release(now, self._closing):
            self._report(run)
        if self._closing or self._instruction is not Instruction.WORK:
            self._handle(events.StopClaiming(), now)
        else:
            results_pending = bool(self._results or (self._in_flight and self._in_flight.results))
            self._handle(events.Tick(runner.runs, self._lifetime.left(now), results_pending), now)
        if not self._in_flight:
            self._announce(now)
            reporting = runner.result_files.with_news(runner.runs, now)
            self._progress += ((*run.claim, run.progress) for run in reporting if run.progress)
            self._sync_if_due(now)
        urgent = runner.processes.need_attention or self._unreported or not claims.is_empty
        quick = _PREFETCHING_TICK if claims.has_prefetched else _FAST_TICK
        tick = quick if urgent and not self._ledger_sync.trouble else _BUSY_TICK
        is_busy = runner.runs or urgent or claims.expecting or self._held
        pause = tick if is_busy else min(_IDLE_TICK, self._site.lease / 8)
        self._soon(min(pause, max(self._held.next_due(now) - now, _FAST_TICK / 4)))

    def _consider_closing(self, now: float) -> None:
        self._has_consumed |= self._consumer.trouble is None
        if self._runner.runs:
            self._wanted_at, self._give_up_at = now, now + _LAST_REPORT_SECONDS
        patience = self._site.orphan_timeout if self._has_consumed else self._context.patience
        if self._closing:
            if now > self._give_up_at and not self._runner.runs:
                log.warning("leaving without a word to the ledger: %s", self._ledger_sync.trouble)
                self._loop.stop()
        elif now >= self._lifetime.deadline:
            self._close(Stop(RunOutcome.WALLTIME, Why.WALLTIME()), (self._lifetime.end - now) * 0.8)
        elif self._interruption:
            stop, grace = Stop(RunOutcome.PREEMPTED, self._interruption), self._site.grace
            self._close(stop, grace, plain_grace=grace if "grace" in self._site.stated else GRACE)
        elif self._instruction is Instruction.LEAVE:
            self._close(Stop(RunOutcome.PREEMPTED, Why.BLOCK_RELEASED()), min(self._site.grace, Site.grace))
        elif self._log.error:
            self._close(
                Stop(RunOutcome.PREEMPTED, Why.LOG_UNWRITABLE(path=self._log.path, error=self._log.error.strerror)),
                1,
                1,
            )
        elif now - self._wanted_at > patience:
            cause = self._ledger_sync.trouble or self._consumer.trouble or "no scheduler is running"
            self._close(Stop(RunOutcome.PREEMPTED, Why.AGENT_GAVE_UP(waited=patience, error=cause)), 0, 3)

    def _close(self, stop: Stop, grace: float, exit_status: int = 0, *, plain_grace: float = GRACE) -> None:
        log.info("stopping: %s", stop.reason)
        self._closing, self._exit_status, self._sync_requested = stop, exit_status, True
        self._give_up_at = time.monotonic() + (1 if exit_status == 3 else _LAST_REPORT_SECONDS)
        self._runner.stop(list(self._runner.runs), stop, grace, plain_grace=plain_grace)

    def _is_finished(self) -> bool:
        has_jobs = self._runner.runs or self._held or not self._claims.is_empty
        return bool(self._closing) and not has_jobs

    def _has_news(self, waited: float) -> bool:
        """Says whether there is something to report, so many seconds after the last report."""
        if self._claims.has_news:
            return True
        if self._claims.has_prefetched:
            # Nothing waits for the ledger meanwhile, so results gather and share one call.
            return bool(self._results or self._unreported) and waited > _GATHER_SECONDS
        if self._results:
            return True
        return bool(self._unreported or self._openings or self._progress) and waited > 2 * _FAST_TICK

    def _sync_if_due(self, now: float) -> None:
        waited = now - self._sent
        to_confirm = self._held.to_confirm(now)
        is_heartbeat_due = now - self._reconciled > self._site.lease / 4
        reconcile = is_heartbeat_due or self._sync_requested
        must_look_again = (self._claims.expecting or to_confirm) and waited > _LOOK_AGAIN_SECONDS
        if reconcile or must_look_again or self._has_news(waited) or self._is_finished():
            self._sync(now, to_confirm, reconcile=reconcile)

    def _sync(self, now: float, to_confirm: list[tuple[str, int, float]], *, reconcile: bool) -> None:
        is_finished = self._is_finished()
        report = Report(
            results=self._results, to_confirm=to_confirm, log_size=self._log.size, closing=bool(self._closing)
        )
        report.starts = [(*run.claim, run.started, run.log_from) for run in self._unreported]
        report.entries, report.openings, self._openings = self._entries.take(), self._openings, []
        report.progress, self._progress = self._progress, []
        self._claims.fill(report, self._lifetime.left(now), reconcile=reconcile)
        if reconcile:
            self._reconciled = now - random.uniform(0, self._site.lease / 40)
        if is_finished and self._closing:
            report.leaving = self._closing.reason
        self._results, self._unreported, self._sync_requested = [], {}, False
        self._in_flight, self._sent = report, now
        self._ledger_sync.send(report)

    def _before_sync(self, report: Report) -> None:
        if report.results:
            safe = self._log.flush()
            report.results = [
                result if result.get("log_last", 0) < safe else results.without_output(result)
                for result in report.results
            ]

    def _answered(self, report: Report, answer: Answer | BaseException) -> None:
        if isinstance(answer, BaseException):
            raise answer
        now = time.monotonic()
        self._heartbeat.synced()
        self._held.confirmed(answer.confirmed)
        self._in_flight, self._instruction = None, answer.instruction
        if report.leaving:
            self._consumer.close()
            self._loop.call_later(0.01, self._loop.stop)
            self._in_flight = report
            return
        if answer.scheduled and not self._consumer.trouble:
            self._wanted_at = now
        # After a long wait the lease may have lapsed since the grant, and another agent may have the job.
        delayed = now - self._sent > self._site.lease / 2
        self._sync_requested |= answer.returning or delayed
        self._handle(
            events.Answered(report, answer, may_start=not (delayed or self._closing or self._interruption)), now
        )
        for claim, fields in answer.messages:
            if "visit" in fields:
                self._runner.visit(claim, fields["visit"])
                continue
            for run in (run for run in list(self._runner.runs) if run.claim == claim):
                self._runner.signal(run, fields["signal"], Reach(fields["reach"]), fields.get("step"))
        if revoked := set(answer.revoked):
            runs = [run for run in self._runner.runs if run.claim in revoked]
            self._runner.stop(runs, Stop(RunOutcome.REVOKED, Why.REVOKED()))
        self._soon()
