"""Carries an Executor's calls to the ledger, and their outcomes back to the futures, in a thread for each way."""

import contextlib
import functools
import itertools
import logging
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from ..calls.protocol import Status
from ..client.inspect.output.reading import Outputs
from ..client.inspect.output.values import exception_of
from ..client.inspect.watching import OUTAGE_SECONDS
from ..client.inspect.why.blockers import Blockers
from ..client.submit.target import SubmitTarget
from ..config.errors import PilotqError
from ..ledger.calls import CallWriter, NewCall
from ..ledger.submitting.submission import CHUNK
from ..model.output import Stream
from ..model.records import JobRecord
from ..model.states import UNFINISHED, JobState
from .echo import Echo
from .future import CallFuture, dependency_failed, failed_parent, set_outcome, set_value
from .identity import Identity
from .pieces import CallFiles
from .reuse import Reuse

log = logging.getLogger("pilotq")

AnyFuture = CallFuture[Any]

_MOST_AT_ONCE = 4 * CHUNK


class Tracker:
    """Whoever takes a future out of `_open` settles it, and holds no lock meanwhile, as that runs users' callbacks."""

    def __init__(self, target: SubmitTarget, batch: str, files: CallFiles, reuse: Reuse | None) -> None:
        """Only a durable batch has `reuse`."""
        self._target, self._session, self._batch, self._files = target, target.session, batch, files
        self._reuse, self._outputs, self._echo = reuse, Outputs(target.session), Echo(target.session, batch)
        self._position = self._session.with_retry(lambda: self._session.reader.end_position(batch)) if reuse else "0"
        self._durable_calls: dict[str, NewCall] = {}  # An open call may have to be stored again.
        self._changed, self._sending = threading.Condition(), threading.Lock()
        self._unsent: dict[str, NewCall] = {}
        self._to_cancel: list[str] = []
        self._open: dict[str, AnyFuture] = {}
        self._closed = self.has_settled_any = False
        self._broken: BaseException | None = None
        self.with_logs = weakref.WeakSet[AnyFuture]()  # These have ended, and have something in an agent's log.

    def start(self, writer: CallWriter, on_end: Callable[[], None]) -> None:
        """`on_end` is called once the tracker is closed and no call is open."""
        self._writer = writer
        self._sender = threading.Thread(target=self._serve, args=[self._send, lambda: None], daemon=True)
        self._receiver = threading.Thread(target=self._serve, args=[self._receive, on_end], daemon=True)
        self._sender.start()
        self._receiver.start()

    def refuse_if_closed(self) -> None:
        if self._broken:
            raise self._broken_error()
        if self._closed:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def add(self, future: AnyFuture, call: NewCall, identity: Identity | None) -> None:
        with self._changed:
            self.refuse_if_closed()
            if self._reuse and identity:
                self._durable_calls[future.name], self._reuse.identities[future.name] = call, identity
            if future.files:
                self._files.hold(future.files)
            self._unsent[future.name], self._open[future.name] = call, future
            if len(self._unsent) == 1:
                self._changed.notify_all()

    def flush(self) -> None:
        """Returns once the calls so far are in the ledger."""
        try:
            while self._store_some():
                pass
        except Exception as error:
            self._break(error)
        if self._broken:
            raise self._broken_error()

    def cancel(self, futures: Sequence[AnyFuture], *, kills: bool = False) -> None:
        """Cancels those of the calls that have not started. With `kills`, it stops the running ones too."""
        with self._sending:
            names = self._drop_unsent(futures)
            sent = [future.name for future in futures if future.name not in names and not future.done()]
            for page in self._cancel_jobs(sent, kills=kills):
                jobs = self._session.reader.job_fields(page, ())
                names.update(_name(job) for job in jobs if job.state is JobState.CANCELLED)
        for future in futures:
            if future.name in names:
                if kills:
                    self.with_logs.add(future)
                if self._take(future.name):
                    future.mark_cancelled()
                else:
                    super(CallFuture, future).cancel()  # The receiver has taken it, and will notify its waiters.

    def cancel_soon(self, futures: Sequence[AnyFuture]) -> None:
        """Works like `cancel`, but leaves the work in the ledger to the sender."""
        with self._changed:
            names = self._drop_unsent(futures)
            self._to_cancel += (one.name for one in futures if one.name in self._open and one.name not in names)
            self._changed.notify_all()
        for future in filter(None, map(self._take, names)):
            future.mark_cancelled()

    def job_of(self, future: AnyFuture) -> JobRecord | None:
        return self._session.reader.job(f"{self._batch}/{future.name}")

    def read(self, job: JobRecord, stream: Stream) -> bytes:
        return self._session.with_retry(lambda: b"".join(self._outputs.read(job, stream)))

    def close(self, *, cancel: bool = False, spared: int = 0) -> None:
        """`cancel` leaves out so many of the oldest calls."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if cancel:
            self.cancel(list(self._open.values())[spared:])

    def join(self, timeout: float | None = None) -> bool:
        if threading.current_thread() not in (self._sender, self._receiver):
            self._receiver.join(timeout)
        return not self._receiver.is_alive()

    def abandon(self) -> int:
        """Stops following the calls, and returns how many were open."""
        futures = self._take_all()
        for future in futures:
            future.mark_cancelled()
        return len(futures)

    def _take(self, name: str) -> AnyFuture | None:
        if future := self._open.pop(name, None):
            future.kept, self.has_settled_any = (), True
            if future.files:
                self._files.release(future.files)
            if self._reuse:
                self._durable_calls.pop(name, None)
                self._reuse.identities.pop(name, None)
        return future

    def _take_all(self, broken: BaseException | None = None) -> list[AnyFuture]:
        with self._changed:
            self._closed, self._broken = True, self._broken or broken
            self._unsent.clear()
            self._to_cancel.clear()
            self._changed.notify_all()
            return list(filter(None, map(self._take, list(self._open))))

    def _drop_unsent(self, futures: Iterable[AnyFuture]) -> set[str]:
        with self._changed:
            return {future.name for future in futures if self._unsent.pop(future.name, None)}

    def _cancel_jobs(self, names: Sequence[str], *, kills: bool = False) -> list[list[str]]:
        """The first are cancelled first, as they would start next. It returns the jobs' ids in pages."""
        ids = [f"{self._batch}/{name}" for name in names]
        pages = [ids[start : start + CHUNK] for start in range(0, len(ids), CHUNK)]
        for page in pages:
            self._session.editor.cancel_jobs(page, unstarted=not kills)
        return pages

    def _serve(self, loop: Callable[[], None], then: Callable[[], None]) -> None:
        try:
            loop()
        except BaseException as error:  # A callback may call sys.exit, and no future must be left waiting.
            self._break(error)
        if threading.current_thread() is self._receiver:
            self._sender.join()
        then()

    def _break(self, error: BaseException) -> None:
        for future in self._take_all(error):
            future.set_exception(self._broken_error())

    def _broken_error(self) -> BrokenProcessPool:
        error = BrokenProcessPool(str(self._broken))
        error.__cause__ = self._broken
        return error

    def _send(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unsent or self._to_cancel or (self._closed and not self._open))
                if not (self._unsent or self._to_cancel):
                    return
                names, self._to_cancel = self._to_cancel[:_MOST_AT_ONCE], self._to_cancel[_MOST_AT_ONCE:]
            self._session.with_retry(functools.partial(self._cancel_jobs, names), OUTAGE_SECONDS)
            self._store_some()

    def _store_some(self) -> bool:
        with self._sending:
            with self._changed:
                calls = [self._unsent.pop(name) for name in list(itertools.islice(self._unsent, _MOST_AT_ONCE))]
            if not calls:
                return False
            ended = self._session.with_retry(functools.partial(self._store, calls), OUTAGE_SECONDS)
            if len(ended) < len(calls):
                self._target.open()
        for job in ended:
            self._settle(job)
        return True

    def _store(self, calls: list[NewCall]) -> list[JobRecord]:
        if any((future := self._open.get(call.entry.name)) and future.files for call in calls):
            self._files.note_use()
        if self._reuse:
            return self._writer.reattach(calls, self._reuse.outdated)
        self._writer.add(calls)
        return []

    def _receive(self) -> None:
        session, blockers = self._session, Blockers(self._session, self._batch)

        def look() -> tuple[str, dict[str, str], list[JobRecord]]:
            values: dict[str, str] = {}
            if self._reuse:
                after, others = session.reader.ended(self._batch, self._position, 0.25)
            else:
                after, values, others = session.reader.ended_calls(self._batch, self._position, 0.25)
            if after == self._position:
                self._fail_blocked(blockers.blocked_shapes())
            return after, values, self._reviewed(others, self._reuse) if self._reuse and others else others

        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._open or self._closed)
                if not self._open:
                    self._changed.notify_all()
                    return
            self._position, values, others = session.with_retry(look, OUTAGE_SECONDS)
            for name, value in values.items():
                if value and (future := self._take(name)):
                    future.parents = ()
                    set_value(future, value)
            for job in others:
                if _name(job) in self._open:
                    self._echo.ended(job)
                self._settle(job)
            future = None  # It must not stay alive here until the next call ends.
            self._echo.running(self._open)
            self._files.remove_unused()

    def _reviewed(self, jobs: list[JobRecord], reuse: Reuse) -> list[JobRecord]:
        """Returns the jobs that settle their calls. One that another run has stored may have to run again first."""
        with self._sending:
            ids = [job.id for job in jobs if _name(job) in self._open and _name(job) not in self._unsent]
            ended = [job for job in self._session.reader.jobs(ids) if job.state not in UNFINISHED]
            found = {_name(job): job for job in ended if job.state is not JobState.CANCELLED}
            calls = list(filter(None, map(self._durable_calls.get, found)))
            kept = self._writer.review(calls, found, reuse.outdated)
            if len(kept) < len(found):
                self._target.open()
            return [job for job in ended if job.state is JobState.CANCELLED] + kept

    def _settle(self, job: JobRecord) -> None:
        if job.fields.get("exit_code") == str(Status.INITIALIZER_RAISED.value) and "value" in job.fields:
            raised = exception_of(job, self._outputs)
            error = PilotqError(f"the initializer raised {raised!r}")
            error.__cause__ = raised
            self._break(error)
        elif future := self._take(_name(job)):
            future.last_report = job.fields.get("progress")
            if "log_last" in job.fields:
                future.job = JobRecord(job.id, {**job.fields, "spec": "{}"})
            if future.job or job.state is JobState.CANCELLED:
                self.with_logs.add(future)
            cause, future.parents = failed_parent(future) if job.state is JobState.SKIPPED else None, ()
            set_outcome(future, job, self._outputs, cause)

    def _fail_blocked(self, errors: Mapping[str, str]) -> None:
        """Fails the calls that can't run until the user acts. Only a durable batch keeps their jobs."""
        failed = []
        for future in list(self._open.values()) if errors else ():
            if (cause := failed_parent(future)) or future.shape in errors:
                with self._sending:
                    self._drop_unsent([future])
                if self._take(future.name):
                    failed.append(future.name)
                    future.set_exception(dependency_failed(cause) if cause else PilotqError(errors[future.shape]))
        if not self._reuse:
            with contextlib.suppress(PilotqError):  # They are cancelled with the batch in any case.
                self._cancel_jobs(failed)


def _name(job: JobRecord) -> str:
    return job.id.partition("/")[2]
