"""Works out which form of JOBS the user gave, and reads it."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ....config.errors import BadInput
from ....config.jobs.fields import check_fields, completed
from ....ledger.spool import AnyJob, NewJob
from .job_file import read_jobs
from .text import label


@dataclass(frozen=True)
class Source:
    file: str | None = None
    command: Sequence[str] = ()
    array: str | None = None
    each: str | None = None
    files: str | None = None

    @property
    def title(self) -> str:
        """Returns the text from which an unnamed batch gets its name."""
        named = self.file or self.each or next(iter(self.command), "")
        return os.path.splitext(os.path.basename(named))[0]

    @property
    def max_running(self) -> str | None:
        """Returns the limit in an array like `1-12%3`."""
        _, has_limit, limit = (self.array or "").partition("%")
        return limit if has_limit else None

    def new_jobs(self, fields: Mapping[str, Any]) -> Iterator[AnyJob]:
        """Returns the jobs. `fields` holds the defaults from the command's options, which are not yet checked."""
        new_jobs = self._read(fields)
        if not (first := next(new_jobs, None)):  # An empty file, as from a failed export, must not look like success.
            raise BadInput(f"{label(self.file or self.each or '')} holds no jobs")
        return itertools.chain([first], new_jobs)

    def _read(self, fields: Mapping[str, Any]) -> Iterator[AnyJob]:
        sweeps = {name: value for name in ("array", "each", "files") if (value := getattr(self, name)) is not None}
        if len(sweeps) > 1:
            raise BadInput("give only one of --array, --each and --files")
        if self.file and (self.command or sweeps):
            hint = "; put the pattern of --files in quotes" if self.files else ""
            raise BadInput(f"unexpected {self.file!r}: give a file of jobs, or -- COMMAND, but not both{hint}")
        if self.file:
            return read_jobs(self.file, check_fields(fields))
        if not self.command:
            raise BadInput("give a file of jobs, or - for stdin, or a command after --")
        fields = {**fields, "command": list(self.command)}
        if not sweeps:
            return iter([NewJob(completed(check_fields(fields), {}), "the command")])
        from .sweeps import array, each, files

        ((name, value),) = sweeps.items()
        return {"array": array, "each": each, "files": files}[name](value, fields)
