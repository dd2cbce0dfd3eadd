"""Runs, from their start until their processes are gone and their files are in place."""

import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from ...config.site import Site
from ...model.reasons import Why
from ...model.states import RunOutcome
from ...queues.consumer import Loop
from ..reporting.output_log import OutputLog
from ..run import Run, Stop, failure
from ..watchdog import Watchdog
from . import command, redirects
from .calls import Calls
from .environment import Environments
from .folders import Folders
from .process import Process
from .processes import GRACE, Processes


class JobRunner:
    def __init__(
        self,
        loop: Loop,
        site: Site,
        workdir: Path,
        log: OutputLog,
        environments: Environments,
        folders: Folders,
        on_end: Callable[[Run], None],
    ) -> None:
        self._loop, self._site, self._workdir, self._log = loop, site, workdir, log
        self._environments, self._folders, self._on_end = environments, folders, on_end
        self._watchdog = Watchdog(str(folders.root))
        self.processes = Processes(self._gone, self._watchdog)
        self._calls = Calls(loop, log, self.processes, workdir, self._finish)
        self._nothing = os.open(os.devnull, os.O_RDONLY)
        self._programs_since = 0.0
        self.runs: dict[Run, Process | None] = {}  # None while its files are being moved

    def start(self, run: Run) -> None:
        run.started, run.log_from = time.monotonic(), self._log.size
        self.runs[run] = None
        if run.shape.staged and "call" not in run.grant.spec:
            self._in_thread(self._folders.prepare, run, self._launch)
        else:
            self._launch(run)

    def stop(self, runs: Iterable[Run], stop: Stop, grace: float = GRACE) -> None:
        """A checkpoint job gets its own signal, and is given the whole grace to act on it."""
        plain, revoked = [], stop.outcome is RunOutcome.REVOKED
        interrupted = stop.outcome in (RunOutcome.WALLTIME, RunOutcome.PREEMPTED)
        for run in runs:
            process = self.runs[run]
            if run.status is not None and not revoked:
                continue
            first, run.stop = run.stop is None, stop if revoked else run.stop or stop
            if process and "checkpoint" in run.grant.spec and interrupted and first:
                run.stop = Stop(RunOutcome.CHECKPOINT, Why.CHECKPOINT(cause=stop.reason))
                self.processes.stop([process], signal.Signals[run.grant.spec["checkpoint"]], grace)
            elif process and (first or revoked):
                plain.append(process)
        self.processes.stop(plain, grace=min(grace, GRACE))

    def tick(self, now: float) -> None:
        for run in list(self.runs):
            if (limit := run.grant.spec.get("timeout")) and now - run.started > limit and not run.stop:
                self.stop([run], failure(Why.TIMED_OUT(limit=limit)))
        self.processes.tick(now)
        self._calls.tick(now)
        if now - self._programs_since > 1:
            self._programs_since = now
            command.forget_programs()

    def close(self) -> None:
        self.processes.close()
        shutil.rmtree(self._folders.root, ignore_errors=True)

    def _launch(self, run: Run) -> None:
        try:
            if not run.stop:
                self._watchdog.expect(run.grant.id)
                self.runs[run] = self._call(run) if "call" in run.grant.spec else self._spawn(run)
                return
        except OSError as error:
            where = f": {error.filename}" if error.filename else ""
            run.stop = failure(Why.NOT_STARTED(error=f"{error.strerror}{where}"))
        except ValueError as error:  # text that this node's locale can't encode
            run.stop = failure(Why.NOT_STARTED(error=str(error)))
        finally:
            self._watchdog.expect("")
        run.ended = time.monotonic()
        # Not at once: a thousand jobs that can't start would nest a thousand calls.
        self._loop.call_later(0, lambda: self._finish(run))

    def _call(self, run: Run) -> Process:
        return self._calls.reuse(run) or self._calls.start(
            run, self._environments.whole(run, self._enter(run)), self._nothing, remote=bool(self._site.ssh)
        )

    def _spawn(self, run: Run) -> Process:
        spec = run.grant.spec
        env = self._environments.whole(run, self._enter(run))
        opened = redirects.open_redirects(run) if "stdin" in spec or "stdout" in spec or "stderr" in spec else {}
        process, files = Process(self._loop, self._log, run), {0: self._nothing} | opened
        try:
            try:
                process.spawn(*command.resolve(spec["command"], os.fsdecode(env.get(b"PATH", b""))), env, files)
            except OSError:
                process.spawn(*command.through_shell(spec["command"]), env, files)
        finally:
            for descriptor in opened.values():
                os.close(descriptor)
        self.processes.add(process)
        return process

    def _enter(self, run: Run) -> str:
        """posix_spawn can't set a folder, so the agent itself goes there; its own paths are all absolute."""
        folder = self._folder(run)
        os.chdir(folder)
        return folder

    def _folder(self, run: Run) -> str:
        if run.folder:
            return run.folder
        # Over ssh the submitter's folder is on another machine.
        start: str = str(self._workdir) if self._site.ssh else run.grant.context.get("cwd") or str(self._workdir)
        stated = run.grant.spec.get("cwd")
        return os.path.join(start, os.path.expanduser(stated)) if stated else start

    def _gone(self, process: Process) -> None:
        self._calls.gone(process)
        if process.run:
            self._finish(process.run)

    def _finish(self, run: Run) -> None:
        self.runs[run] = None
        if run.status and "stderr" in run.grant.spec:
            run.stderr_tail = redirects.stderr_tail(run, self._folder(run))
        if run.folder:
            self._in_thread(self._folders.finish, run, self._end)
        else:
            self._end(run)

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
