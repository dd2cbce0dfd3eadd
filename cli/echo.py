"""Prints an ended job's output."""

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
    from ..client.inspect.output.reading import Outputs


class Echo:
    """With `tag`, each line starts with its job's name."""

    def __init__(self, session: Session, batch: str, *, keep_order: bool = False, tag: bool = False) -> None:
        self._session, self._tags = session, tag
        self.has_gaps = False  # Some output could not be read, so the command must not exit with 0.
        self.order = SubmittedOrder(session, batch) if keep_order else None

    def show(self, job: JobRecord, tag: bytes = b"") -> int:
        """Returns how many bytes the job wrote."""
        tag = job.id.partition("/")[2].encode() + b"\t" if self._tags else tag
        size, within_line = 0, dict[int, bool]()
        try:
            for stream, data in self._outputs.logged(job):
                if data:
                    _write(stream, tagged(data, tag, within_line=within_line.get(stream, False)))
                    size, within_line[stream] = size + len(data), not data.endswith(b"\n")
        except PilotqError as error:
            say(f"the output of {job.id} can't be shown: {error}")
            self.has_gaps = True
        for stream in filter(within_line.get, within_line) if self._tags else ():
            _write(stream, b"\n")
        return size

    @functools.cached_property
    def _outputs(self) -> "Outputs":
        from ..client.inspect.output.reading import Outputs

        return Outputs(self._session)


def _write(stream: int, data: bytes) -> None:
    target = (sys.stdout if stream == Stream.STDOUT else sys.stderr).buffer
    target.write(data)
    target.flush()
