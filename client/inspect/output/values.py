"""Reads what a Python call returned or raised."""

import base64
import pickle
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from ....calls.protocol import Status
from ....config.errors import PilotqError
from ....model.output import IN_LOG, Stream
from ....model.records import JobRecord
from ....model.states import JobState
from .reading import Outputs


class RemoteTraceback(Exception):
    """The remote traceback of an exception that a call raised. It is set as that exception's `__cause__`."""


class BrokenCall(PilotqError, BrokenProcessPool):
    """The call's process died, or the call or its value could not be unpickled. Other calls go on."""


def loaded(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except (Exception, SystemExit) as error:
        raise BrokenCall(f"the call's value could not be unpickled: {error!r}") from error


def value_of(job: JobRecord, outputs: Outputs) -> Any:
    """Returns the call's value, or raises its exception."""
    if job.state is JobState.DONE:
        return loaded(pickled_value(job, outputs))
    raise exception_of(job, outputs)


def exception_of(job: JobRecord, outputs: Outputs) -> BaseException:
    reason = job.fields.get("reason")
    if job.state is not JobState.FAILED:
        return PilotqError(f"{job.id} has no value, as it is {job.state}" + (f": {reason}" if reason else ""))
    if "value" not in job.fields or "exit_code" not in job.fields:
        return BrokenCall(f"the call failed: {reason}\n{job.fields.get('stderr', '')}".strip())
    pickled, text = pickle.loads(pickled_value(job, outputs))
    try:
        error: BaseException = pickle.loads(pickled)
    except (Exception, SystemExit):
        error = PilotqError(f"the call raised an exception that can't be unpickled: {text.splitlines()[-1]}")
    error.__cause__ = RemoteTraceback(f"\n{text}")
    if job.fields["exit_code"] != str(Status.NOT_LOADED.value):
        return error
    broken = BrokenCall(f"the call could not be unpickled on its node: {type(error).__name__}: {error}")
    broken.__cause__ = error
    return broken


def pickled_value(job: JobRecord, outputs: Outputs) -> bytes:
    value = job.fields["value"]
    return b"".join(outputs.read(job, Stream.VALUE)) if value == IN_LOG else base64.b64decode(value)
