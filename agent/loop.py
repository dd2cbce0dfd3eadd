"""The agent's main loop: it joins deliveries, runs and the ledger."""

import logging
import math
import os
import random
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

from ..ledger.signals import listen
from ..ledger.sync import Answer, Report, Syncer
from ..model.text import format_duration
from ..queues.consumer import Consumer, Delivery, Loop
from .claiming.claims import Intake
from .context import Post
from .execution.environment import Environments
from .execution.folders import Folders
from .execution.runner import Workshop
from .reporting import results
from .reporting.ledger_sync import Courier
from .reporting.output_log import OutputLog
from .run import Run, Stop

log = logging.getLogger(__name__)

_HOT_TICK, _BUSY_TICK, _IDLE_TICK = 0.02, 0.1, 0.5
_LOOK_AGAIN_SECONDS = 0.25
_FAREWELL_SECONDS = 10.0
_PREEMPTION_GRACE = 25.0  # Slurm's default between TERM and KILL is 30 s
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR2)


class Agent:
    def __init__(self, post: Post) -> None:
        self._post, self._site, self._room, self._lifetime = post, post.site, post.room, post.lifetime
        self._loop = Loop()
        self._log = OutputLog(post.log_path, post.site.max_output)
        self._consumer = Consumer(self._loop, post.contact, post.site.name, self._delivered, self._soon)
        self._intake = Intake(post.site, post.room, self._consumer)
        folders = Folders(post.site, post.workdir, post.id)
        environments = Environments(post.site, post.host, bool(post.room.gpus), folders.root)
        self._workshop = Workshop(self._loop, post.site, post.workdir, self._log, environments, folders, self._ended)
        syncer = Syncer(post.store, post.id, post.hello())
        self._courier = Courier(syncer, self._before_sync, post.follow_servers, self._from_thread(self._answered))
        self._unreported: dict[Run, None] = {}  # claimed ahead, and started since the last report
        self._doubted: list[tuple[float, Run]] = []
        self._results: list[dict[str, Any]] = []
        self._freed: list[str] = []  # the lanes of those that succeeded
        self._orders = "pause"
        self._closing: Stop | None = None
        self._in_flight: Report | None = None
        self._nudged = True
        self._signal: int | None = None
        self._timer: Any = None
        self._wakes = math.inf
        self._sent = self._reconciled = self._wanted_at = self._give_up_at = time.monotonic()
        self._has_consumed = False
        self._exit_status = 0

    def run(self) -> int:
        wakeup, alarm = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in _STOP_SIGNALS:
            signal.signal(number, self._signalled)
        self._loop.add_handler(wakeup, self._woken, Loop.READ)
        post, nudge = self._post, self._from_thread(self._nudge)
        channels = (f"agent:{post.id}", f"site:{post.site.name}", f"block:{post.block}")
        listen(post.store, dict.fromkeys(channels, nudge), threading.Event())
        try:
            self._soon()
            self._loop.start()
        finally:
            self._workshop.close()
        return self._exit_status

    def _from_thread(self, handler: Callable[..., None]) -> Callable[..., None]:
        return lambda *arguments: self._loop.add_callback_threadsafe(lambda: handler(*arguments))

    def _signalled(self, number: int, _frame: object) -> None:
        self._signal = number

    def _woken(self, wakeup: int, _events: int) -> None:
        os.read(wakeup, 4096)
        if self._signal:
            self._soon()
        self._workshop.processes.reap()

    def _nudge(self) -> None:
        self._nudged = True
        self._soon()

    def _delivered(self, delivery: Delivery) -> None:
        self._intake.deliver(delivery, time.monotonic())
        self._soon()

    def _start(self, run: Run, now: float) -> None:
        run.time_given = self._lifetime.left(now)
        self._workshop.start(run)

    def _start_held(self, now: float) -> None:
        if not self._signal and now < self._lifetime.deadline:
            for run in self._intake.startable(now):
                self._unreported[run] = None
                self._start(run, now)

    def _ended(self, run: Run) -> None:
        """The hot path: while jobs are in hand, the next starts at once and all else waits for a tick."""
        now = time.monotonic()
        self._room.give(run.shape, run.gpus)
        if run.status == 0:
            self._intake.paces[run.lane].record(run.started, run.ended)
            self._freed.append(run.lane)
        if not run.stop and (self._log.error or (self._signal and run.shape.checkpoint)):
            self._doubted.append((math.inf, run))
        elif seconds := results.doubt(run):
            self._doubted.append((now + seconds, run))
        else:
            self._report(run)
        self._start_held(now)
        self._soon(_HOT_TICK if self._intake.held else 0)

    def _report(self, run: Run) -> None:
        self._unreported.pop(run, None)
        if run.stop and run.stop.outcome == "stale":
            self._intake.known.discard(run.claim)
        elif run.stop and run.stop.outcome == "walltime":
            longest = results.longest_offer(run, self._post.sites)
            self._results.append(results.result(run, longest, self._lifetime.fresh_offer))
        else:
            self._results.append(results.result(run))

    def _soon(self, delay: float = 0) -> None:
        if (at := time.monotonic() + delay) < self._wakes:
            if self._timer:
                self._loop.remove_timeout(self._timer)
            self._wakes, self._timer = at, self._loop.call_later(delay, self._step)

    def _step(self) -> None:
        self._wakes, self._timer = math.inf, None
        now, intake, workshop = time.monotonic(), self._intake, self._workshop
        self._consider_closing(now)
        workshop.tick(now)
        self._settle_doubts(now)
        if self._closing or self._orders != "work":
            intake.fast()
        else:
            self._start_held(now)
            # With several lanes, room that has just come free waits for a fresh view of who has first call on it.
            unsure = intake.has_choice and (self._results or (self._in_flight and self._in_flight.results))
            if not unsure or intake.held:
                intake.feed(workshop.runs, self._lifetime.left(now), now)
        intake.acknowledge()
        if not self._in_flight:
            self._sync_if_due(now)
        hot = workshop.processes.need_attention or self._doubted or self._unreported or not intake.is_empty
        tick = _HOT_TICK if hot and not self._courier.trouble else _BUSY_TICK
        self._soon(tick if workshop.runs or hot or intake.expecting else min(_IDLE_TICK, self._site.lease / 8))

    def _settle_doubts(self, now: float) -> None:
        doubted, self._doubted = self._doubted, []
        for until, run in doubted:
            if self._closing:
                run.stop = run.stop or self._closing
            if run.stop or now >= until:
                self._report(run)
            else:
                self._doubted.append((until, run))

    def _consider_closing(self, now: float) -> None:
        self._has_consumed |= self._consumer.trouble is None
        if self._workshop.runs:
            self._wanted_at, self._give_up_at = now, now + _FAREWELL_SECONDS
        patience = self._site.orphan_timeout if self._has_consumed else self._post.patience
        if self._closing:
            if now > self._give_up_at and not self._workshop.runs:
                log.warning("leaving without a word to the ledger: %s", self._courier.trouble)
                self._loop.stop()
        elif now >= self._lifetime.deadline:
            self._close(Stop("walltime", "its block reached its walltime"), (self._lifetime.end - now) * 0.8)
        elif self._signal:
            name = signal.Signals(self._signal).name
            self._close(Stop("preempted", f"its agent was stopped by {name}"), _PREEMPTION_GRACE)
        elif self._orders == "leave":
            self._close(Stop("preempted", "its block was released"), _PREEMPTION_GRACE)
        elif self._log.error:
            self._close(
                Stop("preempted", f"its agent could not write {self._log.path}: {self._log.error.strerror}"), 1, 1
            )
        elif now - self._wanted_at > patience:
            cause = self._courier.trouble or self._consumer.trouble or "no scheduler is running"
            self._close(Stop("preempted", f"its agent gave up after {format_duration(patience)}: {cause}"), 0, 3)

    def _close(self, stop: Stop, grace: float, exit_status: int = 0) -> None:
        log.info("stopping: %s", stop.reason)
        self._closing, self._exit_status, self._nudged = stop, exit_status, True
        self._give_up_at = time.monotonic() + (1 if exit_status == 3 else _FAREWELL_SECONDS)
        self._workshop.stop(list(self._workshop.runs), stop, grace)

    def _sync_if_due(self, now: float) -> None:
        intake, since = self._intake, now - self._sent
        heartbeat = now - self._reconciled > self._site.lease / 4
        finished = self._closing and not (self._workshop.runs or self._doubted) and intake.is_empty
        # While jobs are in hand nothing waits for the ledger, so results gather and share one call.
        gathered = since > 2 * _HOT_TICK
        news = (self._results and not intake.held) or (gathered and (self._results or self._unreported))
        looking = intake.expecting and since > _LOOK_AGAIN_SECONDS
        if not (heartbeat or finished or news or looking or self._nudged or intake.has_news):
            return
        report = Report(results=self._results, log_size=self._log.size, closing=bool(self._closing))
        report.starts = [(*run.claim, run.started, run.log_from) for run in self._unreported]
        report.freed = intake.spare(self._freed, self._lifetime.left(now))
        intake.fill(report)
        if heartbeat or self._nudged:
            settled = {*report.returns, *((result["id"], result["ticket"]) for result in report.results)}
            report.jobs = [claim for claim in intake.owned() if claim not in settled]
            self._reconciled = now - random.uniform(0, self._site.lease / 40)
        if finished and self._closing:
            report.leaving = self._closing.reason
        self._results, self._freed, self._unreported, self._nudged = [], [], {}, False
        self._in_flight, self._sent = report, now
        self._courier.send(report)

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
        now, intake = time.monotonic(), self._intake
        self._in_flight, self._orders = None, answer.orders
        if report.leaving:
            self._consumer.close()
            self._loop.call_later(0.01, self._loop.stop)
            self._in_flight = report
            return
        if answer.scheduled and not self._consumer.trouble:
            self._wanted_at = now
        # After a long wait the lease may have lapsed since the grant, and another agent may have the job.
        delayed = now - self._sent > self._site.lease / 2
        self._nudged |= answer.returning or delayed
        intake.known.difference_update((result["id"], result["ticket"]) for result in report.results)
        for run in intake.answered(report, answer, now, may_start=not (delayed or self._closing or self._signal)):
            self._start(run, now)
        if stale := set(answer.stale):
            intake.drop(stale)
            moot = Stop("stale", "it was cancelled, or given to another agent")
            self._workshop.stop([run for run in self._workshop.runs if run.claim in stale], moot)
        self._soon()
