"""Chooses jobs by the options that squeue, sacct and scancel share."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...batch_scripts.directives.request import read_array
from ...client.submit.scripts.entries import ScriptEntry
from ...config.errors import BadInput
from ...config.login import user_name
from .backend import Backend
from .errors import Refusal
from .job import PARTITION, Job, State

_ID = re.compile(r"(\d{1,10})(?:_(\d{1,9}|\*|\[[^\]]*\]))?(?:\.(\w+))?", re.ASCII)
# pilotq's jobs are never in these states, but tools ask for them.
_OTHER_STATES = """
    SUSPENDED S PREEMPTED PR BOOT_FAIL BF DEADLINE DL COMPLETING CG CONFIGURING CF RESIZING RS RESV_DEL_HOLD RD
    REQUEUED RQ REQUEUE_FED RF REQUEUE_HOLD RH REVOKED RV SIGNALING SI SPECIAL_EXIT SE STAGE_OUT SO STOPPED ST
"""


class JobId(NamedTuple):
    number: int
    indexes: frozenset[int] | None
    step: str | None


def read_ids(texts: Sequence[str]) -> list[JobId]:
    ids = []
    for text in re.findall(r"(?:[^,\s\[]|\[[^\]]*\]?)+", ",".join(texts)):
        try:
            if not (match := _ID.fullmatch(text)):
                raise BadInput
            indexes = frozenset(read_array(match[2]).indexes) if match[2] not in (None, "*") else None
        except BadInput:
            raise Refusal(f"Invalid job id: {text[:40]}") from None
        ids.append(JobId(int(match[1]), indexes, match[3]))
    return ids


def read_states(text: str) -> set[State]:
    states = set()
    for name in text.upper().split(","):
        found = {state for state in State if name in ("ALL", state.name, state.value)}
        if not found and name not in _OTHER_STATES.split():
            raise Refusal(f"Invalid job state specified: {name.lower()[:40]}")
        states |= found
    return states


def select(backend: Backend, ids: Sequence[JobId], given: Mapping[str, str]) -> list[Job]:
    """`given` may have comma-separated lists under `name`, `user`, `partition`, `account`, `qos` and `nodelist`."""
    lists = {key: set(given[key].split(",")) for key in ("name", "partition", "account", "qos") if key in given}
    if "user" in given and not {user_name(), str(os.getuid())} & set(given["user"].split(",")):
        return []

    def wanted(entry: ScriptEntry) -> bool:
        values = {"partition": PARTITION, "account": "", "qos": "normal", **entry.labels, "name": entry.name}
        return all(values[key] == given[key] or {*values[key].split(",")} & listed for key, listed in lists.items())

    by_number: dict[int, list[JobId]] = {}
    for one in ids:
        by_number.setdefault(one.number, []).append(one)
    found = backend.jobs(by_number or None, wanted)
    now = time.time()
    jobs = [Job(job, now) for job in found]
    if "nodelist" in given:
        from ...lrm.allocation.hostlist import expand

        try:
            hosts = set(expand(given["nodelist"]))
        except ValueError:
            raise Refusal(f"Invalid node name {given['nodelist'][:40]}") from None
        jobs = [job for job in jobs if hosts.intersection(job.hosts.split(","))]
    return [job for job in jobs if not ids or naming(job, by_number)]


def naming(job: Job, ids: Mapping[int, Sequence[JobId]]) -> list[JobId]:
    """Returns the ids that name this job."""
    own, script_id, index = job.identity
    of_script = [one for one in ids.get(script_id, ()) if one.indexes is None or index in one.indexes]
    return of_script + [one for one in ids.get(own, ()) if own != script_id and one.indexes is None]
