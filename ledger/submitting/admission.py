"""Checks spooled jobs against the ledger, and stores those that are new or have changed."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...config import limits
from ...config.errors import BadInput
from ..reader import Reader
from ..store.connection import Store
from ..store.fields import Fields
from .dependencies.format1 import restore_links
from .dependencies.resolving import Dependencies
from .spool import Known, Spool
from .submission import CHUNK, Contended, Entry, Submission


class Admitted(NamedTuple):
    new: int
    known: int
    changed: Sequence[tuple[str, str]] = ()  # Each has a replaced job's id, and the first field that differs.
    rerun: Sequence[str] = ()  # These jobs run again, because of what they run after.
    stale: Sequence[str] = ()  # These run after jobs that have become more or fewer, and were left as they are.
    absent: Sequence[str] = ()  # These jobs of the batch are named like the submitted ones, but were not submitted.


def admit(
    store: Store,
    batch: str,
    spool: Spool,
    context: dict[str, Any],
    fields: Fields | None = None,
    *,
    update: bool = False,
    catch_up: bool = False,
    dry_run: bool = False,
) -> Admitted:
    """Stores either all of the submission or none. It may be called again after `Unreachable`.

    `fields` are set on the batch. Only with `update` are jobs replaced. With that or `catch_up`, the jobs that have
    started without waiting for the new ones run again.
    """
    while True:
        submission = Submission(store, batch, context, spool.stages)
        submission.script = spool.script
        with contextlib.suppress(Contended):
            return _admit(submission, spool, fields or {}, update=update, catch_up=catch_up or update, dry_run=dry_run)


def _admit(
    submission: Submission, spool: Spool, fields: Fields, *, update: bool, catch_up: bool, dry_run: bool
) -> Admitted:
    spool.forget_marks()
    is_simple = spool.size <= CHUNK and not spool.has_links
    if is_simple and not dry_run:
        jobs = [job for page in _entries(spool, Known.NEW) for job in page]
        if jobs and submission.store_at_once(jobs, fields):
            return Admitted(new=spool.size, known=0)

    if submission.store.get("exists", f"batch:{submission.batch}"):
        restore_links(submission.store)
    with submission:
        known, changed = _mark_known(submission, spool, update) if submission.known else (0, {})
        new = spool.size - known
        if submission.known + new > limits.BATCH_JOBS:
            raise BadInput(f"a batch may have at most {limits.BATCH_JOBS:,} jobs; submit these under another name")
        dependencies = Dependencies(submission, spool, changed, update=update)
        has_others = submission.known > known
        admitted = Admitted(
            new=new,
            known=known - len(changed),
            changed=list(changed.items()),
            rerun=dependencies.rerun() if catch_up else [],
            stale=[] if catch_up else dependencies.stale(),
            absent=_absent(submission, spool) if update and has_others else [],
        )
        if not dry_run:
            _store(submission, spool, dependencies, update=update, catch_up=catch_up)
            submission.seal(fields, resume=bool(changed))
    return admitted


def _store(submission: Submission, spool: Spool, dependencies: Dependencies, *, update: bool, catch_up: bool) -> None:
    """The barriers come first, so that none opens while the jobs that it must wait for are being made."""
    barriers = [*dependencies.new_barriers, *dependencies.stored_barriers]
    submission.add_barriers(barrier.to_entry(catches_up=catch_up) for barrier in barriers)
    for page in _entries(spool, Known.NEW):
        submission.add_jobs(page)
    if update:
        submission.replace_jobs(job for page in _entries(spool, Known.CHANGED) for job in page)
        submission.replace_params(spool.rows(f"select name, spec from job where known = {Known.OTHER_PARAMS:d}"))
    links = (link for rows in spool.link_chunks() for link in rows)
    submission.add_links((f"{submission.batch}/{name}", parent, bool(any_end)) for name, parent, any_end in links)
    submission.add_links(link for barrier in barriers for link in barrier.links())


def _entries(spool: Spool, known: Known) -> Iterator[list[Entry]]:
    """The rows have the fields of `Entry`, but are left as plain tuples, which is quicker."""
    parents = "(select count(*) from resolved where child = job.rowid)" if spool.has_links else "0"
    return spool.chunks(
        f"select name, spec, shape, {parents}, reply, stage from job where known = {known:d} order by rowid"
    )


def _mark_known(submission: Submission, spool: Spool, update: bool) -> tuple[int, dict[str, str]]:
    """Returns how many of the jobs the batch has, and a field that differs for each changed one."""
    batch, count, changed = submission.batch, 0, {}
    for rows in spool.chunks("select rowid, name, spec, origin from job"):
        stored, marks = submission.stored_specs([f"{batch}/{row[1]}" for row in rows]), []
        others = [row[1] for row, before in zip(rows, stored, strict=True) if before not in (None, row[2])]
        keys = [f"job:{batch}/{name}" for name in others]
        overrides = dict(zip(others, submission.store.get_each("hget", keys, "override"), strict=True))
        for (number, name, spec, origin), before in zip(rows, stored, strict=True):
            if not before:
                continue
            fields = _differences(before, spec, overrides.get(name)) if before != spec else []
            if fields and not update:
                raise BadInput(
                    f"{origin}: the batch {batch} already has a job {name!r}, with another {fields[0]}. "
                    "Add --update to replace it and run it again, or use another name or batch. "
                    "`pilotq change` sets other resources for jobs that have not started"
                )
            if fields:
                changed[f"{batch}/{name}"] = fields[0]
            marks.append(
                (int(Known.CHANGED if fields else Known.SAME if before == spec else Known.OTHER_PARAMS), number)
            )
        spool.mark(marks)
        count += len(marks)
    return count, changed


def _differences(before: str, spec: str, override: str | None) -> list[str]:
    """Returns the fields that have neither their submitted value, nor one that `retry` or `change` has given them.

    It ignores `params`, so a sweep's unused columns, such as notes, may change.
    """
    old, new = json.loads(before), json.loads(spec)
    keys, changed = (old | new).keys() - {"params"}, old | json.loads(override or "{}")
    return sorted(key.removesuffix("_digest") for key in keys if new.get(key) not in (old.get(key), changed.get(key)))


def _absent(submission: Submission, spool: Spool) -> list[str]:
    """A campaign's stages may share a batch, so only names that start as all the submitted ones do are counted."""
    first, last = next(spool.rows("select min(name), max(name) from job"))
    if spool.size < 2:
        return []
    start = os.path.commonprefix([first, last]).rstrip("0123456789")  # noqa: RUF071 - these are names, not paths
    absent: list[str] = []
    for names in Reader(submission.store).name_pages(submission.batch):
        alike = (name for name in names if name and name.startswith(start))
        absent += (name for name in alike if not any(spool.rows("select 1 from job where name = ?", name)))
        submission.keep_lock()
    return [f"{submission.batch}/{name}" for name in absent]
