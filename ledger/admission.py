"""Checks spooled jobs against the ledger, and stores those that are new."""

import json
from typing import Any, NamedTuple

from ..config import limits
from ..config.errors import BadInput
from .connection import Store
from .editor import Editor
from .reader import Reader
from .spool import Spool
from .submission import Entry, Submission

_NEW_LINKS = "link join job on job.rowid = child where not known"


class Admitted(NamedTuple):
    new: int
    known: int


def admit(store: Store, batch: str, spool: Spool, context: dict[str, Any], *, max_fails: str | None = None) -> Admitted:
    """Stores either all of the new jobs or none. It may be called again after `Unreachable`."""
    with Submission(store, batch, context) as submission:
        known = _mark_known(submission, batch, spool) if submission.known else 0
        if submission.known + spool.size - known > limits.BATCH_JOBS:
            raise BadInput(f"a batch may have at most {limits.BATCH_JOBS:,} jobs; submit these under another name")
        barriers = _resolve(submission, Reader(store), batch, spool)
        parents = "(select count(*) from link where child = job.rowid)"
        for rows in spool.chunks(f"select name, spec, shape, {parents}, reply from job where not known order by rowid"):
            submission.add_jobs([Entry(*row) for row in rows])
        for barrier, (_, size) in barriers.items():
            submission.add_barriers([(barrier, size)])
        for rows in spool.chunks(f"select name, parent from {_NEW_LINKS}"):
            submission.add_links([(f"{batch}/{name}", parent) for name, parent in rows])
        for barrier, (other, size) in barriers.items():
            for page in Reader(store).member_pages(other):
                if page := page[:size]:  # Jobs that were added to that batch since it was counted are not waited for.
                    submission.add_links([(barrier, member) for member in page])
                    size -= len(page)
        submission.seal(max_fails=max_fails)
    Editor(store).finish_deferred_steps(batch, "admitting")
    return Admitted(spool.size - known, known)


def _mark_known(submission: Submission, batch: str, spool: Spool) -> int:
    count = 0
    for rows in spool.chunks("select rowid, name, spec, origin from job"):
        stored = submission.stored_specs([f"{batch}/{row[1]}" for row in rows])
        for (_, name, spec, origin), before in zip(rows, stored, strict=True):
            if before and before != spec and (changed := _differences(before, spec)):
                raise BadInput(
                    f"{origin}: the batch {batch} already has a job {name!r}, with another {changed[0]}. Use another "
                    f"name or batch, change its resources with `pilotq retry`, or first `pilotq forget {batch}`"
                )
        known = [(row[0],) for row, before in zip(rows, stored, strict=True) if before]
        spool.change("update job set known = 1 where rowid = ?", known)
        count += len(known)
    return count


def _differences(before: str, spec: str) -> list[str]:
    """Returns the fields that differ. It ignores `params`, so a sweep's unused columns, such as notes, may change."""
    old, new = json.loads(before), json.loads(spec)
    keys = (old | new).keys() - {"params"}
    return sorted(key.removesuffix("_digest") for key in keys if old.get(key) != new.get(key))


def _resolve(submission: Submission, reader: Reader, batch: str, spool: Spool) -> dict[str, tuple[str, int]]:
    """Resolves each `after` entry to a job of this batch, or else a job's full id, or else a barrier for a batch."""
    barriers = {}
    spool.rows("create table if not exists found (mention text primary key, parent text)")
    spool.rows("update link set parent = null where parent like '@%'")
    unresolved = f"select mention, min(origin) from {_NEW_LINKS} and parent is null group by mention"
    for rows in spool.chunks(unresolved):
        batches = submission.depend_on({mention.partition("/")[0] for mention, _ in rows} - {batch})
        as_name = submission.stored_specs([f"{batch}/{mention}" for mention, _ in rows])
        as_id = submission.stored_specs([mention for mention, _ in rows])
        for (mention, origin), is_name, is_id in zip(rows, as_name, as_id, strict=True):
            if is_name:
                parent = f"{batch}/{mention}"
            elif is_id and ((owner := mention.partition("/")[0]) == batch or owner in batches):
                parent = mention
            elif mention in batches and (other := reader.batch(mention)):
                # The other batch's jobs must all be created before they can be linked to.
                Editor(reader.store).finish_deferred_steps(mention, "admitting")
                parent = f"@{batch}/{submission.token}/{mention}"
                barriers[parent] = mention, other.total
            else:
                raise BadInput(f"{origin}: `after` names {mention!r}, which is no job and no other batch")
            spool.change("insert or replace into found values (?, ?)", [(mention, parent)])
    spool.rows("update link set parent = (select parent from found where mention = link.mention) where parent is null")
    return barriers
