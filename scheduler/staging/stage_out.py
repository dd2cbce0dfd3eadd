"""Fetches finished jobs' outputs from a site. A job is done only when they are in place."""

import contextlib
import errno
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ...config.site import Site
from ...ledger.leader import Leader, Transfer
from ...ledger.reader import Reader
from ...model.reasons import Reason, Why
from ...model.records import Activity, JobRecord
from ...model.states import JobState, RunOutcome
from ...remote import transfer
from ...remote.errors import MissingFile, SiteError
from ...remote.runner import make_folders
from ..worker import Worker

log = logging.getLogger(__name__)

_JOBS_PER_TRANSFER = 64
_EPOCHS_CLEANED = 10


class StageOut(Worker):
    def __init__(self, site: Site, home: Path, leader: Leader) -> None:
        super().__init__(f"outputs of {site.name}")
        self.site, self._home, self._leader = site, home, leader
        self._reader = Reader(leader.store)

    def step(self) -> float:
        site = self.site
        self._leader.end_stopped_transfers(site.name)
        if not (jobs := self._reader.jobs(self._leader.awaiting_stage_out(site.name, _JOBS_PER_TRANSFER))):
            # The error is from jobs that have since been cancelled.
            if Activity.STAGE_OUT in self._reader.site(site.name).fields:
                self._leader.put_site_error(site.name, Activity.STAGE_OUT, None)
            return 5
        tickets = [job.fields["ticket"] for job in jobs]
        incoming = self._own_folder(self._home / "incoming", f"{site.name}@")
        try:
            missing = self._pull(tickets, incoming)
            for job, ticket in zip(jobs, tickets, strict=True):
                lost = RunOutcome.LOST, missing.get(ticket)
                outcome = lost if ticket in missing else self._deliver(job, incoming / ticket)
                self._leader.end_transfers([Transfer(job.id, int(ticket), *outcome)])
            transfer.remove_trees(site, self._home, [f"{site.workdir}/outbox/{ticket}" for ticket in tickets])
        except SiteError as error:
            log.warning("%s: outputs were not fetched: %s", site.name, error)
            self._leader.put_site_error(site.name, Activity.STAGE_OUT, str(error), permanent=error.permanent)
            return 2
        finally:
            shutil.rmtree(incoming, ignore_errors=True)
        self._leader.put_site_error(site.name, Activity.STAGE_OUT, None)
        return 0

    def _pull(self, tickets: list[str], incoming: Path) -> dict[str, Reason]:
        """Fetches the outputs of these tickets, and returns a reason for each one whose outputs are missing."""
        try:
            transfer.pull(self.site, self._home, f"{self.site.workdir}/outbox", tickets, str(incoming))
        except MissingFile as error:
            if len(tickets) == 1:
                return {tickets[0]: Why.OUTPUTS_VANISHED(error=str(error))}
            return {ticket: why for one in tickets for ticket, why in self._pull([one], incoming).items()}
        return {}

    def _deliver(self, job: JobRecord, arrived: Path) -> tuple[RunOutcome, Reason | None]:
        folder, ticket = Path(self._reader.folder_of(job)), job.fields["ticket"]
        prefix = f"{transfer.PARTIAL}{self._leader.store.namespace}-{ticket}@"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.ExitStack() as stack:
                # The target may be on another file system, so each output is moved next to it and then renamed.
                moves = list(_moves(arrived, folder))
                parts = {}
                for parent in {target.parent for _, target in moves}:
                    parts[parent] = self._own_folder(parent, prefix)
                    stack.callback(shutil.rmtree, parts[parent], ignore_errors=True)
                near = {target: parts[target.parent] / target.name for _, target in moves}
                for source, target in moves:
                    shutil.move(source, near[target])
                now = self._reader.job(job.id)
                if now and now.state is JobState.RUNNING and now.fields["ticket"] == ticket:
                    for target, source in near.items():
                        put_in_place(source, target)
        except OSError as error:
            return RunOutcome.FAILED, Why.OUTPUTS_NOT_PLACED(folder=str(folder), error=str(error))
        return RunOutcome.DONE, None

    def _own_folder(self, parent: Path, prefix: str) -> Path:
        """Makes an empty folder, and removes those that the schedulers just before this one have left.

        It is named after the epoch, so that a scheduler that was replaced while frozen can't remove its successor's.
        """
        epoch = self._leader.epoch
        for earlier in range(max(epoch - _EPOCHS_CLEANED, 1), epoch + 1):
            shutil.rmtree(parent / f"{prefix}{earlier}", ignore_errors=True)
        make_folders(folder := parent / f"{prefix}{epoch}")
        return folder


def put_in_place(source: Path, target: Path) -> None:
    """Another site's job may have brought a folder of the same name since the moves were listed."""
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        for entry, place in list(_moves(source, target)):
            put_in_place(entry, place)


def _moves(source: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    """Yields the source and target of each move that is needed to merge one folder into another."""
    for entry in source.iterdir():
        place = target / entry.name
        if entry.is_dir() and place.is_dir():
            yield from _moves(entry, place)
        elif place.is_dir() or (entry.is_dir() and os.path.lexists(place)):
            raise FileExistsError(f"{place} is in the way: a file can't replace a folder, nor a folder a file")
        else:
            yield entry, place
