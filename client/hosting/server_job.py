"""The batch jobs in which the servers run if the settings have `[broker] site`.

Each has a record in the home, from before it is submitted until it ends.
"""

import contextlib
import json
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import filelock

from ...config.errors import ServerJobFailed
from ...config.settings import Broker, Settings
from ...config.site import Site
from ...lrm.advice import advise
from ...lrm.batch_system import BatchSystem
from ...lrm.model import BlockStatus
from ...model.resources import Resources
from ...remote.connect import runner_for
from ...remote.errors import SiteError, SubmitRefused
from ...servers import files

_MEMORY = 2 << 30  # This is enough for five million jobs.
_LOCK_SECONDS = 90
_END_SECONDS = 60


@dataclass(frozen=True)
class ServerJob:
    name: str
    settings: Settings  # Its only site is the one that it runs at.
    lrm_id: str | None = None

    @property
    def site(self) -> Site:
        return next(iter(self.settings.sites.values()))

    @property
    def system(self) -> BatchSystem:
        return BatchSystem(self.site, runner_for(self.site, self.settings.home))

    @property
    def has_started(self) -> bool:
        return self._path("started").exists()

    def note_start(self) -> None:
        self._path("started").touch()

    def note_failure(self) -> None:
        """The next command then reports what the job has said."""
        self._path("started").unlink(missing_ok=True)

    def status(self) -> BlockStatus | None:
        return self.system.status({self.name: self.lrm_id}).get(self.name)

    def write(self) -> None:
        record = {"broker": asdict(self.settings.broker), "site": self.site.to_json(), "lrm_id": self.lrm_id}
        files.write(self._path("json"), json.dumps(record))

    def forget(self) -> None:
        for kind in ("json", "started"):
            self._path(kind).unlink(missing_ok=True)

    def cancel(self) -> None:
        self.forget()
        if (status := self.status()) and status.state != "ended":
            self.system.cancel([status.lrm_id])
        self.system.clean(self.name, keep_log=False)

    def await_end(self, notify: Callable[[str], None]) -> None:
        """Waits for a job that has been told to end."""
        deadline = time.monotonic() + _END_SECONDS
        while (status := self.status()) and status.state != "ended":
            if time.monotonic() > deadline:
                notify(f"the servers' batch job {status.lrm_id} is still listed, so it is cancelled")
                self.system.cancel([status.lrm_id])
                return
            time.sleep(min(self.site.poll_interval, 1))

    def _path(self, kind: str) -> Path:
        return _folder(self.settings.home) / f"{self.name}.{kind}"


def recorded(home: Path) -> Iterator[ServerJob]:
    for path in sorted(_folder(home).glob("*.json")):
        if text := files.read(path):
            record = json.loads(text)
            site = Site.from_json(record["site"])
            yield ServerJob(path.stem, Settings(Broker(**record["broker"]), {site.name: site}, home), record["lrm_id"])


def ensure(settings: Settings, notify: Callable[[str], None], *, beside: str | None = None) -> None:
    """Submits a job unless one is queued or running, apart from the one named `beside`."""
    files.make_home(settings.home)
    _folder(settings.home).mkdir(mode=0o700, exist_ok=True)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(filelock.Timeout, NotImplementedError):  # A second job would only replace the first.
            stack.enter_context(filelock.FileLock(_folder(settings.home) / "lock", _LOCK_SECONDS, 0o600))
        try:
            others = (job for job in recorded(settings.home) if job.name != beside)
            if not any(_is_alive(job, notify) for job in others):
                _submit(settings, notify)
        except SiteError as error:
            advice = advise(settings.sites[settings.broker.site or ""], str(error))
            raise ServerJobFailed(
                f"the servers' batch job could not be submitted: {error}. {advice or ''}".strip()
            ) from None


def _is_alive(job: ServerJob, notify: Callable[[str], None]) -> bool:
    if (status := job.status()) and status.state != "ended":
        if status.state != "running":
            notify(f"the servers' batch job {status.lrm_id} waits in the queue: {status.reason or 'no reason given'}")
        return True
    has_started, said = job.has_started, job.system.log_tail(job.name)
    job.forget()
    if said and not has_started:
        raise ServerJobFailed(f"the servers' batch job {job.lrm_id} ended before it had started them. It said: {said}")
    return False


def _submit(settings: Settings, notify: Callable[[str], None]) -> None:
    site = settings.sites[settings.broker.site or ""]
    job = ServerJob(f"pq-servers-{secrets.token_hex(3)}", replace(settings, sites={site.name: site}))
    is_part = site.traits.grants_parts and site.shared_nodes is not False
    part = Resources(1, min(site.memory_per_node or 0, _MEMORY)) if is_part else None
    request = job.system.request(job.name, site.node_granularity, site.max_block_time, part, None, None)
    job.write()
    try:
        lrm_id = job.system.submit(replace(request, module=(f"{__package__}.host", str(settings.home), job.name)))
    except SubmitRefused:
        job.forget()
        raise
    replace(job, lrm_id=lrm_id).write()
    notify(f"submitted the batch job {lrm_id} at {site.name}, which will run the servers and the scheduler")


def _folder(home: Path) -> Path:
    return files.servers_folder(home) / "jobs"
