"""A page of a batch's jobs, and the addresses that say which jobs a page lists."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from flask import url_for
from werkzeug.datastructures import MultiDict

from ..client.inspect.jobs import columns
from ..client.inspect.jobs.search import JobPage
from ..client.inspect.jobs.selection import Selection, parse_where
from ..client.inspect.jobs.stale import StaleJobs
from ..client.inspect.jobs.sweep import SweepColumn, SweepJob
from ..config.errors import BadInput
from ..model.printable import encodable
from .sweep_plots import Asked

_LONGEST_SEARCH = 1000
_CAUSE = re.compile("[0-9a-f]{12}")
_COMMA = re.compile(r"(?<!\\),")
_ALWAYS_SHOWN = ("name", "state", "reason", "exit_code", "attempts", "host", "elapsed", "ended")


@dataclass(frozen=True)
class JobList:
    batch: str
    query: Selection
    page: JobPage
    reasons: Mapping[str, str]
    columns: list[SweepColumn]
    values: Mapping[str, SweepJob]
    stale: StaleJobs
    asked: Asked

    def page_link(self, number: int) -> str:
        return self._link(self.query, page=str(number))

    def sort_link(self, column: str) -> str:
        # The address may have another of the column's names.
        return self._link(self.query.sorted_again(self.query.sort_columns[0] if column == self.sorted_by else column))

    def where_link(self, column: SweepColumn, value: Any) -> str | None:
        """Returns the address that keeps only the jobs with this value."""
        pair = column.key, columns.as_text(value)
        fits_an_address = "=" not in column.key and len(pair[1]) <= _LONGEST_SEARCH and encodable(pair[1]) == pair[1]
        if pair in self.query.where or not fits_an_address:
            return None
        others = [one for one in self.query.where if columns.column_key(one[0]) != columns.column_key(column.key)]
        return self._link(replace(self.query, where=(*others, pair)))

    @property
    def has_results(self) -> bool:
        return any(column.part == "results" for column in self.columns)

    @property
    def csv_link(self) -> str:
        return url_for("csv", batch=self.batch, **_given(_words(self.query)))

    @property
    def words(self) -> dict[str, Any]:
        return _words(self.query) | self.asked._asdict()

    @property
    def sorted_by(self) -> str | None:
        """Returns the key of the column that the list is sorted by. A job's own field has the key "job.FIELD"."""
        if not self.query.sort:
            return None
        key = columns.column_key(self.query.sort_columns[0])
        for column in self.columns:
            prefix, name = column.part.removesuffix("s"), columns.column_key(column.name)
            if key in (name, f"{prefix}.{name}", f"{prefix}_{name}"):
                return column.key
        field = columns.job_field(key)
        return field and f"job.{field}"

    @property
    def extra_field(self) -> str | None:
        """Returns the field that the list is sorted by, if it would otherwise have no column."""
        key = self.sorted_by or ""
        is_shown = key.removeprefix("job.") in _ALWAYS_SHOWN or any(column.key == key for column in self.columns)
        return None if is_shown else key.removeprefix("job.") or None

    @property
    def unknown_columns(self) -> list[str]:
        """Returns those in `where` that look like a slip, as none of the jobs that were looked at has them."""
        own = {columns.column_key(name) for column in self.columns for name in (column.key, column.name)}
        names = (name for name, _ in self.query.where if not columns.job_field(name))
        return [name for name in names if not any(columns.column_key(name).endswith(one) for one in own)]

    def _link(self, query: Selection, **more: str) -> str:
        return jobs_link(self.batch, query, **self.asked._asdict(), **more) + "#jobs"


def jobs_link(batch: str | None, query: Selection | None = None, **more: str) -> str:
    """Returns the address that lists these jobs. Without a batch, it lists the batches that have some."""
    words: dict[str, Any] = {"batch": batch} | (_words(query) if query is not None else {}) | more
    return url_for("jobs", **_given(words))


def read_asked(words: "MultiDict[str, str]") -> Asked:
    return Asked(*(words.get(name, "") for name in Asked._fields))


def read_query(words: "MultiDict[str, str]") -> Selection:
    def listed(name: str) -> tuple[str, ...]:
        return tuple(one.replace("\\,", ",") for one in _COMMA.split(words.get(name, "").strip()) if one)

    if len(search := words.get("search", "").strip()) > _LONGEST_SEARCH:
        raise BadInput(f"The search is too long; use at most {_LONGEST_SEARCH:,} characters.")
    if not all(map(_CAUSE.fullmatch, listed("cause"))):
        raise BadInput(f"Can't read the cause {words['cause'][:60]!r}. Follow a cause's link on the batch's page.")
    return Selection(
        states=tuple(state for state in listed("state") if state != "stale"),
        stale="stale" in listed("state"),
        names=tuple(filter(None, words.getlist("name"))),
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


def _given(words: Mapping[str, Any]) -> dict[str, Any]:
    return {name: word for name, word in words.items() if word}


def _words(query: Selection) -> dict[str, Any]:
    return {
        "search": query.search,
        "name": list(query.names),
        "state": ",".join([*query.states, *["stale"] * query.stale]),
        "exit_code": ",".join(map(str, query.exit_codes)),
        "reason": query.reason,
        "where": ["=".join(pair) for pair in query.where],
        "cause": ",".join(query.causes),
        "sort": ",".join(encodable(entry).replace(",", "\\,") for entry in query.sort),
    }
