"""Short keys that jobs with the same cause share, so that a cause can link to its jobs. It does no I/O."""

import functools
import hashlib
import re

from ....model.reasons import Why
from ....model.records import JobRecord, stored_reason
from ....model.states import JobState

FAILURE_FIELDS = ("state", "exit_code", "reason", "reason_code", "stderr")

# Numbers, paths and quoted words differ from job to job while the cause stays the same.
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\S*[\d/]\S*""")


def of_failed_job(job: JobRecord) -> str:
    return of_failure(*map(job.fields.get, FAILURE_FIELDS))


def of_failure(
    state: str | None, exit_code: str | None, reason: str | None, reason_code: str | None, stderr: str | None
) -> str:
    """Groups failed jobs as `failure_causes` does. Any other job has an empty key."""
    if state != JobState.FAILED:
        return ""
    if reason and _was_stopped(reason, reason_code):
        return _digest(reason)
    last_line = (stderr or "").rpartition("\n")[2]
    return _digest(f"{exit_code or ''} " + _PARTICULARS.sub("_", f"{reason or ''} {last_line}"))


def of_shape(shape_key: str) -> str:
    """Returns the key of ready and queued jobs. In one batch, those of one shape wait for the same reason."""
    return _digest(shape_key)


@functools.lru_cache(maxsize=1024)
def _was_stopped(reason: str, reason_code: str | None) -> bool:
    stored = stored_reason({"reason": reason} | ({"reason_code": reason_code} if reason_code else {}))
    return stored is not None and stored.code in (Why.OVER_MEMORY, Why.TIMED_OUT)


@functools.lru_cache(maxsize=1024)
def _digest(text: str) -> str:
    # Bytes that are not UTF-8 come as surrogates from a command, but as replacement characters from a script.
    uniform = text.encode(errors="surrogateescape").decode(errors="replace")
    return hashlib.blake2b(uniform.encode(), digest_size=6).hexdigest()
