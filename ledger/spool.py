"""Holds a submission on the submitter's own disk, so that all of it can be checked in constant memory."""

import graphlib
import hashlib
import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..config import limits
from ..config.errors import BadInput
from ..config.jobs.fields import Spec
from ..config.jobs.placement import ShapeClassifier
from ..config.jobs.streams import written_paths
from .submission import CHUNK

_AFTER_SHOWN = 20
_ENCODE = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode
_TABLES = """
pragma journal_mode = off;
create table job (name text unique, spec text, shape text, reply text, origin text, known integer default 0);
create table link (child integer, mention text, parent text, primary key (child, mention)) without rowid;
create table written (path blob primary key, name text, origin text) without rowid;
"""


class NewJob(NamedTuple):
    spec: Spec  # It has already been checked and completed.
    origin: str  # Error messages show this, such as "jobs.txt, line 7".
    reply: str | None = None


class Spool:
    """Each job has a row in `job`, and one in `link` for each entry of its `after`."""

    def __init__(self, batch: str, new_jobs: Iterable[NewJob], classifier: ShapeClassifier) -> None:
        self._batch, self._classifier = batch, classifier
        self._database = sqlite3.connect("")  # SQLite uses a temporary file, but only once its cache is full.
        self._database.executescript(_TABLES)
        self._current = ("", "")
        self._links: list[tuple[int, str]] = []
        self.size = 0
        try:
            self._database.executemany("insert into job values (?, ?, ?, ?, ?, 0)", self._rows(new_jobs))
            self._store_links()
        except sqlite3.IntegrityError:
            name, origin = self._current
            (first,) = next(self.rows("select origin from job where name = ?", name))
            raise BadInput(f"{origin}: the name {name!r} is already taken ({first}); names must be unique") from None
        except sqlite3.OperationalError as error:
            raise BadInput(f"the jobs could not be held in a temporary file: {error}; set $TMPDIR") from None
        self._refuse_cycles()

    def rows(self, query: str, *values: Any) -> Iterator[Any]:
        return self._database.execute(query, values)

    def chunks(self, query: str) -> Iterator[list[Any]]:
        cursor = self._database.execute(query)
        return iter(lambda: cursor.fetchmany(CHUNK), [])

    def change(self, statement: str, rows: Iterable[Any]) -> None:
        self._database.executemany(statement, rows)

    def close(self) -> None:
        self._database.close()

    def _rows(self, new_jobs: Iterable[NewJob]) -> Iterator[tuple[str, str, str, str | None, str]]:
        for number, (spec, origin, reply) in enumerate(new_jobs, 1):
            self.size = number
            name = spec.pop("name", None) or str(number)
            if "stdout" in spec or "stderr" in spec:
                self._refuse_shared_file(name, spec, origin)
            if "after" in spec:
                self._links += ((number, mention) for mention in spec["after"])
                spec = _with_short_after(spec)
                if len(self._links) > 10 * CHUNK:
                    self._store_links()
            text = _ENCODE(spec)
            try:
                if number > limits.BATCH_JOBS:
                    raise BadInput(f"a batch may have at most {limits.BATCH_JOBS:,} jobs; use several")
                if len(text) > limits.JOB_BYTES:
                    raise BadInput("a job may take at most 1M; pass large data in files")
                shape_key = self._classifier.shape_key(spec)
            except BadInput as error:
                raise BadInput(f"{origin}: {error}") from None
            self._current = name, origin = name, origin.encode(errors="replace").decode()
            yield name, text, shape_key, reply, origin

    def _refuse_shared_file(self, name: str, spec: Spec, origin: str) -> None:
        """Each job empties its file as it starts. That is surely meant only if it runs after the job that wrote it."""
        for path in written_paths(spec, f"{self._batch}/{name}"):
            key = os.fsencode(path)
            other, where = next(self.rows("select name, origin from written where path = ?", key), (name, ""))
            if other != name and not {other, f"{self._batch}/{other}"} & set(spec.get("after", ())):
                raise BadInput(
                    f"{origin}: the job {name} would overwrite {path}, which the job {other} writes too ({where}). "
                    "Put {name} in the file's name, or leave the file out and read all the output with `pilotq logs`"
                )
            self.rows(
                "insert or replace into written values (?, ?, ?)", key, name, origin.encode(errors="replace").decode()
            )

    def _store_links(self) -> None:
        self.change("insert or ignore into link values (?, ?, null)", self._links)
        self._links.clear()

    def _refuse_cycles(self) -> None:
        own = f"{self._batch}/"
        self.rows("update link set parent = ? || mention where mention in (select name from job)", own)
        self.rows(
            "update link set parent = mention where parent is null and substr(mention, 1, ?2) = ?1 "
            "and substr(mention, ?2 + 1) in (select name from job)",
            *(own, len(own)),
        )
        edges = "from link join job on name = substr(parent, ?)"
        if not next(self.rows(f"select 1 {edges} where job.rowid >= child", len(own) + 1), None):
            return
        parents = defaultdict(list)
        for child, parent in self.rows(f"select child, job.rowid {edges}", len(own) + 1):
            parents[child].append(parent)
        try:
            graphlib.TopologicalSorter(parents).prepare()
        except graphlib.CycleError as error:
            jobs = [next(self.rows("select name, origin from job where rowid = ?", n)) for n in error.args[1][:-9:-1]]
            path = " after ".join(name for name, _ in jobs) + (" ..." if len(error.args[1]) > 8 else "")
            raise BadInput(f"{jobs[0][1]}: `after` is circular, so none of these could start: {path}") from None


def _with_short_after(spec: Spec) -> Spec:
    """Cuts a long `after` list short and adds its digest, which is enough to notice that it has changed."""
    after = sorted(set(spec["after"]))
    if len(after) <= _AFTER_SHOWN:
        return spec | {"after": after}
    return spec | {"after": after[:_AFTER_SHOWN], "after_digest": hashlib.sha256(_ENCODE(after).encode()).hexdigest()}
