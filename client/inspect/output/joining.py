"""Joins the output of selected jobs."""

from collections.abc import Iterable, Iterator, Sequence

from ....model.output import Stream
from ....model.records import JobRecord
from ...session import Session
from ..jobs.listing import Selected, Target
from ..jobs.selection import Selection
from .reading import Outputs, attempt_of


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
    outputs, selected, is_empty = Outputs(session), Selected(session, target, selection), True
    is_one = isinstance(target, JobRecord)
    for job in [target] if isinstance(target, JobRecord) and not selection else selected:
        if is_one or int(job.fields.get("attempts", 0)) >= (attempt or 0):
            run, is_empty = attempt_of(job, attempt), False
            pieces = outputs.follow(run, streams) if follow and run is job else outputs.read_streams(run, streams)
            yield from _tagged_lines(pieces, job.id.partition("/")[2]) if tag else pieces
    if is_empty:
        has_jobs = attempt and next(iter(selected), None)
        session.warn(f"none of the jobs has had an attempt {attempt}" if has_jobs else selected.why_none())


def _tagged_lines(pieces: Iterable[bytes], tag: str) -> Iterator[bytes]:
    """Puts the tag and a tab before each line, and ends the last line."""
    within_line = False
    for data in filter(None, pieces):
        yield tagged(data, tag.encode() + b"\t", within_line=within_line)
        within_line = not data.endswith(b"\n")
    if within_line:
        yield b"\n"


class SubmittedOrder:
    """Holds an ended job back until all those before it have ended."""

    def __init__(self, session: Session, batch: str) -> None:
        pages = session.with_retry(lambda: list(session.reader.member_pages(batch)))
        self._ids = [job_id for page in reversed(pages) for job_id in reversed(page)]
        self._held: dict[str, JobRecord] = {}

    def add(self, jobs: Iterable[JobRecord]) -> list[JobRecord]:
        """Returns the jobs whose turn has come."""
        self._held |= {job.id: job for job in jobs}
        due = []
        while self._ids and self._ids[-1] in self._held:
            due.append(self._held.pop(self._ids.pop()))
        return due

    @property
    def awaited(self) -> str | None:
        """Returns the job whose turn is next."""
        return self._ids[-1] if self._ids else None

    def rest(self) -> list[JobRecord]:
        """Returns the jobs that are still held back, as when some before them will never end."""
        due = [self._held.pop(job_id) for job_id in reversed(self._ids) if job_id in self._held]
        return [*due, *self._held.values()]


def tagged(data: bytes, tag: bytes, *, within_line: bool) -> bytes:
    """Puts the tag before each line that starts in this piece of a stream."""
    return (b"" if within_line else tag) + data[:-1].replace(b"\n", b"\n" + tag) + data[-1:] if tag else data
