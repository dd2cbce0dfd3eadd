"""A page of a batch's jobs, with the addresses of the pages that its links lead to."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from flask import url_for

from ..client.inspect.jobs.job_query import JobQuery
from ..client.inspect.jobs.search import JobPage


@dataclass(frozen=True)
class JobList:
    batch: str
    query: JobQuery
    page: JobPage
    reasons: Mapping[str, str]

    def page_link(self, number: int) -> str:
        return jobs_link(self.batch, self.query, page=str(number))

    def sort_link(self, column: str) -> str:
        return jobs_link(self.batch, replace(self.query, sort=self.query.next_sort(column)))


def jobs_link(batch: str | None, query: JobQuery | None = None, **more: str) -> str:
    """Returns the address that lists these jobs. Without a batch, it lists the batches that have some."""
    words: dict[str, Any] = {"batch": batch} | asdict(query or JobQuery()) | more
    return url_for("jobs", **{name: word for name, word in words.items() if word})
