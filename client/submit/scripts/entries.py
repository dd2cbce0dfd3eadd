"""Gives batch scripts their ids, and finds a script's jobs by its id."""

import json
import os
import time
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ....batch_scripts.directives.request import FIRST_ID, Identity, Request, identities, ranges, read_array
from ....ledger.store.connection import Store
from ....ledger.submitting.script_ids import ScriptIds
from ....ledger.submitting.submission import NewScript
from ....model.records import JobRecord

# Single jobs share a batch, because ten thousand batches would slow the scheduler. An array needs one for its limit.
BATCH = "sbatch"
_FIELDS = (
    *("state", "reason", "reason_code", "exit_code", "started", "ended"),
    *("host", "hosts", "requeues", "max_rss", "cpu_time", "held", "awaits"),
)
_SUBMITTING_SECONDS = 3600.0
_IDS_IN_FORMAT_2 = 1_000_000_000  # A script that `run` or `submit` stored had an id between this and its double.


class ScriptEntry(NamedTuple):
    """One submission of a script. It holds what listings show, so that they need not read each job's script."""

    id: int
    name: str
    submitted: float
    indexes: str | None  # These are an array's ranges.
    limit: int | None
    resources: Mapping[str, Any]  # These are fields of its jobs.
    labels: Mapping[str, str]
    streams: Mapping[str, str]
    folder: str
    command: str
    batch: str | None = None  # Unless this and the next are given, they follow from its id.
    job_name: str | None = None  # In an array's, {index} stands for each job's index.


class ScriptJob(NamedTuple):
    entry: ScriptEntry
    identity: Identity
    record: JobRecord  # It has only the fields that describe its state and its latest run.


def batch_of(script_id: int, is_array: bool) -> str:
    return f"{BATCH}-{script_id}" if is_array else BATCH


def job_id(entry: ScriptEntry, job: Identity) -> str:
    is_array = job.array_index is not None
    name = entry.job_name or ("{index}" if is_array else str(job.id))
    return f"{entry.batch or batch_of(job.script_id, is_array)}/{name.replace('{index}', str(job.array_index))}"


def entry_of(request: Request, command: Sequence[str], resources: Mapping[str, Any]) -> ScriptEntry:
    """The entry has no id of its own yet."""
    array = request.array
    return ScriptEntry(
        id=FIRST_ID,
        name=request.name,
        submitted=time.time(),
        indexes=ranges(array.indexes) if array else None,
        limit=array.limit if array else None,
        resources=resources,
        labels=request.labels,
        streams=request.streams,
        folder=os.path.abspath(request.cwd or "."),
        command=os.path.abspath(command[0]) if os.path.isfile(command[0]) else "",
    )


def with_id(store: Store, entry: ScriptEntry) -> ScriptEntry:
    """A script that its batch already has keeps its id, so that submitting it again changes no job."""
    ids, jobs = ScriptIds(store), list(_identities(entry))
    first_spec = store.get("hget", f"job:{job_id(entry, jobs[0])}", "spec") if entry.batch else None
    if entry.batch and first_spec:
        if known := ids.of_batch(entry.batch, _key(entry)):
            return entry._replace(id=known)
        earlier = _IDS_IN_FORMAT_2 + zlib.crc32(entry.batch.encode()) % _IDS_IN_FORMAT_2
        if str(earlier) in first_spec:
            return entry._replace(id=earlier)
    return entry._replace(id=FIRST_ID + ids.reserve(len(jobs)))


def to_store(entry: ScriptEntry) -> NewScript:
    return NewScript(entry.id, _key(entry), json.dumps(entry))


def _key(entry: ScriptEntry) -> str:
    return f"{entry.job_name or entry.id} {entry.indexes}"


def script_jobs(
    store: Store, ids: Collection[int] | None, wanted: Callable[[ScriptEntry], bool] = lambda _: True
) -> list[ScriptJob]:
    scripts = ScriptIds(store)
    stored = (ScriptEntry(*json.loads(text)) for text in (scripts.all() if ids is None else scripts.covering(ids)))
    entries = list(filter(wanted, stored))
    pairs = [(entry, job) for entry in entries for job in _identities(entry)]
    job_ids = [job_id(entry, job) for entry, job in pairs]
    found = zip(pairs, job_ids, scripts.job_fields(job_ids, _FIELDS), strict=True)
    jobs = [ScriptJob(entry, job, JobRecord(name, row)) for (entry, job), name, row in found if row]
    # An entry without jobs was forgotten, unless they are still being stored.
    known, old = {job.entry.id for job in jobs}, time.time() - _SUBMITTING_SECONDS
    scripts.remove([entry.id for entry in entries if entry.id not in known and entry.submitted < old])
    return jobs


def _identities(entry: ScriptEntry) -> Iterator[Identity]:
    return identities(entry.id, read_array(entry.indexes).indexes if entry.indexes else None)
