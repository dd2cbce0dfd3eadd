"""Fetches finished jobs' outputs from a site. A job is done only when they are in place."""

import logging
import os
import shutil
import tempfile
from pathlib import Path

from ..broker.leader import Leader
from ..broker.reader import Reader
from ..broker.records import JobRecord
from ..config.site import Site
from ..lrm import transfer
from ..lrm.errors import MissingFile, SiteError
from .worker import Worker

log = logging.getLogger(__name__)

_JOBS_PER_TRANSFER = 64


class Collector(Worker):
    def __init__(self, site: Site, home: Path, leader: Leader) -> None:
        super().__init__(f"outputs of {site.name}")
        self.site, self._home, self._leader = site, home, leader
        self._reader = Reader(leader.store)

    def step(self) -> float:
        site = self.site
        if not (jobs := self._reader.jobs(self._leader.collectable(site.name, _JOBS_PER_TRANSFER))):
            return 5
        incoming, tickets = self._home / "incoming" / site.name, [job.fields["ticket"] for job in jobs]
        shutil.rmtree(incoming, ignore_errors=True)
        incoming.mkdir(mode=0o700, parents=True)
        try:
            missing = self._pull(tickets, incoming)
            for job, ticket in zip(jobs, tickets, strict=True):
                outcome = ("lost", missing[ticket]) if ticket in missing else self._deliver(job, incoming / ticket)
                self._leader.end_staging([(job.id, int(ticket), *outcome)])
            transfer.remove_trees(site, self._home, [f"{site.workdir}/outbox/{ticket}" for ticket in tickets])
        except SiteError as error:
            log.warning("%s: outputs were not fetched: %s", site.name, error)
            self._leader.put_site(site.name, {"fetching_error": str(error)})
            return 2
        finally:
            shutil.rmtree(incoming, ignore_errors=True)
        self._leader.put_site(site.name, {"fetching_error": None})
        return 0

    def _pull(self, tickets: list[str], incoming: Path) -> dict[str, str]:
        """Returns why, for those that are not there."""
        try:
            transfer.pull(self.site, self._home, f"{self.site.workdir}/outbox", tickets, str(incoming))
        except MissingFile as error:
            if len(tickets) == 1:
                return {tickets[0]: f"its outputs vanished from the site: {error}"}
            return {ticket: why for one in tickets for ticket, why in self._pull([one], incoming).items()}
        return {}

    def _deliver(self, job: JobRecord, arrived: Path) -> tuple[str, str | None]:
        folder = Path(self._reader.folder_of(job))
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # First onto the same file system, so that each output then appears in one step.
            with tempfile.TemporaryDirectory(prefix=".pilotq-", dir=folder) as near:
                whole = Path(shutil.move(arrived, near))
                now = self._reader.job(job.id)
                if now and now.state == "running" and now.fields["ticket"] == job.fields["ticket"]:
                    _merge(whole, folder)
        except OSError as error:
            return "failed", f"its outputs could not be put in {folder}: {error}"
        return "done", None


def _merge(source: Path, target: Path) -> None:
    for entry in source.iterdir():
        if entry.is_dir() and (target / entry.name).is_dir():
            _merge(entry, target / entry.name)
        else:
            os.replace(entry, target / entry.name)
