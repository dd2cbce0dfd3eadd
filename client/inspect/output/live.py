"""Reads the whole lines that running jobs have written, and later the rest of their output."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator

from ....config.errors import PilotqError
from ....model.records import JobRecord
from .reading import Outputs


class _Shown:
    """The part of one stream that has been handed out."""

    def __init__(self) -> None:
        self.size, self.digest, self.unended = 0, hashlib.sha256(), bytearray()


class _Run:
    def __init__(self, job: JobRecord) -> None:
        self.ticket, self.position = job.fields["run"], int(job.fields["log_from"])
        self.streams = defaultdict[int, _Shown](_Shown)


class LiveOutput:
    def __init__(self, outputs: Outputs) -> None:
        self._outputs, self._runs = outputs, dict[str, _Run]()

    def new_lines(self, job: JobRecord) -> Iterator[tuple[int, bytes]]:
        """Follows only the first run that it is asked about."""
        run = self._runs.get(job.id) or self._runs.setdefault(job.id, _Run(job))
        if run.ticket != job.fields["run"]:
            return
        for position, (stream, data) in self._outputs.written(job, run.position):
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
        run = self._runs.pop(job.id, None)
        shown, again = run.streams if run else defaultdict(_Shown), defaultdict[int, _Shown](_Shown)
        for stream, data in self._outputs.logged(job):
            repeated = data[: shown[stream].size - again[stream].size]
            again[stream].size += len(repeated)
            again[stream].digest.update(repeated)
            yield stream, data[len(repeated) :]
        if any(again[stream].digest.digest() != part.digest.digest() for stream, part in shown.items()):
            raise PilotqError(f"it ran again and wrote other lines; `pilotq logs {job.id}` has the right ones")
