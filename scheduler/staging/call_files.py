"""Looks after the files that Python calls take: their large arguments, and large values from other sites."""

import contextlib
import os
import shutil
from pathlib import Path

from ...calls.files import IN_USE, call_folders
from ...config.site import Site
from ...ledger.calls import CallReader, LoggedValue
from ...ledger.reader import Reader
from ...model.output import Stream
from ...model.records import JobRecord
from ...model.states import JobState
from ...remote.connect import runner_for
from ...remote.errors import write_error
from ...remote.output_log import LogReader
from ...remote.runner import make_folders, replacing
from ..worker import Worker

_SWEEP_SECONDS = 20.0


def call_inputs(job: JobRecord, site: Site, home: Path, reader: Reader) -> list[str]:
    """Returns the paths of the files that a call needs at the site. It first fetches values that are elsewhere."""
    folder = call_folders(home) / job.batch
    # The home may have been moved since the call was submitted.
    paths = [one if os.path.exists(one) else str(folder / os.path.basename(one)) for one in job.spec.get("inputs", ())]
    for value in CallReader(reader.store).values_of([(job.id, job.spec)])[0].values():
        if isinstance(value, LoggedValue) and value.site != site.name:
            if not (path := folder / value.file).exists():
                _fetch(LogReader(runner_for(reader.all_sites()[value.site], home).read, value.path), value.last, path)
            paths.append(str(path))
    return paths


def _fetch(log: LogReader, last: int, path: Path) -> None:
    try:
        make_folders(path.parent)
        path.with_name(IN_USE).touch()
        with replacing(path) as file:
            file.writelines(data for stream, data in log.run(last) if stream == Stream.VALUE)
    except OSError as error:
        raise write_error(str(path), error) from None


class CallFileSweeper(Worker):
    """Removes a batch's files once all its calls are done, as their Executor may have exited long before."""

    def __init__(self, reader: Reader, home: Path) -> None:
        super().__init__("files of calls")
        self._reader, self._folders = reader, call_folders(home)
        self._unneeded: dict[Path, int] = {}  # The last sweep found these, each with the time of its last use.

    def step(self) -> float:
        before, self._unneeded = self._unneeded, {}
        for mark in self._folders.glob(f"*/{IN_USE}"):
            batch = self._reader.batch(mark.parent.name)
            with contextlib.suppress(OSError):
                if not batch or batch.counts[JobState.DONE] == batch.total:
                    self._unneeded[mark] = mark.stat().st_mtime_ns
                    if before.get(mark) == self._unneeded[mark]:
                        shutil.rmtree(mark.parent)
        return _SWEEP_SECONDS
