"""Puts jobs' output into the order submitted, and marks its lines."""

from collections.abc import Iterable

from ...model.records import JobRecord
from ..session import Session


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

    def rest(self) -> list[JobRecord]:
        """Returns the jobs that are still held back, as when some before them will never end."""
        due = [self._held.pop(job_id) for job_id in reversed(self._ids) if job_id in self._held]
        return [*due, *self._held.values()]


def tagged(data: bytes, tag: bytes, *, within_line: bool) -> bytes:
    """Puts the tag before each line that starts in this piece of a stream."""
    return (b"" if within_line else tag) + data[:-1].replace(b"\n", b"\n" + tag) + data[-1:] if tag else data
