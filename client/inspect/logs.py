"""Joins the output of selected jobs."""

from collections.abc import Iterable, Iterator, Sequence

from ...model.output import Stream
from ...model.records import JobRecord
from ..selection import Selected, Selection, Target
from ..session import Session
from .output import Outputs, attempt_of


def job_logs(
    session: Session,
    target: Target,
    selection: Selection,
    streams: Sequence[Stream],
    *,
    follow: bool = False,
    tag: bool = False,
    attempt: int | None = None,
) -> Iterator[bytes]:
    outputs, selected, is_empty = Outputs(session), Selected(session.reader, target, selection), True
    is_one = isinstance(target, JobRecord)
    for job in [target] if isinstance(target, JobRecord) and not selection else selected:
        if is_one or int(job.fields.get("attempts", 0)) >= (attempt or 0):
            run, is_empty = attempt_of(job, attempt), False
            pieces = outputs.follow(run, streams) if follow and run is job else outputs.read_streams(run, streams)
            yield from tagged(pieces, job.id.partition("/")[2]) if tag else pieces
    if is_empty:
        has_jobs = attempt and next(iter(selected), None)
        session.warn(f"none of the jobs has had an attempt {attempt}" if has_jobs else selected.why_none())


def tagged(pieces: Iterable[bytes], tag: str) -> Iterator[bytes]:
    """Puts the tag and a tab before each line, and ends the last line."""
    prefix, at_start = tag.encode(errors="replace") + b"\t", True
    for data in filter(None, pieces):
        yield prefix * at_start + data[:-1].replace(b"\n", b"\n" + prefix) + data[-1:]
        at_start = data.endswith(b"\n")
    if not at_start:
        yield b"\n"
