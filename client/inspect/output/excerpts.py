"""Reads the end of a log, as text that is short enough for a screen."""

import json
import shlex
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ....config.errors import PilotqError, Unreachable
from ....model.output import Stream
from ....model.printable import plain, strip_codes
from ....model.records import BlockRecord, JobRecord
from ....model.text import format_size
from ...session import Session
from .reading import Outputs, attempt_of

_BYTES = 32 << 10
_COMMAND_LETTERS = 1000


class Excerpt(NamedTuple):
    text: str
    note: str | None = None  # This says why the text is incomplete.


def of_job(session: Session, job: JobRecord, stream: Stream, attempt: int | None = None) -> Excerpt:
    """Returns the end of the output of a job's latest run, or of an earlier `attempt`.

    If the log is unreadable, a failed job's stderr comes from the ledger.
    """
    is_stderr = stream is Stream.STDERR
    whole = shlex.join(["pilotq", "logs", job.id, *(["--stderr"] if is_stderr else [])])
    whole += f" --attempt {attempt}" if attempt else ""
    stored = job.fields.get("stderr", "") if is_stderr and not attempt else ""
    return _tail(lambda: Outputs(session).read(attempt_of(job, attempt), stream), whole, stored)


def of_block(session: Session, block: BlockRecord) -> Excerpt:
    return _tail(lambda: Outputs(session).of_block(block, follow=False), f"pilotq logs {block.id}", "")


def command_of(job: JobRecord) -> str:
    command = job.spec.get("command", "a Python call")
    line: str = command if isinstance(command, str) else shlex.join(command)
    # A command must be shown as it is, so its control characters are written out rather than removed.
    line = plain(line)
    return line if len(line) <= _COMMAND_LETTERS else f"{line[:_COMMAND_LETTERS]} ..."


def result_of(job: JobRecord) -> str | None:
    """Returns the job's result as indented JSON, or None if it wrote none."""
    return json.dumps(job.to_json()["result"], indent=2, ensure_ascii=False) if "result" in job.fields else None


def _tail(pieces: Callable[[], Iterable[bytes]], whole: str, fallback: str) -> Excerpt:
    kept, size = b"", 0
    try:
        for piece in pieces():
            kept, size = (kept + piece[-_BYTES:])[-_BYTES:], size + len(piece)
    except Unreachable:
        raise
    except (PilotqError, OSError) as error:
        return Excerpt(strip_codes(fallback), str(error))
    note = f"the last {format_size(_BYTES)} of {format_size(size)}; for all: {whole}" if size > _BYTES else None
    return Excerpt(strip_codes(kept.decode(errors="replace")), note)
