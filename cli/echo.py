"""Prints an ended job's output."""

import contextlib
import functools
import sys
from typing import TYPE_CHECKING

from ..client.inspect.output.joining import SubmittedOrder, tagged
from ..client.session import Session
from ..config.errors import PilotqError
from ..model.output import Stream
from ..model.records import JobRecord
from .common import say

if TYPE_CHECKING:
    from ..client.inspect.output.live import LiveOutput


class Echo:
    """With `tag`, each line starts with its job's name."""

    def __init__(self, session: Session, batch: str, *, keep_order: bool = False, tag: bool = False) -> None:
        self._session, self._tags = session, tag
        self.has_gaps = False  # Some output could not be read, so the command must not exit with 0.
        self.order = SubmittedOrder(session, batch) if keep_order else None
        self._shown: dict[str, int] = {}

    def show(self, job: JobRecord, tag: bytes = b"") -> int:
        """Returns how many bytes the job wrote."""
        tag = job.id.partition("/")[2].encode() + b"\t" if self._tags else tag
        size, within_line = self._shown.pop(job.id, 0), dict[int, bool]()
        try:
            for stream, data in self.output.rest(job):
                if data:
                    _write(stream, tagged(data, tag, within_line=within_line.get(stream, False)))
                    size, within_line[stream] = size + len(data), not data.endswith(b"\n")
        except PilotqError as error:
            say(f"the output of {job.id} can't be shown: {error}")
            self.has_gaps = True
        for stream in filter(within_line.get, within_line) if self._tags else ():
            _write(stream, b"\n")
        return size

    def show_new_lines(self, job: JobRecord, tag: bytes) -> None:
        """Prints what a running job has written so far. `show` prints the rest, and reports what can't be read."""
        with contextlib.suppress(PilotqError):
            for stream, lines in self.output.new_lines(job):
                _write(stream, tagged(lines, tag, within_line=False))
                self._shown[job.id] = self._shown.get(job.id, 0) + len(lines)

    @functools.cached_property
    def output(self) -> "LiveOutput":
        from ..client.inspect.output.live import LiveOutput
        from ..client.inspect.output.reading import Outputs

        return LiveOutput(Outputs(self._session))


def _write(stream: int, data: bytes) -> None:
    target = (sys.stdout if stream == Stream.STDOUT else sys.stderr).buffer
    target.write(data)
    target.flush()
