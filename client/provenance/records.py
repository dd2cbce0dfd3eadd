"""Reads runs' records from the ledger."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ...ledger.reader import PAGE, Reader
from ...model.records import JobRecord
from ...model.states import JobState
from ...provenance.record import WRITES, Files, Role, decode

_FIELDS = ("record", "site", "host", "started", "ended", "stage", "links", "context", "outgrown")
_MOST = 10 * PAGE


class Recorded(NamedTuple):
    """A job, and its latest run."""

    id: str
    state: JobState
    tokens: list[str]
    site: str = ""
    host: str = ""
    started: float = 0.0
    ended: float = 0.0
    stage: str = ""
    has_parents: bool = False
    context: str = ""
    is_outgrown: bool = False


class Records:
    """One batch's records. An entry that the ledger has lost is missing from `files` and `other`."""

    def __init__(self, reader: Reader, batch: str) -> None:
        self._reader, self.batch = reader, batch
        self.files: dict[str, Files] = {}
        self.other: dict[str, dict[str, Any]] = {}
        self._runs: dict[str, str] | None = None

    def jobs(self, pages: Iterable[list[str]] | None = None) -> list[Recorded]:
        """Returns those jobs that have a record, are outgrown or are running, by default of the whole batch."""
        found: list[Recorded] = []
        for page in self._reader.member_pages(self.batch) if pages is None else pages:
            jobs = self._reader.job_fields(page, _FIELDS)
            found += (recorded(job) for job in jobs if _has_run(job))
        self.load(token for job in found for token in job.tokens)
        return found

    def load(self, tokens: Iterable[str]) -> None:
        wanted = [token for token in set(tokens) if token not in self.files and token not in self.other]
        for start in range(0, len(wanted), _MOST):
            page = wanted[start : start + _MOST]
            for token, text in zip(page, self._reader.store.command("HMGET", self._key, *page), strict=True):
                if isinstance(entry := text and decode(token, text), Files):
                    self.files[token] = entry
                elif isinstance(entry, dict):
                    self.other[token] = entry

    def of_role(self, tokens: Iterable[str], role: Role) -> dict[str, Any]:
        return next((self.other.get(token, {}) for token in tokens if token[0] == role), {})

    def written(self, name: str = "") -> Iterator[tuple[str, Files]]:
        """Yields the entries of files that any run has written, and their tokens. `name` must occur in a path."""
        cursor, wanted = None, json.dumps(name)[1:-1]
        while cursor != "0":
            scan = ("MATCH", f"[{''.join(WRITES)}]*", "COUNT", _MOST)
            cursor, words = self._reader.store.command("HSCAN", self._key, cursor or 0, *scan)
            for token, text in zip(words[::2], words[1::2], strict=True):
                if wanted in text and isinstance(entry := decode(token, text), Files):
                    yield token, entry

    def earlier(self, job_id: str, attempt: int) -> dict[str, str | None]:
        """Returns the fields that the job had for that run, where it may have others now."""
        field = f"{attempt} {job_id}"
        text = (
            self._reader.store.get("hget", f"runs:{self.batch}", field) if self._runs is None else self._runs.get(field)
        )
        return {name: value or None for name, value in json.loads(text or "{}").items()}

    def load_earlier(self) -> dict[str, str]:
        if self._runs is None:
            self._runs = self._reader.store.get("hgetall", f"runs:{self.batch}")
        return self._runs or {}

    def earlier_tokens(self) -> Iterator[tuple[str, int, list[str]]]:
        """Yields the id, the attempt and the tokens of every earlier run."""
        for field, text in self.load_earlier().items():
            attempt, _, job_id = field.partition(" ")
            yield job_id, int(attempt), (json.loads(text).get("record") or "").split()

    @property
    def _key(self) -> str:
        return f"entries:{self.batch}"


def _has_run(job: JobRecord) -> bool:
    return "record" in job.fields or "outgrown" in job.fields or job.state is JobState.RUNNING


def recorded(job: JobRecord) -> Recorded:
    get = job.fields.get
    return Recorded(
        id=job.id,
        state=job.state,
        tokens=get("record", "").split(),
        site=get("site", ""),
        host=get("host", ""),
        started=float(get("started", 0)),
        ended=float(get("ended", 0)),
        stage=get("stage", ""),
        has_parents="links" in job.fields,
        context=get("context", ""),
        is_outgrown="outgrown" in job.fields,
    )
