"""Prints what calls print, as it would appear from the workers of a `ProcessPoolExecutor`."""

import contextlib
import sys
import time
from collections.abc import Container, Iterable

from ..client.inspect.output.live import LiveOutput
from ..client.inspect.output.reading import Outputs
from ..client.session import Session
from ..config.errors import PilotqError
from ..model.output import Stream
from ..model.records import JobRecord

_LOOK_SECONDS = 1.0


class Echo:
    def __init__(self, session: Session, batch: str) -> None:
        self._reader, self._batch = session.reader, batch
        self._output = LiveOutput(Outputs(session), repeats_runs=True)
        self._next_look = time.monotonic() + _LOOK_SECONDS

    def running(self, names: Container[str]) -> None:
        """With very many calls it looks less often, so that it takes at most a twentieth of the time."""
        if (began := time.monotonic()) < self._next_look:
            return
        with contextlib.suppress(PilotqError):
            for job in self._reader.running_jobs():
                if job.batch == self._batch and job.id.partition("/")[2] in names:
                    _write(self._output.new_lines(job))
        self._next_look = began + max(20 * (time.monotonic() - began), _LOOK_SECONDS)

    def ended(self, job: JobRecord) -> None:
        if "printed" in job.fields:
            _write(self._output.rest(job))
        else:
            self._output.drop(job)


def _write(pieces: Iterable[tuple[int, bytes]]) -> None:
    """A closed terminal or an unreadable log must not fail the call, whose value is safe."""
    with contextlib.suppress(PilotqError, OSError, ValueError, AttributeError):
        for stream, data in pieces:
            target = sys.stdout if stream == Stream.STDOUT else sys.stderr
            target.flush()
            if hasattr(target, "buffer"):
                target.buffer.write(data)
            else:
                target.write(data.decode(errors="replace"))
            target.flush()
