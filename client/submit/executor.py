"""A `concurrent.futures.Executor` whose calls are jobs."""

import atexit
import base64
import concurrent.futures
import contextlib
import functools
import itertools
import json
import logging
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Future
from typing import Any, ParamSpec, TypeVar

from ...config.errors import PilotqError, Unreachable
from ...config.jobs.fields import check_fields, completed
from ...config.jobs.placement import ShapeClassifier
from ...config.site import HERE
from ...ledger.submission import CHUNK, Entry, Submission
from ...model.output import IN_LOG, Stream
from ...model.records import JobRecord
from ...model.states import JobState
from ..control import changing
from ..inspect.blockers import Blockers
from ..inspect.output import Outputs
from ..inspect.watching import OUTAGE_SECONDS
from ..settings import effective_settings
from .pickling import Packed, Packer, Part, unpack_exception
from .submitting import batch_name, submitter_context
from .target import SubmitTarget

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger("pilotq")

_ABANDON_SECONDS = 5.0


class _Call(Future[Any]):
    def __init__(self, executor: "Executor", name: str) -> None:
        super().__init__()
        self._executor, self.name, self.shape = executor, name, ""

    def cancel(self) -> bool:
        if not self.done():
            self._executor._cancel([self])
        return self.cancelled()

    def running(self) -> bool:
        return not self.done() and self._executor._has_started(self)

    def mark_cancelled(self) -> None:
        if super().cancel():
            self.set_running_or_notify_cancel()


class Executor(concurrent.futures.Executor):
    """Runs functions, lambdas and closures in warm interpreters on the nodes. The keywords are a job's fields."""

    def __init__(
        self,
        *,
        cores: int = 1,
        memory: int | str | None = None,
        gpus: float = 0,
        time: float | str | None = None,
        timeout: float | str | None = None,
        priority: int = 0,
        retries: int = 0,
        sites: Sequence[str] = (),
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        config: str | os.PathLike[str] | None = None,
        here: bool | None = None,
        uses: Mapping[str, float] | None = None,
        grow_memory: float | None = None,
    ) -> None:
        settings = effective_settings(config)
        self._submit_target = SubmitTarget(settings, log.info, here, warn=log.warning)
        resources: dict[str, Any] = {"cores": cores, "memory": memory, "gpus": gpus, "time": time, "timeout": timeout}
        resources |= {"uses": uses, "grow_memory": grow_memory}
        placing = {"priority": priority, "retries": retries, "sites": [HERE] if self._submit_target.here else sites}
        spec = completed(check_fields({**resources, **placing, "cwd": cwd, "env": env}) | {"call": True}, {})
        self._spec = {key: value for key, value in spec.items() if key != "call"}
        classifier = ShapeClassifier(self._submit_target.sites().values())
        self._shape_key, self._staged_shape = classifier.shape_key(spec), classifier.shape_key(spec | {"inputs": True})
        self._session, self._batch = self._submit_target.session, batch_name(None, "executor")
        self._session.attach()
        python = [sys.executable, "{}.{}".format(*sys.version_info), [os.path.abspath(path) for path in sys.path]]
        self._context = submitter_context(export=True) | {"python": python}
        self._packer, self._outputs = Packer(settings.home / "calls" / self._batch), Outputs(self._session)
        self._numbers = itertools.count(1)
        self._changed = threading.Condition()
        self._sending = threading.Lock()
        self._unsent: dict[str, Entry] = {}
        self._open: dict[str, _Call] = {}
        self._closed = False
        self._broken: BaseException | None = None
        self._threads = [
            threading.Thread(target=self._serve, args=[f], daemon=True) for f in (self._send, self._receive)
        ]
        for thread in self._threads:
            thread.start()
        atexit.register(self._at_exit)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        call = _Call(self, str(next(self._numbers)))
        self._refuse_if_closed()
        try:
            entry = self._entry(call.name, self._packer.function(fn), self._packer.pack((args, kwargs)))
        except Exception as error:
            call.set_exception(error)
            return call
        with self._changed:
            self._refuse_if_closed()
            self._unsent[call.name], self._open[call.name], call.shape = entry, call, entry.shape
            if len(self._unsent) == 1:
                self._changed.notify_all()
        return call

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **options: Any) -> Iterator[T]:
        with contextlib.suppress(Exception):  # If this fails, each call reports why the function can't be pickled.
            fn = Packed(self._packer.pack(fn))
        return super().map(fn, *iterables, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if cancel_futures:
            self._cancel(list(self._open.values()))
        if wait:
            try:
                for thread in self._threads:
                    thread.join()
            except BaseException:
                self._abandon()
                raise
            atexit.unregister(self._at_exit)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            self._abandon()
        else:
            self.shutdown()

    def _at_exit(self) -> None:
        # Python sets this when an exception that nobody caught is ending the program.
        if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
            self._abandon()
        else:
            self.shutdown()

    def _refuse_if_closed(self) -> None:
        if self._broken:
            raise BrokenExecutor(str(self._broken)) from self._broken
        if self._closed:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _entry(self, name: str, function: Part, arguments: Part) -> Entry:
        spec = {"call": [function.text, arguments.text], **self._spec}
        if function.path or arguments.path:
            spec["inputs"] = [part.path for part in (function, arguments) if part.path]
        return Entry(name, json.dumps(spec), self._staged_shape if "inputs" in spec else self._shape_key, 0)

    def _serve(self, loop: Callable[[], None]) -> None:
        try:
            loop()
        except Exception as error:
            with self._changed:
                self._broken, self._closed, calls = error, True, list(self._open.values())
                self._open.clear()
                self._unsent.clear()
                self._changed.notify_all()
            for call in calls:
                call.set_exception(BrokenExecutor(str(error)))

    def _send(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unsent or self._closed)
            with self._sending:
                with self._changed:
                    entries = [self._unsent.pop(name) for name in list(itertools.islice(self._unsent, 4 * CHUNK))]
                if entries:
                    self._session.with_retry(functools.partial(self._store, entries), OUTAGE_SECONDS)
                    self._submit_target.open()
                elif self._closed:
                    return

    def _store(self, entries: list[Entry]) -> None:
        submission = Submission(self._session.store, self._batch, self._context)
        if len(entries) <= CHUNK and submission.store_at_once(entries, {}):
            return
        with submission:
            if submission.stored_specs([f"{self._batch}/{entries[0].name}"])[0]:
                return  # An earlier attempt already stored these calls.
            submission.add_jobs(entries)
            submission.seal()

    def _receive(self) -> None:
        session, position, blockers = self._session, "0", Blockers(self._session, self._batch)

        def look() -> tuple[str, dict[str, str], list[JobRecord]]:
            after, values, others = session.reader.ended_calls(self._batch, position, 0.25)
            if after == position:
                self._fail_blocked(blockers.blocked_shapes())
            return after, values, others

        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._open or self._closed)
                if not self._open:
                    break
            position, values, others = session.with_retry(look, OUTAGE_SECONDS)
            for name, value in values.items():
                if call := self._open.pop(name, None):
                    _resolve(call, base64.b64decode(value))
            for job in others:
                if call := self._open.pop(job.id.partition("/")[2], None):
                    self._settle(call, job)
        self._threads[0].join()
        self._packer.close()
        with contextlib.suppress(Unreachable):
            if batch := session.reader.batch(self._batch):
                changing.cancel(session, batch)
                changing.forget(session, batch)
            self._submit_target.close()

    def _fail_blocked(self, errors: Mapping[str, str]) -> None:
        """Fails the calls that are blocked, because they can't be resumed later as a batch can."""
        if not errors:
            return
        calls = [call for call in list(self._open.values()) if call.shape in errors]
        with self._sending, self._changed:
            calls = [call for call in calls if self._open.pop(call.name, None)]
            for call in calls:
                self._unsent.pop(call.name, None)
        for call in calls:
            call.set_exception(PilotqError(errors[call.shape]))
        for start in range(0, len(calls), CHUNK):
            self._session.editor.cancel_jobs([f"{self._batch}/{call.name}" for call in calls[start : start + CHUNK]])

    def _settle(self, call: _Call, job: JobRecord) -> None:
        if job.state is JobState.CANCELLED:
            call.mark_cancelled()
            return
        try:
            value = job.fields.get("value")
            if value is None:
                raise PilotqError(
                    f"the call failed: {job.fields.get('reason')}\n{job.fields.get('stderr', '')}".strip()
                )
            data = b"".join(self._outputs.read(job, Stream.VALUE)) if value == IN_LOG else base64.b64decode(value)
        except PilotqError as error:
            call.set_exception(error)
            return
        if job.state is JobState.DONE:
            _resolve(call, data)
        else:
            call.set_exception(unpack_exception(data))

    def _cancel(self, calls: list[_Call]) -> None:
        """Cancels those of the calls that have not started."""
        with self._sending:
            with self._changed:
                names = {call.name for call in calls if self._unsent.pop(call.name, None)}
            sent = [f"{self._batch}/{call.name}" for call in calls if call.name not in names and not call.done()]
            for start in range(0, len(sent), CHUNK):
                page = sent[start : start + CHUNK]
                self._session.editor.cancel_jobs(page, unstarted=True)
                names |= {
                    job.id.partition("/")[2]
                    for job in self._session.reader.jobs(page)
                    if job.state is JobState.CANCELLED
                }
        for call in calls:
            if call.name in names:
                if self._open.pop(call.name, None):
                    call.mark_cancelled()
                else:
                    Future.cancel(call)  # The receiving thread has taken this call, and will notify its waiters.

    def _has_started(self, call: _Call) -> bool:
        job = self._session.reader.job(f"{self._batch}/{call.name}")
        return bool(job and job.state is JobState.RUNNING)

    def _abandon(self) -> None:
        """Cancels every call, even running ones. This must let the program end even if the servers don't answer."""
        atexit.unregister(self._at_exit)
        with self._changed:
            self._closed, calls = True, []
            self._unsent.clear()
            with contextlib.suppress(KeyError):
                while True:  # The receiving thread may take one meanwhile, and each must be settled only once.
                    calls.append(self._open.popitem()[1])
            self._changed.notify_all()
        for call in calls:
            call.mark_cancelled()
        self._threads[1].join(_ABANDON_SECONDS)  # It cancels the batch as it ends.
        if self._threads[1].is_alive():
            log.warning("calls may still be running; `pilotq cancel %s` ends them", self._batch)


def _resolve(call: _Call, data: bytes) -> None:
    try:
        value = pickle.loads(data)
    except Exception as error:
        call.set_exception(error)
    else:
        call.set_result(value)
