"""Checks spooled jobs against the ledger, and stores those that are new or have changed."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...config import limits
from ...config.errors import BadInput
from ...config.projects import Project
from ..reader import Reader
from ..store.connection import Store
from ..store.fields import Fields
from .comparing import OnChange
from .dependencies.format1 import restore_links
from .dependencies.resolving import Dependencies
from .known import KnownJobs, Stale, refuse_stale
from .makers import find_makers
from .spool import Known, Spool
from .submission import CHUNK, Contended, Entry, Submission
from .upstream import earlier_jobs, stale_upstream

GROWN = "runs after a batch or a glob that has gained or lost jobs since"


class Admitted(NamedTuple):
    new: int
    known: int
    changed: Sequence[tuple[str, str]] = ()  # Each has the id of a job that runs again, and the reason.
    rerun: Sequence[str] = ()  # These jobs run again, because of what they run after.
    stale: Sequence[str] = ()  # These run after jobs that have become more or fewer, and were left as they are.
    absent: Sequence[str] = ()  # These jobs of the batch are named like the submitted ones, but were not submitted.


@dataclass(frozen=True)
class Terms:
    on_change: OnChange = OnChange.REFUSE
    stale: Stale = Stale()  # noqa: RUF009 - it can't be changed
    fields: Fields | None = None  # These are set on the batch.
    project: Project | None = None
    dry_run: bool = False


def admit(store: Store, batch: str, spool: Spool, context: dict[str, Any], terms: Terms | None = None) -> Admitted:
    """Stores either all of the submission or none. It may be called again after `Unreachable`."""
    terms = terms or Terms()
    while True:
        submission = Submission(store, batch, context, spool.stages, terms.project)
        submission.script, submission.hold = spool.script, spool.hold
        with contextlib.suppress(Contended):
            return _admit(submission, spool, terms, context.get("cwd", ""))


def _admit(submission: Submission, spool: Spool, terms: Terms, folder: str) -> Admitted:
    spool.forget_marks()
    is_simple = spool.size <= CHUNK and not spool.has_links
    if is_simple and not terms.dry_run:
        jobs = [job for page in _entries(spool, Known.NEW) for job in page]
        if jobs and submission.store_at_once(jobs, terms.fields or {}):
            return Admitted(new=spool.size, known=0)

    if submission.store.get("exists", f"batch:{submission.batch}"):
        restore_links(submission.store)
    with submission:
        known = KnownJobs(submission, spool, terms.on_change, terms.stale, folder)
        new = spool.size - known.count
        if submission.known + new > limits.BATCH_JOBS:
            raise BadInput(f"a batch may have at most {limits.BATCH_JOBS:,} jobs; submit these under another name")
        is_update, reruns = terms.on_change is OnChange.UPDATE, terms.on_change.reruns
        dependencies = Dependencies(submission, spool, known.replaced, update=is_update)
        changed = known.replaced | known.rerun
        stale = [] if reruns else dependencies.stale()
        others = _others(submission, spool, dependencies, known, terms)
        if terms.on_change is OnChange.REFUSE:
            own = [job for job in stale if job.startswith(f"{submission.batch}/")]
            # Another batch's job that the new ones make stale is refused when that batch is submitted again.
            refuse_stale(dict.fromkeys([*own, *dependencies.shrunk_upstream()], GROWN) | others)
        admitted = Admitted(
            new=new,
            known=known.count - len(changed),
            changed=list((changed | others).items()),
            rerun=dependencies.rerun([*changed, *others]) if reruns or changed else [],
            stale=stale,
            absent=_absent(submission, spool) if is_update and submission.known > known.count else [],
        )
        if not terms.dry_run:
            _store(submission, spool, dependencies, known, catch_up=reruns)
            submission.rerun_jobs(others)
            submission.seal(terms.fields, resume=bool(changed))
    return admitted


def _others(
    submission: Submission, spool: Spool, dependencies: Dependencies, known: KnownJobs, terms: Terms
) -> dict[str, str]:
    """Returns the jobs that must run again although the submission has no change for them, with the reasons."""
    looks, others = terms.stale, dict(terms.stale.added)
    earlier = earlier_jobs(submission, spool, dependencies) if spool.has_links and looks.lacking else {}
    if earlier and looks.changes:
        others |= stale_upstream(submission, spool, dependencies, earlier, looks.changes)
    lacking = looks.lacking(earlier, submission.keep_lock) if earlier and looks.lacking else ()
    if lacking:
        dependencies.follow()
    causes = [*known.replaced, *known.rerun, *others]
    starting = [*causes, *dependencies.rerun(causes)] if terms.on_change.reruns else []
    starting += dependencies.new_among(lacking)
    resuming = known.rerun.keys() - looks.reasons.keys()
    return others | find_makers(submission, dependencies.graph, starting, looks.needs, resuming)


def _store(submission: Submission, spool: Spool, dependencies: Dependencies, known: KnownJobs, catch_up: bool) -> None:
    """The barriers come first, so that none opens while the jobs that it must wait for are being made."""
    barriers = [*dependencies.new_barriers, *dependencies.stored_barriers]
    submission.add_barriers(barrier.to_entry(catches_up=catch_up) for barrier in barriers)
    for page in _entries(spool, Known.NEW):
        submission.add_jobs(page)
    submission.refresh_jobs(known.refreshes())
    if known.replaced:
        submission.replace_jobs(job for page in _entries(spool, Known.CHANGED) for job in page)
    links = (link for rows in spool.link_chunks() for link in rows)
    submission.add_links((f"{submission.batch}/{name}", parent, needs) for name, parent, needs in links)
    submission.add_links(link for barrier in barriers for link in barrier.links())


def _entries(spool: Spool, known: Known) -> Iterator[list[Entry]]:
    """The rows have the fields of `Entry`, but are left as plain tuples, which is quicker."""
    parents = "(select count(*) from resolved where child = job.rowid)" if spool.has_links else "0"
    return spool.chunks(
        f"select name, spec, shape, {parents}, reply, stage from job where known = {known:d} order by rowid"
    )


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
