"""The future of a Python call."""

import base64
import contextlib
import json
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future
from typing import Any, Protocol, TypeVar

from ..client.inspect.output.reading import Outputs
from ..client.inspect.output.values import exception_of, loaded
from ..config.errors import PilotqError
from ..model.output import IN_LOG, Stream
from ..model.records import JobRecord
from ..model.states import JobState

T = TypeVar("T")

IN_THE_LOG: Any = object()  # This is the result of a future whose large value has not been read yet.


class Owner(Protocol):
    def cancel(self, futures: Sequence["CallFuture[Any]"], *, kills: bool = False) -> None: ...

    def job_of(self, future: "CallFuture[Any]") -> JobRecord | None: ...

    def read(self, job: JobRecord, stream: Stream) -> bytes: ...


class CallFuture(Future[T]):
    """The future of one call. A large value and the printed output stay in the log until they are asked for."""

    shape = ""
    files: Sequence[str] = ()
    parents: Sequence["CallFuture[Any]"] = ()
    has_dependants = False
    identity: str | None = None  # Only a durable call has one.
    kept: Sequence[Any] = ()  # These objects must last until it has ended.
    last_report: str | None = None  # This is the JSON of its progress, as last seen.
    job: JobRecord | None = None  # This is set once it has ended, if it has anything in the log.
    _output: dict[Stream, bytes] | None = None
    _value: Any = IN_THE_LOG

    def __init__(self, owner: Owner, name: str) -> None:
        super().__init__()
        self.owner, self.name = owner, name

    def cancel(self) -> bool:
        if not self.done():
            with contextlib.suppress(PilotqError):  # Without the ledger, it may have started.
                self.owner.cancel([self])
        return self.cancelled()

    def kill(self) -> bool:
        """Cancels the call, and stops it if it is running. Returns False if it had already ended otherwise."""
        if not self.done():
            self.owner.cancel([self], kills=True)
        return self.cancelled()

    def progress(self) -> Any:
        """What the call has last passed to `pilotq.report`, or None. It may be two seconds behind."""
        # A call that was killed may report once more as it stops.
        if self._output is None and (not self.done() or self.cancelled()) and (job := self.owner.job_of(self)):
            self.last_report = job.fields.get("progress")
        return json.loads(self.last_report or "null")

    def running(self) -> bool:
        with contextlib.suppress(PilotqError):
            job = None if self.done() else self.owner.job_of(self)
            return bool(job and job.state is JobState.RUNNING)
        return False

    def result(self, timeout: float | None = None) -> T:
        if (value := super().result(timeout)) is not IN_THE_LOG:
            return value
        if self._value is IN_THE_LOG:
            self._value = loaded(self._read(Stream.VALUE))
            (self._output or {}).pop(Stream.VALUE, None)
        return self._value  # type: ignore[no-any-return]

    def stdout(self) -> bytes:
        """What the call has printed so far."""
        return self._read(Stream.STDOUT)

    def stderr(self) -> bytes:
        return self._read(Stream.STDERR)

    @property
    def has_unread_value(self) -> bool:
        return self._result is IN_THE_LOG and self._value is IN_THE_LOG

    def read_log(self) -> None:
        """Keeps all that the log has of the call, before the log is removed."""
        self.progress()
        streams = [Stream.STDOUT, Stream.STDERR, *[Stream.VALUE] * self.has_unread_value]
        self._output = {stream: self._read(stream) for stream in streams}

    def mark_cancelled(self) -> None:
        if super().cancel():
            self.set_running_or_notify_cancel()

    def _read(self, stream: Stream) -> bytes:
        if self._output is not None:
            return self._output[stream]
        job = self.job if self.done() and not self.cancelled() else self.owner.job_of(self)
        return self.owner.read(job, stream) if job else b""


class DependencyFailed(PilotqError):
    """The call did not run. Its `__cause__` is the exception of the call that failed first."""


def set_value(future: CallFuture[Any], stored: str) -> None:
    try:
        value = IN_THE_LOG if stored == IN_LOG else loaded(base64.b64decode(stored))
    except Exception as error:
        future.set_exception(error)
    else:
        future.set_result(value)


def set_outcome(future: CallFuture[Any], job: JobRecord, outputs: Outputs, cause: BaseException | None) -> None:
    """`cause` is what `failed_parent` has returned."""
    if job.state is JobState.DONE:
        set_value(future, job.fields["value"])
    elif job.state is JobState.CANCELLED:
        future.mark_cancelled()
    elif job.state is JobState.SKIPPED:
        future.set_exception(dependency_failed(cause, job.fields.get("reason", "")))
    else:
        try:
            future.set_exception(exception_of(job, outputs))
        except PilotqError as error:
            future.set_exception(error)


def failed_parent(future: CallFuture[Any]) -> BaseException | None:
    for parent in future.parents:
        if parent.cancelled():
            return CancelledError(f"the call {parent.name} was cancelled")
        if parent.done() and (error := parent.exception()):
            return error.__cause__ or error if isinstance(error, DependencyFailed) else error
    return None


def dependency_failed(cause: BaseException | None, reason: str = "") -> DependencyFailed:
    said = f"a call that it depends on raised {type(cause).__name__}: {cause}" if cause else reason
    error = DependencyFailed(f"the call did not run, because {said}")
    error.__cause__ = cause
    return error
