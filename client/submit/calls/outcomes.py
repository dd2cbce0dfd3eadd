"""Gives a future the outcome of its job."""

import base64
import pickle
from concurrent.futures import CancelledError
from typing import Any

from ....config.errors import PilotqError
from ....model.output import IN_LOG
from ....model.records import JobRecord
from ....model.states import JobState
from ...inspect.output import Outputs
from ...inspect.values import exception_of
from .future import IN_THE_LOG, CallFuture


class DependencyFailed(PilotqError):
    """The call did not run. Its `__cause__` is the exception of the call that failed first."""


def set_value(future: CallFuture[Any], stored: str) -> None:
    try:
        value = IN_THE_LOG if stored == IN_LOG else pickle.loads(base64.b64decode(stored))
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
