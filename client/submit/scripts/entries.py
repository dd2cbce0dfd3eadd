"""Finds the scripts that the shims have submitted, and their jobs."""

import json
import time
from collections.abc import Callable, Collection, Iterator

from ....ledger.connection import Store
from ....ledger.script_ids import ScriptIds
from ....lrm.directives.request import Identity, identities, read_array
from ....lrm.shims.pool import ScriptEntry, ScriptJob
from ....model.records import JobRecord

# Single jobs share a batch, because ten thousand batches would slow the scheduler. An array needs one for its limit.
BATCH = "sbatch"
_FIELDS = (
    *("state", "reason", "reason_code", "exit_code", "started", "ended"),
    *("host", "hosts", "requeues", "max_rss", "cpu_time"),
)
_SUBMITTING_SECONDS = 3600.0


def batch_of(script_id: int, is_array: bool) -> str:
    return f"{BATCH}-{script_id}" if is_array else BATCH


def job_id(job: Identity) -> str:
    is_array = job.array_index is not None
    return f"{batch_of(job.script_id, is_array)}/{job.array_index if is_array else job.id}"


def script_jobs(
    store: Store, ids: Collection[int] | None, wanted: Callable[[ScriptEntry], bool] = lambda _: True
) -> list[ScriptJob]:
    scripts = ScriptIds(store)
    stored = (ScriptEntry(*json.loads(text)) for text in (scripts.all() if ids is None else scripts.covering(ids)))
    entries = list(filter(wanted, stored))
    pairs = [(entry, job) for entry in entries for job in _identities(entry)]
    rows = scripts.job_fields([job_id(job) for _, job in pairs], _FIELDS)
    jobs = [ScriptJob(*pair, JobRecord(job_id(pair[1]), row)) for pair, row in zip(pairs, rows, strict=True) if row]
    # An entry without jobs was forgotten or refused, unless its submission is still going on.
    known, old = {job.entry.id for job in jobs}, time.time() - _SUBMITTING_SECONDS
    scripts.remove([entry.id for entry in entries if entry.id not in known and entry.submitted < old])
    return jobs


def _identities(entry: ScriptEntry) -> Iterator[Identity]:
    return identities(entry.id, read_array(entry.indexes).indexes if entry.indexes else None)
