"""Copies jobs' inputs to a site, before the jobs are published there."""

import contextlib
import glob
import hashlib
import json
import logging
import os
import time
from collections import Counter, defaultdict, deque
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

from ...config.errors import PilotqError, Unreachable
from ...config.jobs.streams import stream_path
from ...config.site import Site
from ...ledger.leader import Leader, QueuedJob, Transfer
from ...ledger.reader import Reader
from ...ledger.store.connection import Deposed
from ...ledger.sync import SHARED
from ...model.reasons import Reason, Why
from ...model.records import Activity, JobRecord
from ...model.states import JobState, RunOutcome
from ...remote import transfer
from ...remote.errors import MissingFile, SiteError
from ..worker import Worker
from .call_files import call_inputs

log = logging.getLogger(__name__)

_JOBS_PER_TRANSFER = 64
_CLEANUP_SECONDS = 2.0

# A source is a local folder and a path in it. The file gets the same path in the job's folder.
Source = tuple[str, str]


class StagedJobs(NamedTuple):
    site: str
    queue: str
    jobs: list[QueuedJob]


class UnusableInput(Exception):
    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class StageIn(Worker):
    def __init__(self, site: Site, home: Path, leader: Leader, staged: SimpleQueue[StagedJobs]) -> None:
        super().__init__(f"inputs of {site.name}")
        self.site, self._home, self._leader, self._staged = site, home, leader, staged
        self._reader = Reader(leader.store)
        self._due: deque[tuple[str, list[QueuedJob]]] = deque()
        self._transferring = False
        self._has_copies = False
        self._call_files: set[Source] = set()  # The site has copies of these.
        self._last_sources: set[Source] = set()
        self._sent: transfer.Sent = {}
        self._cleaned = 0.0

    @property
    def busy(self) -> bool:
        return self._transferring or bool(self._due)

    def send(self, queue: str, jobs: list[QueuedJob]) -> None:
        for start in range(0, len(jobs), _JOBS_PER_TRANSFER):
            self._due.append((queue, jobs[start : start + _JOBS_PER_TRANSFER]))
        self.wake()

    def step(self) -> float:
        """Sends the inputs of the next jobs. If that fails, the sweep in `QueueSync` hands the jobs over again."""
        self._remove_call_files()
        if not self._due:
            self._remove_copies()
            return _CLEANUP_SECONDS if self._has_copies else 60
        self._transferring = self._has_copies = True
        try:
            queue, jobs = self._due.popleft()
            while self._due and self._due[0][0] == queue and len(jobs) < _JOBS_PER_TRANSFER:
                jobs += self._due.popleft()[1]
            self._staged.put(StagedJobs(self.site.name, queue, self._stage(jobs)))
            self._leader.put_site_error(self.site.name, Activity.STAGE_IN, None)
            self._leader.notify("scheduler")
        except SiteError as error:
            log.warning("%s: inputs were not sent: %s", self.site.name, error)
            self._due.clear()
            self._leader.put_site_error(self.site.name, Activity.STAGE_IN, str(error), permanent=error.permanent)
        finally:
            self._transferring = False
        return 0

    def finish(self) -> None:
        with contextlib.suppress(Unreachable, Deposed):
            self._remove_copies()

    def _remove_call_files(self) -> None:
        """A call's file is deleted when no call needs it, and its copy follows, even while the site has blocks."""
        if time.monotonic() - self._cleaned < _CLEANUP_SECONDS:
            return
        self._cleaned = time.monotonic()
        gone = {source for source in self._call_files if not os.path.exists(os.path.join(*source))}
        self._call_files -= gone
        copies = [f"{self.site.workdir}/inputs/{_mirror(folder)}/{name}" for folder, name in gone]
        with contextlib.suppress(SiteError):  # They go with the other copies.
            transfer.remove_trees(self.site, self._home, copies)

    def _remove_copies(self) -> None:
        """Removes the copied inputs once the site has no blocks. Until then, the next batch may reuse them.

        This runs in the same thread as the transfers, so it can't disturb one.
        """
        site = self.site
        if any(group.shape.staged for group in self._reader.snapshot(()).groups):
            self._has_copies |= bool(self._reader.live_blocks(site.name))  # An earlier scheduler may have left copies.
            return
        if not self._has_copies:
            return
        if Activity.STAGE_IN in self._reader.site(site.name).fields:
            self._leader.put_site_error(site.name, Activity.STAGE_IN, None)
        if not self._reader.live_blocks(site.name):
            self._has_copies, self._sent = False, {}
            try:
                transfer.remove_trees(site, self._home, [f"{site.workdir}/{name}" for name in ("inputs", "outbox")])
            except SiteError as error:
                log.warning("%s: its copies of inputs were not removed: %s", site.name, error)

    def _stage(self, jobs: list[QueuedJob]) -> list[QueuedJob]:
        tickets = {job.id: job for job in jobs}
        sources: dict[QueuedJob, list[Source]] = {}
        failed: dict[QueuedJob, Reason] = {}
        for record in self._reader.jobs(list(tickets)):
            job = tickets[record.id]
            if record.state is JobState.QUEUED and int(record.fields["ticket"]) == job.ticket:
                try:
                    sources[job] = self._sources(record)
                except UnusableInput as error:
                    failed[job] = error.reason
        try:
            self._push([source for found in sources.values() for source in found])
        except MissingFile:
            for job, found in list(sources.items()):
                try:
                    self._push(found)
                except MissingFile as error:
                    failed[job] = Why.INPUTS_UNREADABLE(error=str(error))
                    del sources[job]
        transfers = [Transfer(job.id, job.ticket, RunOutcome.FAILED, why) for job, why in failed.items()]
        users = Counter(source for found in sources.values() for source in found)
        shared = {source for source, count in users.items() if count > 1 or source in self._last_sources}
        self._last_sources = set(users)
        for job, found in sources.items():
            files = [(_mirror(one[0]), one[1], one[0], *[SHARED] * (one in shared)) for one in found]
            transfers.append(Transfer(job.id, job.ticket, files=json.dumps(files)))
        self._leader.end_transfers(transfers)
        return list(sources)

    def _sources(self, job: JobRecord) -> list[Source]:
        if "call" not in job.spec:
            return find_inputs(job, self._reader.folder_of(job))
        try:
            sources = [os.path.split(path) for path in call_inputs(job, self.site, self._home, self._reader)]
        except SiteError:
            raise
        except PilotqError as error:
            raise UnusableInput(Why.INPUTS_UNREADABLE(error=str(error))) from None
        self._call_files.update(sources)
        return sources

    def _push(self, sources: list[Source]) -> None:
        """Copies inputs to the site's mirror of each folder, so that a shared or unchanged input is sent only once."""
        names = defaultdict(set)
        for folder, name in sources:
            names[folder].add(name)
        for folder, wanted in names.items():
            target = f"{self.site.workdir}/inputs/{_mirror(folder)}"
            immutable = all((folder, name) in self._call_files for name in wanted)
            transfer.push(self.site, self._home, folder, sorted(wanted), target, immutable=immutable, sent=self._sent)


def find_inputs(job: JobRecord, folder: str) -> list[Source]:
    """Finds a job's inputs. One inside its `cwd` keeps its relative path, and one outside keeps only its base name."""
    spec = job.spec
    patterns = list(spec.get("inputs", ()))
    if "stdin" in spec and not os.path.isabs(spec["stdin"]):
        patterns.append(stream_path(spec["stdin"], job.id, int(job.fields.get("attempts", 0)) + 1))
    sources: dict[str, str] = {}
    for pattern in patterns:
        exact = os.path.exists(os.path.join(folder, pattern))
        if not (found := [pattern] if exact else sorted(glob.glob(pattern, root_dir=folder, recursive=True))):
            raise UnusableInput(Why.INPUT_MISSING(path=os.path.join(folder, pattern)))
        for path in (os.path.normpath(os.path.join(folder, one)) for one in found):
            inside = os.path.commonpath([folder, path]) == folder
            source, name = (folder, os.path.relpath(path, folder)) if inside else os.path.split(path)
            if sources.setdefault(name, source) != source:
                raise UnusableInput(Why.INPUTS_CLASH(name=name))
    return [(source, name) for name, source in sources.items()]


def _mirror(folder: str) -> str:
    return hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
