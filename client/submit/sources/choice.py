"""Works out which form of JOBS the user gave, and reads it."""

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ....config import limits
from ....config.errors import BadInput
from ....config.jobs.fields import check_fields, completed
from ....config.site import Site
from ....ledger.submitting.spool import NewJob
from ..destination import Destination
from .job_file import read_jobs
from .text import Input, label

if TYPE_CHECKING:
    from ....batch_scripts.directives.batch_script import BatchScript

_SWEEPS = ("array", "each", "files", "lines")
_COMMENT = re.compile(rb"(?:^|[\r\n]|\xef\xbb\xbf)[ \t]*#[A-Z$]")  # Only such a line can be a directive.


@dataclass(frozen=True)
class Source:
    file: str | None = None
    command: Sequence[str] = ()  # After a batch script, these are its arguments.
    array: str | None = None
    each: str | None = None
    files: str | None = None
    lines: str | None = None
    params: Sequence[str] = ()
    notify: Callable[[str], None] = lambda _: None
    sites: Callable[[], Mapping[str, Site]] = dict  # Only a batch script needs them to be read.

    @functools.cached_property
    def script(self) -> "BatchScript | None":
        """Returns the file as a batch script, if it has directives."""
        if not self.file or not _COMMENT.search(self._input.start):
            return None
        from ..scripts.file import script_in

        return script_in(self._input.start, label(self.file), self.array, self.sites)

    @property
    def title(self) -> str:
        """Returns the text from which an unnamed batch gets its name."""
        if self.script:
            return self.script.request.name
        named = self.file or self.each or self.lines or next(iter(self.command), "")
        return os.path.splitext(os.path.basename(named))[0]

    @property
    def max_running(self) -> str | None:
        """Returns the limit in an array like `1-12%3`."""
        if self.script and (array := self.script.request.array) and array.limit:
            return str(array.limit)
        _, has_limit, limit = (self.array or "").partition("%")
        return limit if has_limit else None

    @property
    def exports(self) -> bool:
        """Says whether its jobs may get the submitter's variables."""
        return not self.script or self.script.request.export

    def unread_input(self) -> str | None:
        """Returns a notice if data is piped to a command, whose job would find its stdin empty."""
        if self.file or "-" in (self.each, self.lines):
            return None
        from .hints.commands import unread_input

        return unread_input()

    def new_jobs(self, fields: Mapping[str, Any], destination: Destination | None = None) -> Iterator[NewJob]:
        """Returns the jobs. `fields` holds the defaults from the command's options, which are not yet checked."""
        new_jobs = self._read(fields, destination or Destination("plan", self.sites() if self.script else {}))
        if not (first := next(new_jobs, None)):  # An empty file, as from a failed export, must not look like success.
            raise BadInput(f"{label(self.file or self.each or self.lines or '')} holds no jobs")
        if not destination:
            return itertools.chain([first], new_jobs)
        from .hints.programs import with_programs_checked

        return with_programs_checked(itertools.chain([first], new_jobs), destination.sites, self.notify)

    @functools.cached_property
    def _input(self) -> Input:
        return Input(self.file or "", limits.SCRIPT_BYTES + 1)

    def _read(self, fields: Mapping[str, Any], destination: Destination) -> Iterator[NewJob]:
        sweeps = {name: value for name in _SWEEPS if (value := getattr(self, name)) is not None}
        if len(sweeps) > 1:
            raise BadInput("give only one of --array, --each, --files and --lines; --param multiplies any of them")
        if self.file and self.script and not (sweeps.keys() - {"array"} or self.params):
            from ..scripts.file import file_jobs

            return file_jobs(self.script, [label(self.file), *self.command], fields, destination, self.notify)
        if self.file and (self.command or sweeps or self.params):
            hint = f"; to run it for each, write: -- bash {self.file}" if not self.command else ""
            hint = "; put the pattern of --files in quotes" if self.files else hint
            raise BadInput(f"unexpected {self.file!r}: give a file of jobs, or -- COMMAND, but not both{hint}")
        if self.file:
            return read_jobs(self._input, check_fields(fields))
        if not self.command:
            raise BadInput("give a file of jobs, or - for stdin, or a command after --")
        from .hints.commands import command_notes

        for note in command_notes(self.command, is_sweep=bool(sweeps or self.params), is_array="array" in sweeps):
            self.notify(note)
        fields = {**fields, "command": list(self.command)}
        if not (sweeps or self.params):
            return iter([NewJob(completed(check_fields(fields), {}), "the command")])
        from .sweeps import sweep_jobs

        kind, value = next(iter(sweeps.items()), (None, ""))
        return sweep_jobs(kind, value, self.params, fields, self.notify)
