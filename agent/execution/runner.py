"""Looks after each run, from its start until its processes are gone and its files are in place."""

import contextlib
import functools
import math
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from ...config.login import login_environment
from ...model.reasons import Why
from ...model.states import Reach, RunOutcome
from ...queues.consumer import Loop
from ..context import AgentContext
from ..interpreter.starting import interpreter_command, packages
from ..interpreter.workers import Calls
from ..reporting.output_log import OutputLog
from ..run import Run, Stop, failure
from .folders import Folders
from .launch import command, redirects, setup
from .launch.environment import Environment, Environments
from .launch.share import Shares
from .processes.process import Launch, Process
from .processes.table import GRACE, Processes
from .processes.watchdog import Watchdog
from .recording.looks import Slow
from .recording.recorder import Recorder
from .result_file import ResultFiles

if TYPE_CHECKING:
    from ..inside.visits import Visits
    from .steps import Steps

_DOOMED_SECONDS = 10.0  # A wrapper has so long to record that its program was killed.
_FIRST_WARNING_SECONDS = 5.0
_PREPARED = frozenset(("script", "setup", "container"))


class JobRunner:
    def __init__(
        self,
        loop: Loop,
        context: AgentContext,
        log: OutputLog,
        on_end: Callable[[Run], None],
        on_signal: Callable[[int], None],
    ) -> None:
        site, allocation = context.site, context.allocation
        self._loop, self._site, self._workdir, self._log, self._on_end = loop, site, context.workdir, log, on_end
        self._host, self._context = context.host, context
        self._folders = Folders(site, context.workdir, context.id)
        root, self._shares = self._folders.root, Shares(context.host, context.node, allocation)
        self._watchdog = Watchdog(loop, str(root), new_session=not (allocation and allocation.tracks_sessions))
        self._environments = Environments(site, allocation, self._shares, root, self._start_steps)
        self._steps: Steps | None = None
        self._visits: Visits | None = None
        launcher = allocation.launcher if allocation and allocation.launcher_owns_tasks else None
        self.processes = Processes(loop, log, self._watchdog, self._gone, on_signal, launcher, context.node.offered)
        self.result_files, cores = ResultFiles(str(root)), context.node.offered.cores
        self._calls = Calls(loop, log, self.processes, self.result_files, context.workdir, cores, self._finish)
        self.recorder = Recorder(context.host, context.workdir)
        self._programs_since = 0.0
        self._has_logged_in, self._logging_in = False, threading.Lock()
        self.runs: dict[Run, Process | None] = {}  # A run has no process while its files are being moved.

    def start(self, run: Run) -> None:
        run.started, run.log_from = time.monotonic(), self._log.size
        self.runs[run] = None
        if _has_own_folder(run) or (not self._has_logged_in and self._environments.needs_login(run)):
            self._in_thread(self._prepare, run, self._launch)
        else:
            self._launch(run)

    def stop(self, runs: Iterable[Run], stop: Stop, grace: float = GRACE, *, plain_grace: float = GRACE) -> None:
        """A checkpoint job gets its own signal and `grace` to act on it. The others get TERM and `plain_grace`."""
        plain, revoked = [], stop.outcome is RunOutcome.REVOKED
        interrupted = stop.outcome in (RunOutcome.WALLTIME, RunOutcome.PREEMPTED)
        for run in runs:
            process = self.runs[run]
            # If a signal ended only the job's first process, the others may still have something to save.
            if run.status is not None and not revoked and not (process and interrupted and run.status < 0):
                continue
            first, run.stop = run.stop is None, stop if revoked else run.stop or stop
            if process and "checkpoint" in run.grant.spec and interrupted and first:
                run.stop = Stop(RunOutcome.CHECKPOINT, Why.CHECKPOINT(cause=stop.reason))
                self.processes.stop([process], signal.Signals[run.grant.spec["checkpoint"]], grace)
            elif process and "script" in run.grant.spec:  # Its traps have about as long as under its batch system.
                self.processes.stop([process], grace=grace if interrupted else self._site.grace)
            elif process and (first or revoked):
                plain.append(process)
        self.processes.stop(plain, grace=min(grace, plain_grace))

    def signal(self, run: Run, number: int, reach: Reach, step: int | None = None) -> None:
        if (process := self.runs.get(run)) and reach is not Reach.STEPS and step is None:
            self.processes.signal(process, number, only_first=reach is Reach.SCRIPT)
        if self._steps and reach is not Reach.SCRIPT:
            self._steps.signal(run, number, step)

    def visit(self, claim: tuple[str, int], token: str) -> None:
        from ..inside.visits import Visits
        from .launch.software import contained

        if not self._visits:
            beside = functools.partial(contained, environments=self._environments, mounts=())
            self._visits = Visits(self._loop, self._context.store, self.processes, self.runs, beside)
        self._visits.open(claim, token)

    def tick(self, now: float) -> None:
        for run in list(self.runs):
            if not run.stop and ("timeout" in run.grant.spec or run.doom):
                self._watch(run, now)
        self.processes.tick(now)
        self._calls.tick(now)
        if now - self._programs_since > 1:
            self._programs_since = now
            command.forget_programs()
            self.recorder.tick()

    def close(self) -> None:
        self._watchdog.close()
        if self._steps:
            self._steps.close()
        shutil.rmtree(self._folders.root, ignore_errors=True)

    def _watch(self, run: Run, now: float) -> None:
        spec = run.grant.spec
        script, left = spec.get("script", {}), spec.get("timeout", math.inf) - (now - run.started)
        # A script goes on without a process that was killed, as it would under its batch system.
        may_go_on = script and "grow_memory" not in spec and run.doom and run.doom.reason.code is Why.OVER_MEMORY
        if left < 0:
            self.stop([run], run.doom or failure(Why.TIMED_OUT(limit=spec["timeout"])))
        elif run.doom and not may_go_on and now - run.doomed_at > _DOOMED_SECONDS:
            self.stop([run], run.doom)
        elif "warning" in script and not run.is_warned:
            number, seconds, reach = script["warning"]
            # A script needs a moment to set its traps, even if the warning is due at once.
            if left <= seconds and now - run.started > min(_FIRST_WARNING_SECONDS, spec["timeout"] / 2):
                run.is_warned = True
                self.signal(run, number, Reach(reach))

    def _start_steps(self) -> "Steps":
        if not self._steps:
            from .steps import Steps

            def stop(run: Run, cause: Stop) -> None:
                self.stop([run], cause)

            root = self._folders.root
            self._steps = Steps(self._loop, self._context, self._shares, root, self._living_run, stop, self.signal)
        return self._steps

    def _living_run(self, job_id: str) -> Run | None:
        """A run that has been told to stop may still start steps, as its traps may need them."""
        return next((run for run in self.runs if run.grant.id == job_id and run.status is None), None)

    def _prepare(self, run: Run) -> None:
        """Does what may be slow."""
        if self._environments.needs_login(run):
            try:
                with self._logging_in:
                    login_environment()
                self._has_logged_in = True
            except OSError as error:
                run.stop = run.stop or failure(Why.NOT_STARTED(error=error.strerror))
        if _has_own_folder(run):
            self.recorder.note_inputs(run)
            self._folders.prepare(run)

    def _launch(self, run: Run, *, is_recorded: bool = False) -> None:
        try:
            if not run.stop:
                self.runs[run] = self._call(run) if "call" in run.grant.spec else self._spawn(run, is_recorded)
                return
        except OSError as error:
            where = f": {error.filename}" if error.filename else ""
            run.stop = failure(Why.NOT_STARTED(error=f"{error.strerror}{where}"))
        except ValueError as error:  # This node's locale can't encode the job's text.
            run.stop = failure(Why.NOT_STARTED(error=str(error)))
        run.ended = time.monotonic()
        # Finishing at once would nest a thousand calls for a thousand jobs that can't start.
        self._loop.call_later(0, lambda: self._finish(run))

    def _call(self, run: Run) -> Process:
        if process := self._calls.reuse(run):
            return process
        environment = self._environments.of(run, folder := self._folder(run))
        words, is_same_python = interpreter_command(run, is_remote=self._site.has_own_software)
        mounts = [str(self._workdir), *packages()]
        return self._calls.start(run, self._to_start(run, words, environment, folder, mounts), is_same_python)

    def _spawn(self, run: Run, is_recorded: bool) -> Process | None:
        """Returns None if the run's files must first be looked at in a thread."""
        environment = self._environments.of(run, folder := self._folder(run))
        try:
            if not is_recorded:
                self.recorder.begin(run, folder, environment, is_quick=True)
        except Slow:
            begin = functools.partial(self.recorder.begin, folder=folder, environment=environment, is_quick=False)
            self._in_thread(begin, run, functools.partial(self._launch, is_recorded=True))
            return None
        return self.processes.start(run, self._to_start(run, run.grant.spec["command"], environment, folder))

    def _to_start(
        self, run: Run, words: str | list[str], environment: Environment, folder: str, mounts: Iterable[str] = ()
    ) -> Launch:
        """A container must see the folders in `mounts` too."""
        if not _PREPARED.isdisjoint(run.grant.spec):
            from .launch.software import prepared_command

            words = prepared_command(run, words, folder, self._environments, mounts)
        programs = command.programs(words, environment.path)
        return Launch(programs, environment, folder, redirects.redirects_of(run, self._host))

    def _folder(self, run: Run) -> str:
        if run.folder:
            return run.folder
        # Over ssh the submitter's folder is on another machine.
        start: str = str(self._workdir) if self._site.ssh else run.grant.context.get("cwd") or str(self._workdir)
        stated = run.grant.spec.get("cwd")
        return os.path.join(start, os.path.expanduser(stated)) if stated else start

    def _gone(self, process: Process) -> None:
        if self._visits and self._visits.gone(process):
            return
        self._calls.gone(process)
        run, process.run = process.run, None
        if run:
            self._finish(run)

    def _finish(self, run: Run) -> None:
        self.runs[run] = None
        if self._visits:
            self._visits.end_with(run)
        self.processes.memory.ended(run, time.monotonic())
        run.stop = run.stop or run.doom
        if "call" in run.grant.spec:
            self.result_files.read_progress(run, removes=True)
        if self._steps:
            self._steps.end(run)
        search_path = setup.search_path(run.setup_mark) if run.setup_mark else None
        if run.setup_mark and search_path is None and run.status == 0:
            run.stop = run.stop or failure(Why.SETUP_LEFT())
        if (run.status or run.folder) and "stderr" in run.grant.spec:
            run.stderr_tail = redirects.stderr_tail(run, self._folder(run), self._host)
        if run.stop and run.stop.outcome is not RunOutcome.FAILED:
            self.recorder.drop(run)
        with contextlib.suppress(Slow):
            self.recorder.end(run, search_path, is_quick=True)
            if not run.folder:
                self._end(run)
                return
        self._in_thread(functools.partial(self._tidy, search_path=search_path), run, self._end)

    def _tidy(self, run: Run, search_path: str | None) -> None:
        self.recorder.end(run, search_path, is_quick=False)
        if run.folder:
            self._folders.finish(run)

    def _end(self, run: Run) -> None:
        del self.runs[run]
        self._on_end(run)

    def _in_thread(self, slow: Callable[[Run], None], run: Run, then: Callable[[Run], None]) -> None:
        def work() -> None:
            try:
                slow(run)
            finally:
                self._loop.add_callback_threadsafe(lambda: then(run))

        threading.Thread(target=work, daemon=True).start()


def _has_own_folder(run: Run) -> bool:
    return run.shape.staged and "call" not in run.grant.spec
