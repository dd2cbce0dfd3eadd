"""Goes through the submitted jobs that their batch already has."""

import functools
import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...config.errors import BadInput
from ...config.jobs.fields import completed
from ...model.records import JobRecord
from ...model.states import JobState
from ..reader import Reader
from .comparing import Differences, OnChange, Verdict, differences, override_left, verdict
from .makers import Needs
from .spool import Known, Spool
from .submission import Refresh, Submission
from .upstream import Changes, Lacking

_SAME = Differences([], [])
WAYS_ON = "Add --update to run again what is stale, or --keep-stale to go on with the results as they are"


class Stale(NamedTuple):
    """What the files of a batch's jobs show."""

    reasons: Mapping[str, str] = {}  # Each completes a sentence that starts with its job's id.
    added: Mapping[str, str] = {}  # These stale ones are not in the submission, because other jobs have added them.
    needs: Needs = lambda *_: ()
    lacking: Lacking | None = None  # It returns the submitted jobs whose needs are known without a record.
    changes: Changes | None = None  # It looks at the files of the jobs that the submitted ones run after.


def refuse_stale(reasons: Mapping[str, str]) -> None:
    for job in reasons:
        raise _stale_error(job, reasons)


def _stale_error(job: str, reasons: Mapping[str, str]) -> BadInput:
    others = f", and so are {len(reasons) - 1:,} more" if len(reasons) > 1 else ""
    return BadInput(f"{job} {reasons[job]}. It is stale{others}. {WAYS_ON}")


class KnownJobs:
    """It marks each in the spool, and holds the `Refresh` of those that need one there too."""

    def __init__(self, submission: Submission, spool: Spool, on_change: OnChange, stale: Stale, folder: str) -> None:
        self._submission, self._spool, self._on_change, self._stale = submission, spool, on_change, stale
        self._reader, self._folder = Reader(submission.store), folder
        self._is_from_here = functools.cache(self._has_folder)
        self.count = 0
        self.replaced: dict[str, str] = {}  # These have the reason for each id.
        self.rerun: dict[str, str] = {}
        spool.rows("create table if not exists refresh (entry text)")
        spool.rows("delete from refresh")
        for rows in spool.chunks("select rowid, name, spec, shape, origin from job") if submission.known else ():
            self._compare(rows)

    def refreshes(self) -> Iterator[Refresh]:
        return (Refresh(*json.loads(entry)) for (entry,) in self._spool.rows("select entry from refresh"))

    def _compare(self, rows: list[tuple[int, str, str, str, str]]) -> None:
        ids = [f"{self._submission.batch}/{row[1]}" for row in rows]
        stored = {job.id: job for job in self._reader.job_fields(ids, ("spec", "override", "context", "files"))}
        marks, refreshes = [], []
        for (number, name, spec, shape, origin), job in zip(rows, map(stored.get, ids), strict=True):
            if not job:
                continue
            before, override = job.fields["spec"], job.fields.get("override")
            found = _SAME if before == spec and not override else differences(before, spec, override)
            decided = verdict(self._on_change, job.state, found, is_stale=job.id in self._stale.reasons)
            if decided is Verdict.REFUSE:
                raise self._refusal(job, found, origin)
            if decided is Verdict.REPLACE:
                self.replaced[job.id] = f"has another {found.of_result[0]}"
            elif decided is Verdict.RERUN:
                self.rerun[job.id] = self._stale.reasons.get(job.id) or f"has another {found.of_resources[0]}"
            if decided is Verdict.RERUN or (decided is Verdict.REFRESH and self._is_behind(job, spec)):
                refreshes.append([json.dumps(self._refresh(job, Refresh(name, spec, shape), found))])
            marks.append((int(Known.CHANGED if decided is Verdict.REPLACE else Known.SAME), number))
        self._spool.mark(marks)
        self._spool.change("insert into refresh values (?)", refreshes)
        self.count += len(marks)
        self._submission.keep_lock()

    def _is_behind(self, job: JobRecord, spec: str) -> bool:
        has_copied_inputs = job.state is JobState.QUEUED and "files" in job.fields
        return job.fields["spec"] != spec or job.fields["context"] != self._submission.digest or has_copied_inputs

    def _refresh(self, job: JobRecord, submitted: Refresh, found: Differences) -> Refresh:
        runs_again, left = job.id in self.rerun, override_left(job.fields.get("override"), found)
        shape = submitted.shape if found.of_resources else None
        if shape and left:
            shape = self._spool.classifier.shape_key(completed(json.loads(submitted.spec) | left, {}))
        # The paths of a run's files are relative to the folder in its context.
        has_run = job.state in (JobState.DONE, JobState.RUNNING) and not runs_again
        return submitted._replace(
            shape=self._submission.shape_key(shape) if shape else False,
            override=json.dumps(left) if left else False,
            takes_context=not has_run or self._is_from_here(job.fields["context"]),
            runs_again=runs_again,
        )

    def _has_folder(self, digest: str) -> bool:
        return self._reader.context(self._submission.batch, digest).get("cwd") == self._folder

    def _refusal(self, job: JobRecord, found: Differences, origin: str) -> BadInput:
        if not any(found):
            return _stale_error(job.id, self._stale.reasons)
        name, field = job.id.partition("/")[2], [*found.of_result, *found.of_resources][0]
        if found.of_result:
            advice = "Add --update to replace it and run it again, or --keep-stale to keep a result that it has"
        else:
            advice = "Add --update to give it the new value; a job that has succeeded does not run again for that"
        return BadInput(f"{origin}: the batch {job.batch} already has a job {name!r}, with another {field}. {advice}")
