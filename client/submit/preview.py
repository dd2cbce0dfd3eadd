"""Keeps the jobs of a dry run, so that they can be shown once all are checked."""

import json
import shlex
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...config.jobs.placement import ShapeClassifier
from ...config.site import Site
from ...ledger.submitting.admission import Admitted
from ...ledger.submitting.spool import NewJob, Spool
from ...model.text import format_duration, format_size
from .submitting import BatchOptions, batch_fields

_HIDDEN = ("name", "command", "params", "script")


class Preview:
    def __init__(self, new_jobs: Iterable[NewJob]) -> None:
        self._file = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.size, self.waits = 0, False
        for job in new_jobs:
            self.size += 1
            whole, origin = job.spec, job.origin
            self.waits |= "after" in whole or "after_any" in whole
            print(json.dumps([whole | {"name": whole.get("name") or str(self.size)}, origin]), file=self._file)

    def new_jobs(self) -> Iterator[NewJob]:
        self._file.seek(0)
        return (NewJob(*json.loads(line)) for line in self._file)

    def check(self, batch: str, sites: Mapping[str, Site], options: BatchOptions) -> Admitted:
        """Jobs of a new batch that wait for none can be checked without starting any server."""
        batch_fields(options, {})
        Spool(batch, self.new_jobs(), ShapeClassifier(sites.values())).close()
        return Admitted(self.size, 0)

    def close(self) -> None:
        self._file.close()

    def jobs(self) -> Iterator[dict[str, Any]]:
        """Yields each job's fields, in the form of a file of jobs."""
        return ({key: value for key, value in job.spec.items() if key not in _HIDDEN[2:]} for job in self.new_jobs())

    def lines(self) -> Iterator[str]:
        """Yields each job's name and command, with its other fields in a comment."""
        for job in self.jobs():
            command = job["command"] if isinstance(job["command"], str) else shlex.join(job["command"])
            others = " ".join(_field(key, value) for key, value in job.items() if key not in _HIDDEN)
            yield f"{job['name']}\t{command}" + (f"  # {others}" if others else "")


def _field(key: str, value: Any) -> str:
    if key in ("time", "timeout", "memory"):
        return f"{key}={format_size(value) if key == 'memory' else format_duration(value)}"
    items = [f"{name}={one}" for name, one in value.items()] if isinstance(value, dict) else value
    return " ".join(f"{key}={shlex.quote(str(item))}" for item in (items if isinstance(items, list) else [items]))
