"""Looks at the files for a submission, before its batch is locked."""

import fnmatch
import glob
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

from ...ledger.submitting.comparing import OnChange
from ...ledger.submitting.known import Stale
from ...ledger.submitting.spool import Spool
from ...model.records import BatchRecord
from ...provenance.names import Use, command_names
from ..session import Session
from .staleness import Staleness

_MAY_HAVE_PATTERNS = """
select name, spec from job where rowid in (select child from link)
    and (json_extract(spec, '$.command') || coalesce(json_extract(spec, '$.script.text'), '') glob '*[*?]*'
        or json_extract(spec, '$.reads') is not null)
"""


def look_at_files(
    session: Session, batch: str, record: BatchRecord | None, spool: Spool, context: Mapping[str, Any], how: OnChange
) -> Stale:
    staleness = Staleness(session, context)
    names = [one.name for one in session.reader.batches()] if spool.has_links else []
    for name, text in spool.rows(_MAY_HAVE_PATTERNS) if spool.has_links else ():
        spec = json.loads(text)
        if patterns := list(_patterns(spec, context)):
            mentions = [one.partition("/")[0] for key in ("after", "after_any") for one in spec.get(key, ())]
            parents = {one for mention in (batch, *mentions) for one in fnmatch.filter(names, mention)}
            staleness.note_new(f"{batch}/{name}", patterns, parents)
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
    return Stale(reasons, added, staleness.needs, list(staleness.of_new_jobs), changes)


def _patterns(spec: Mapping[str, Any], context: Mapping[str, Any]) -> Iterator[str]:
    folder = glob.escape(os.path.join(context["cwd"], os.path.expanduser(spec.get("cwd", ""))))
    variables = context.get("env", {}) | spec.get("env", {})
    names = command_names(spec["script"]["text"] if "script" in spec else spec["command"], variables.get)
    words = [os.path.join(name.folder, name.word) for name in names if name.use is Use.GLOB]
    return (os.path.normpath(os.path.join(folder, word)) for word in (*words, *spec.get("reads", ())))
