"""Reads the whole lines that running jobs have written, and later the rest of their output."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator

from ....config.errors import PilotqError
from ....model.output import END_OF_OUTPUT, Stream
from ....model.records import JobRecord
from .reading import Outputs

_PRINTED = (Stream.STDOUT, Stream.STDERR)


class _Shown:
    """The part of one stream that has been handed out."""

    def __init__(self) -> None:
        self.size, self.digest, self.unended = 0, hashlib.sha256(), bytearray()


class _Run:
    def __init__(self, job: JobRecord) -> None:
        self.ticket, self.position = job.fields["run"], int(job.fields["log_from"])
        self.streams = defaultdict[int, _Shown](_Shown)
        self.is_over = False


class LiveOutput:
    """It follows only a job's first run, unless `repeats_runs` is set. It leaves out the traceback of a Python call."""

    def __init__(self, outputs: Outputs, *, repeats_runs: bool = False) -> None:
        self._outputs, self._repeats_runs, self._runs = outputs, repeats_runs, dict[str, _Run]()

    def new_lines(self, job: JobRecord) -> Iterator[tuple[int, bytes]]:
        run = self._runs[job.id] = self._run_of(job) or _Run(job)
        if run.ticket != job.fields["run"]:
            return
        for position, (stream, data) in self._outputs.written(job, run.position):
            run.is_over |= (stream, data) == END_OF_OUTPUT
            if run.is_over:
                return
            run.position, shown = position, run.streams[stream]
            head, newline, tail = data.rpartition(b"\n")
            if newline:
                lines, shown.unended = bytes(shown.unended) + head + newline, bytearray()
                shown.size += len(lines)
                shown.digest.update(lines)
                yield stream, lines
            shown.unended += tail

    def rest(self, job: JobRecord) -> Iterator[tuple[int, bytes]]:
        """Yields what an ended job wrote after those lines. Raises if its last run did not begin with them."""
        run = self._run_of(job)
        self.drop(job)
        shown, again = run.streams if run else defaultdict(_Shown), defaultdict[int, _Shown](_Shown)
        for stream, data in itertools.takewhile(END_OF_OUTPUT.__ne__, self._outputs.logged(job, _PRINTED)):
            repeated = data[: shown[stream].size - again[stream].size]
            again[stream].size += len(repeated)
            again[stream].digest.update(repeated)
            yield stream, data[len(repeated) :]
        if any(again[stream].digest.digest() != part.digest.digest() for stream, part in shown.items()):
            raise PilotqError(f"it ran again and wrote other lines; `pilotq logs {job.id}` has the right ones")

    def drop(self, job: JobRecord) -> None:
        self._runs.pop(job.id, None)

    def _run_of(self, job: JobRecord) -> _Run | None:
        run = self._runs.get(job.id)
        return None if run and self._repeats_runs and run.ticket != job.fields["run"] else run
