"""Reads what a Python call returned or raised."""

import base64
import pickle
from typing import Any

from ....config.errors import PilotqError
from ....model.output import IN_LOG, Stream
from ....model.records import JobRecord
from ....model.states import JobState
from .reading import Outputs


class RemoteTraceback(Exception):
    """The remote traceback of an exception that a call raised. It is set as that exception's `__cause__`."""


def value_of(job: JobRecord, outputs: Outputs) -> Any:
    """Returns the call's value, or raises its exception."""
    if job.state is JobState.DONE:
        return pickle.loads(pickled_value(job, outputs))
    raise exception_of(job, outputs)


def exception_of(job: JobRecord, outputs: Outputs) -> BaseException:
    reason = job.fields.get("reason")
    if job.state is not JobState.FAILED:
        return PilotqError(f"{job.id} has no value, as it is {job.state}" + (f": {reason}" if reason else ""))
    if "value" not in job.fields or "exit_code" not in job.fields:
        return PilotqError(f"the call failed: {reason}\n{job.fields.get('stderr', '')}".strip())
    pickled, text = pickle.loads(pickled_value(job, outputs))
    try:
        error: BaseException = pickle.loads(pickled)
    except Exception:
        error = PilotqError(f"the call raised an exception that can't be unpickled: {text.splitlines()[-1]}")
    error.__cause__ = RemoteTraceback(f"\n{text}")
    return error


def pickled_value(job: JobRecord, outputs: Outputs) -> bytes:
    value = job.fields["value"]
    return b"".join(outputs.read(job, Stream.VALUE)) if value == IN_LOG else base64.b64decode(value)
