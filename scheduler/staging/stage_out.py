"""Fetches finished jobs' outputs from a site. A job is done only when they are in place."""

import contextlib
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ...config.site import Site
from ...ledger.leader import Leader
from ...ledger.reader import Reader
from ...model.records import JobRecord
from ...remote import transfer
from ...remote.errors import MissingFile, SiteError
from ..worker import Worker

log = logging.getLogger(__name__)

_JOBS_PER_TRANSFER = 64


class StageOut(Worker):
    def __init__(self, site: Site, home: Path, leader: Leader) -> None:
        super().__init__(f"outputs of {site.name}")
        self.site, self._home, self._leader = site, home, leader
        self._reader = Reader(leader.store)

    def step(self) -> float:
        site = self.site
        if not (jobs := self._reader.jobs(self._leader.collectable(site.name, _JOBS_PER_TRANSFER))):
            if "fetching_error" in self._reader.site(site.name):  # of jobs that were cancelled since
                self._leader.put_site(site.name, {"fetching_error": None})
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
        folder, ticket = Path(self._reader.folder_of(job)), job.fields["ticket"]
        waiting = f"{transfer.PARTIAL}{self._leader.store.namespace}-{ticket}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.ExitStack() as stack:
                # First next to its place, which may be on another file system, so that each then appears in one step.
                moves = list(_moves(arrived, folder))
                near = {target: target.parent / waiting / target.name for _, target in moves}
                for part in {path.parent for path in near.values()}:
                    shutil.rmtree(part, ignore_errors=True)  # what a scheduler that was killed here has left
                    part.mkdir(0o700)
                    stack.callback(shutil.rmtree, part, ignore_errors=True)
                for source, target in moves:
                    shutil.move(source, near[target])
                now = self._reader.job(job.id)
                if now and now.state == "running" and now.fields["ticket"] == ticket:
                    for target, source in near.items():
                        os.replace(source, target)
        except OSError as error:
            return "failed", f"its outputs could not be put in {folder}: {error}"
        return "done", None


def _moves(source: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    """What goes where, to merge one folder into another."""
    for entry in source.iterdir():
        place = target / entry.name
        if entry.is_dir() and place.is_dir():
            yield from _moves(entry, place)
        elif place.is_dir() or (entry.is_dir() and os.path.lexists(place)):
            raise FileExistsError(f"{place} is in the way: a file can't replace a folder, nor a folder a file")
        else:
            yield entry, place
