"""Carries out the shims' calls."""

import functools
import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from ...batch_scripts.directives.batch_script import BatchScript
from ...client.inspect.watching import OUTAGE_SECONDS, watch
from ...client.session import Purpose, Session
from ...client.submit.scripts import entries
from ...client.submit.scripts.dependencies import resolve
from ...client.submit.scripts.entries import ScriptEntry, ScriptJob
from ...client.submit.scripts.jobs import resources_of, script_jobs
from ...client.submit.submitting import BatchOptions, submit
from ...client.submit.target import SubmitTarget
from ...config.jobs.placement import ShapeClassifier
from ...config.settings import Settings
from ...config.site import HERE, Site
from ...ledger.projects import shared_batch
from ...ledger.reader import PAGE
from ...ledger.submitting.comparing import OnChange
from ...ledger.submitting.editing import edit_jobs
from ...ledger.submitting.spool import Spool
from ...ledger.submitting.submission import Edit
from ...model.states import UNFINISHED, Reach
from ...servers.requirements import Mode


def _quietly(_message: str) -> None:
    """Tools read all that a command prints, so notices such as the start of the servers are left out."""


class Backend:
    """`load` is called only when a shim needs the settings, so that a mistake in them is reported in its manner."""

    def __init__(self, load: Callable[[], Settings], warn: Callable[[str], None]) -> None:
        self._load, self._warn = functools.cache(load), warn

    def sites(self) -> Mapping[str, Site]:
        return {name: site for name, site in self._target.sites().items() if name != HERE or self._target.here}

    def submit(self, script: BatchScript, command: Sequence[str], *, test: bool) -> int:
        target, request, array = self._target, script.request, script.request.array
        sites, session = self.sites(), target.session
        resources = resources_of(script, request, list(sites.values()), command[0])
        entry = entries.entry_of(request, command, resources)
        entry = session.with_retry(functools.partial(entries.with_id, session.store, entry))
        script_id = entry.id
        batch = shared_batch(session.store, session.project, entries.batch_of(script_id, bool(array)))
        if batch != entries.batch_of(script_id, bool(array)):
            entry = entry._replace(batch=batch)
        fields = resources | {"name": None if array else script_id} | ({"sites": [HERE]} if target.here else {})
        new_jobs = script_jobs(script, command, entry, fields, functools.partial(resolve, session, batch))
        if test:
            Spool(batch, new_jobs, ShapeClassifier(sites.values())).close()
            return script_id
        options = BatchOptions(max_running=entry.limit)
        keep = OnChange.KEEP_STALE  # Slurm looks at no files of the jobs that a script depends on.
        submit(lambda: session, target.sites(), batch, new_jobs, export=request.export, options=options, on_change=keep)
        target.open()
        return script_id

    def jobs(self, ids: Collection[int] | None, wanted: Callable[[ScriptEntry], bool]) -> list[ScriptJob]:
        self._session.with_retry(self._session.editor.note_polling)
        jobs = self._session.with_retry(lambda: entries.script_jobs(self._session.store, ids, wanted))
        if ids is not None:
            return jobs
        own = functools.cache(self._is_of_project)
        return [job for job in jobs if own(job.record.batch)]

    def _is_of_project(self, batch: str) -> bool:
        record = self._session.reader.batch(batch)
        return record is not None and record.project in (None, self._session.project.number)

    def cancel(self, jobs: Sequence[ScriptJob]) -> None:
        # The latest go first, so that none of them starts because an earlier one has ended.
        ids = [job.record.id for job in reversed(jobs)]
        for start in range(0, len(ids), PAGE):
            self._session.with_retry(functools.partial(self._session.editor.cancel_jobs, ids[start : start + PAGE]))

    def signal(self, jobs: Sequence[ScriptJob], number: int, reach: Reach, step: int | None) -> None:
        ids = [job.record.id for job in jobs]
        for start in range(0, len(ids), PAGE):
            self._session.editor.signal_jobs(ids[start : start + PAGE], number, reach, step)

    def edit(self, kind: Edit, jobs: Sequence[ScriptJob]) -> None:
        edit_jobs(self._target.session.store, kind, [job.record.id for job in jobs])

    def may_requeue(self, job: ScriptJob) -> bool:
        record = self._session.reader.job(job.record.id)
        return record is not None and not record.shape.once

    def wait(self, script_id: int) -> list[ScriptJob]:
        session = self._target.session

        def look() -> list[ScriptJob]:
            return session.with_retry(lambda: entries.script_jobs(session.store, [script_id]), OUTAGE_SECONDS)

        while unfinished := [job.record for job in look() if job.record.state in UNFINISHED]:
            batch, last = unfinished[-1].batch, unfinished[-1].id
            for _ in watch(session, batch, session.reader.end_position(batch), notable=True):
                job = session.with_retry(functools.partial(session.reader.job, last), OUTAGE_SECONDS)
                if not job or job.state not in UNFINISHED:
                    break
            else:
                time.sleep(1)  # The batch is paused, and may be resumed.
        return look()

    def lasting_home(self) -> Path | None:
        """Returns the servers' folder if the call has used them, and if processes may stay after it."""
        target = self.__dict__.get("_target")
        session = self.__dict__.get("_session") or (target and target.__dict__.get("session"))
        may_stay = session and session.hosting.mode is Mode.LASTING and session.settings.broker.autostart
        return self._load().home if may_stay and not {"PILOTQ_JOB", "SLURM_JOB_ID"} & os.environ.keys() else None

    @functools.cached_property
    def _target(self) -> SubmitTarget:
        return SubmitTarget(self._load(), _quietly, warn=self._warn)

    @functools.cached_property
    def _session(self) -> Session:
        session = Session(self._load(), Purpose.LOOK, _quietly, warn=self._warn)
        # A tool that polls is waiting for its jobs, but each of its calls is too short to run the servers for.
        session.hosting.is_waiting = session.settings.broker.autostart
        return session
