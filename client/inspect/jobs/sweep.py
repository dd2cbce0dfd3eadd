"""A table of jobs with a column for each of their parameters and results."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ....ledger.reader import PAGE, Reader
from ....model.records import JobRecord
from ....model.states import JobState
from . import columns

_FIELDS = ("spec", "result", "progress", "started", "ended")
_MOST_COLUMNS = 100


class SweepJob(NamedTuple):
    id: str
    state: JobState
    params: Mapping[str, Any]
    results: Mapping[str, Any]  # Its progress stands in for a result that it lacks, as it does when jobs are sorted.
    elapsed: float | None

    @classmethod
    def of(cls, job: JobRecord) -> "SweepJob":
        fields = job.fields
        results = values_in(fields.get("progress"), "progress") | values_in(fields.get("result"), "result")
        params = dict(job.spec.get("params", ())) if "spec" in fields else {}
        return cls(job.id, job.state, params, results, job.elapsed(None))

    @property
    def name(self) -> str:
        return self.id.partition("/")[2]


class SweepColumn(NamedTuple):
    title: str
    key: str  # This is its name for sorting and selecting.
    part: str  # This is "params", "results" or "job".
    name: str

    def value(self, job: SweepJob) -> Any:
        return getattr(job, self.name) if self.part == "job" else getattr(job, self.part).get(self.name)


NAME = SweepColumn("name", "job.name", "job", "name")
ELAPSED = SweepColumn("seconds run", "job.elapsed", "job", "elapsed")


@dataclass(frozen=True)
class Sweep:
    jobs: list[SweepJob]
    params: list[SweepColumn]
    results: list[SweepColumn]

    @classmethod
    def read(cls, reader: Reader, ids: list[str]) -> "Sweep":
        pages = (reader.job_fields(ids[start : start + PAGE], _FIELDS) for start in range(0, len(ids), PAGE))
        jobs = [SweepJob.of(job) for page in pages for job in page]
        return cls(jobs, *columns_of(jobs))

    @property
    def columns(self) -> list[SweepColumn]:
        return [*self.params, *self.results]

    def varying(self, among: Iterable[SweepColumn]) -> list[SweepColumn]:
        """Returns the columns that have several values, those with the most first."""
        counts = {one: len({columns.as_text(one.value(job)) for job in self.jobs} - {""}) for one in among}
        return sorted((one for one in counts if counts[one] > 1), key=lambda one: -counts[one])


def values_in(text: str | None, name: str) -> dict[str, Any]:
    """Takes the JSON of a result or of progress. Any value but an object gets the column `name`."""
    value = json.loads(text) if text else None
    return value if isinstance(value, dict) else {} if value is None else {name: value}


def columns_of(jobs: Sequence[SweepJob]) -> tuple[list[SweepColumn], list[SweepColumn]]:
    """Returns the columns of the jobs' parameters, and those of their results."""
    params = list(dict.fromkeys(name for job in jobs for name in job.params))[:_MOST_COLUMNS]
    results = list(dict.fromkeys(name for job in jobs for name in job.results))[:_MOST_COLUMNS]
    hidden = set(map(columns.column_key, params))
    return (
        [_column("param", "params", name, is_hidden=False) for name in params],
        [_column("result", "results", name, is_hidden=columns.column_key(name) in hidden) for name in results],
    )


def _column(prefix: str, part: str, name: str, *, is_hidden: bool) -> SweepColumn:
    # Where a job lacks the value, a bare name such as `host` would fall back on the job's own field.
    is_ambiguous = columns.job_field(name) and name not in ("result", "progress")
    needs_prefix = is_hidden or is_ambiguous or name.startswith("-") or not name.strip()
    key = f"{prefix}.{name}" if needs_prefix else name
    return SweepColumn(key, key, part, name)
