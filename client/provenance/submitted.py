"""Looks at the files for a submission."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

from ...ledger.submitting.comparing import OnChange
from ...ledger.submitting.known import Stale
from ...ledger.submitting.spool import Known, Spool
from ...ledger.submitting.upstream import Earlier
from ...model.records import BatchRecord
from ..session import Session
from .deleted import Deleted
from .naming import may_read
from .staleness import Staleness

_LINKED = "select name, spec from job where rowid in (select child from link)"
_MAY_HAVE_PATTERNS = """
json_extract(spec, '$.command') || coalesce(json_extract(spec, '$.script.text'), '') glob '*[*?]*'
    or json_extract(spec, '$.reads') is not null
"""


def look_at_files(
    session: Session, batch: str, record: BatchRecord | None, spool: Spool, context: Mapping[str, Any], how: OnChange
) -> Stale:
    """The submitted jobs are looked at now, before their batch is locked."""
    staleness = Staleness(session, context)
    reasons, added = {}, {}
    if record:
        ids = {f"{batch}/{name}" for (name,) in spool.rows("select name from job")}
        reasons = staleness.reasons(batch, ids)
        if "grown_by_jobs" in record.fields and how is not OnChange.CATCH_UP:
            check = staleness.check(batch)
            others = (job for job in check.started(None) if job.id not in ids and check.is_added_by_a_job(job))
            added = {job.id: why for job in others if job.state == "done" and (why := check.reason(job))}
    # A job that submits others may itself run after the stale ones, and would be killed with them.
    changes = None if "by_job" in context else staleness.changes
    return Stale(
        reasons, added, staleness.needs, functools.partial(_lacking, staleness, batch, spool, context), changes
    )


def _lacking(
    staleness: Staleness,
    batch: str,
    spool: Spool,
    context: Mapping[str, Any],
    earlier: Earlier,
    meanwhile: Callable[[], None],
) -> list[str]:
    """Returns the submitted jobs that name files which earlier jobs have made, and which someone has deleted."""
    # A running campaign's own files are not tidied away by hand, and its jobs may submit very often.
    has_no_record = "0" if "by_job" in context else f"known != {Known.SAME:d}"
    query = f"{_LINKED} and ({has_no_record} or {_MAY_HAVE_PATTERNS})"
    staleness.meanwhile, staleness.of_new_jobs = meanwhile, {}
    if not any(spool.rows(query)):
        return []
    writers = [staleness.check(name).writers_among(ids) for name, ids in earlier.items() if staleness.has_started(name)]
    deleted = Deleted(writers, staleness.is_remote)
    for rows in spool.chunks(query) if deleted else ():
        for name, text in rows:
            needs = deleted.needs(f"{batch}/{name}", may_read(json.loads(text), context), staleness.folder)
            if needs:
                staleness.of_new_jobs[f"{batch}/{name}"] = needs
        meanwhile()
    return list(staleness.of_new_jobs)
