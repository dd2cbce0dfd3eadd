"""A page of a batch's jobs, and the addresses that say which jobs a page lists."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from flask import url_for
from werkzeug.datastructures import MultiDict

from ..client.inspect.jobs.search import JobPage
from ..client.inspect.jobs.selection import Selection, parse_where
from ..config.errors import BadInput

_LONGEST_SEARCH = 1000
_CAUSE = re.compile("[0-9a-f]{12}")


@dataclass(frozen=True)
class JobList:
    batch: str
    query: Selection
    page: JobPage
    reasons: Mapping[str, str]

    def page_link(self, number: int) -> str:
        return jobs_link(self.batch, self.query, page=str(number))

    def sort_link(self, column: str) -> str:
        return jobs_link(self.batch, self.query.sorted_again(column))

    @property
    def words(self) -> dict[str, Any]:
        return _words(self.query)


def jobs_link(batch: str | None, query: Selection | None = None, **more: str) -> str:
    """Returns the address that lists these jobs. Without a batch, it lists the batches that have some."""
    words: dict[str, Any] = {"batch": batch} | (_words(query) if query is not None else {}) | more
    return url_for("jobs", **{name: word for name, word in words.items() if word})


def read_query(words: "MultiDict[str, str]") -> Selection:
    def listed(name: str) -> tuple[str, ...]:
        return tuple(one for one in words.get(name, "").strip().split(",") if one)

    if len(search := words.get("search", "").strip()) > _LONGEST_SEARCH:
        raise BadInput(f"The search is too long; use at most {_LONGEST_SEARCH:,} characters.")
    if not all(map(_CAUSE.fullmatch, listed("cause"))):
        raise BadInput(f"Can't read the cause {words['cause'][:60]!r}. Follow a cause's link on the batch's page.")
    return Selection(
        states=listed("state"),
        exit_codes=tuple(read_number("exit code", code, least=0) for code in listed("exit_code")),
        reason=words.get("reason") or None,
        where=parse_where([text for text in words.getlist("where") if text.strip()]),
        search=search,
        causes=listed("cause"),
        sort=listed("sort"),
    )


def read_number(name: str, text: str, least: int = 1) -> int:
    if not re.fullmatch("[0-9]{1,18}", text.strip()) or int(text) < least:
        raise BadInput(f"Can't read the {name} {text[:60]!r}. Give a whole number, from {least} on.")
    return int(text)


def _words(query: Selection) -> dict[str, Any]:
    return {
        "search": query.search,
        "state": ",".join(query.states),
        "exit_code": ",".join(map(str, query.exit_codes)),
        "reason": query.reason,
        "where": ["=".join(pair) for pair in query.where],
        "cause": ",".join(query.causes),
        "sort": ",".join(query.sort),
    }
