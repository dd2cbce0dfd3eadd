"""Holds a submission on the submitter's own disk, so that all of it can be checked in constant memory."""

import graphlib
import hashlib
import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import msgspec

from ...config import limits
from ...config.errors import BadInput
from ...config.jobs.fields import Spec
from ...config.jobs.placement import ShapeClassifier
from ...config.jobs.program import program_of
from ...config.jobs.streams import written_paths
from ...model.printable import encodable
from ...model.stage import MOST_STAGES, Stage
from .dependencies.stages import mark_stages
from .submission import CHUNK, Hold, NewScript

_AFTER_SHOWN = 20
_ENCODE = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode
_QUICK_ENCODE = msgspec.json.Encoder(order="sorted").encode
_AFTER = ("after", "after_any", "after_failure")  # These are in the order of `Needs`. Only scripts have the last.
# `link` has a parent only for a job of the same submission. `found` has those of the other entries.
_TABLES = """
pragma journal_mode = off;
create table job (name text, spec text, shape text, reply text, origin text, stage text, known integer default 0);
create table written (path blob primary key, name text, origin text) without rowid;
"""
_FIRST_DUPLICATE = """
select name, origin, earlier from (
    select rowid, name, origin, lag(origin) over (partition by name order by rowid) as earlier from job
) where earlier is not null order by rowid limit 1
"""
_LINK_TABLES = """
create table link (
    child integer, mention text, any_outcome integer, parent text, primary key (child, mention, any_outcome)
) without rowid;
create table found (
    mention text, asked_any integer, parent text, any_outcome integer, primary key (mention, asked_any, parent)
) without rowid;
create view resolved as
    select child, coalesce(link.parent, found.parent) as parent,
        coalesce(found.any_outcome, link.any_outcome) as any_end
    from link left join found on found.mention = link.mention and asked_any = link.any_outcome;
"""


class Known(IntEnum):
    """How a job compares with the one that the batch has under its name."""

    NEW = 0
    CHANGED = 1
    SAME = 2  # Its parents stay as they are.


NEW_LINKS = f"link join job on job.rowid = child where known <= {Known.CHANGED:d}"


class NewJob(NamedTuple):
    spec: Spec  # It has already been checked and completed.
    origin: str  # Error messages show this, such as "jobs.txt, line 7".
    reply: str | None = None
    script: NewScript | None = None
    hold: Hold = Hold()  # All the jobs of a submission have the same.


def _as_json(spec: Spec) -> str:
    try:
        text = _QUICK_ENCODE(spec)
    except UnicodeEncodeError:
        return _ENCODE(spec)
    # Only the standard library writes ASCII, which keeps the bytes of a file's name that are not UTF-8.
    return text.decode() if text.isascii() else _ENCODE(spec)


class Spool:
    """Each job has a row in `job`, and one in `link` for each entry of its `after` and `after_any`."""

    def __init__(self, batch: str, new_jobs: Iterable[NewJob], classifier: ShapeClassifier) -> None:
        self._batch, self.classifier = batch, classifier
        self._database = sqlite3.connect("")  # SQLite uses a temporary file, but only once its cache is full.
        self._database.executescript(_TABLES)
        self._links: list[tuple[int, str, int]] = []
        self.has_links = self._is_marked = False
        self.size = 0
        self.script: NewScript | None = None
        self.hold = Hold()
        self.stages: dict[str, Stage] = {}
        try:
            self._database.executemany("insert into job values (?, ?, ?, ?, ?, ?, 0)", self._rows(new_jobs))
            self._store_links()
            self.rows("create unique index by_name on job (name)")  # This is quicker than keeping it up row by row.
        except sqlite3.IntegrityError:
            name, origin, first = next(self.rows(_FIRST_DUPLICATE))
            raise BadInput(f"{origin}: the name {name!r} is already taken ({first}); names must be unique") from None
        except sqlite3.OperationalError as error:
            raise BadInput(f"the jobs could not be held in a temporary file: {error}; set $TMPDIR") from None
        if self.has_links:
            self._refuse_cycles()
            self.stages = mark_stages(self._database, batch, self.size)

    def rows(self, query: str, *values: Any) -> Iterator[Any]:
        return self._database.execute(query, values)

    def chunks(self, query: str) -> Iterator[list[Any]]:
        cursor = self._database.execute(query)
        return iter(lambda: cursor.fetchmany(CHUNK), [])

    def change(self, statement: str, rows: Iterable[Any]) -> None:
        self._database.executemany(statement, rows)

    def close(self) -> None:
        self._database.close()

    def mark(self, marks: list[tuple[int, int]]) -> None:
        """Takes pairs of `Known` and a job's row."""
        self._is_marked = True
        self.change("update job set known = ? where rowid = ?", marks)

    def forget_marks(self) -> None:
        if self._is_marked:
            self.rows("update job set known = 0")

    def link_chunks(self) -> Iterator[list[Any]]:
        """Yields the links of new and changed jobs, as the child's name, the parent's id and `any_outcome`."""
        query = (
            f"select name, parent, any_end from resolved join job on job.rowid = child where known <= {Known.CHANGED:d}"
        )
        return self.chunks(query) if self.has_links else iter(())

    def _rows(self, new_jobs: Iterable[NewJob]) -> Iterator[tuple[str, str, str, str | None, str, str]]:
        for number, (spec, given_origin, reply, script, hold) in enumerate(new_jobs, 1):
            self.size, self.script, self.hold = number, script, hold
            origin = encodable(given_origin)
            name, text = self._encoded(number, spec, origin)
            try:
                if number > limits.BATCH_JOBS:
                    raise BadInput(f"a batch may have at most {limits.BATCH_JOBS:,} jobs; use several")
                if len(text) > limits.JOB_BYTES:
                    raise BadInput("a job may take at most 1M; pass large data in files")
                shape_key = self.classifier.shape_key(spec)
            except BadInput as error:
                raise BadInput(f"{origin}: {error}") from None
            program = self._program(spec)
            yield name, text, shape_key, reply, origin, program

    def _program(self, spec: Spec) -> str:
        """Without dependencies, each program is a stage."""
        if (program := program_of(spec)) not in self.stages:
            program = program if len(self.stages) < MOST_STAGES - 1 else ""
            self.stages[program] = Stage(program, program)
        return program

    def _encoded(self, number: int, spec: Spec, origin: str) -> tuple[str, str]:
        name = spec.pop("name", None) or str(number)
        if "stdout" in spec or "stderr" in spec:
            self._refuse_shared_file(name, spec, origin)
        if "after" in spec or "after_any" in spec:
            spec = self._with_links_noted(number, spec)
        return name, _as_json(spec)

    def _with_links_noted(self, number: int, spec: Spec) -> Spec:
        for any_outcome, field in enumerate(_AFTER):
            if field in spec:
                self._links += ((number, mention, any_outcome) for mention in spec[field])
                spec = _shortened(spec, field)
        if len(self._links) > 10 * CHUNK:
            self._store_links()
        return spec

    def _refuse_shared_file(self, name: str, spec: Spec, origin: str) -> None:
        """Each job empties its file as it starts. That is surely meant only if it runs after the job that wrote it."""
        for path in written_paths(spec, f"{self._batch}/{name}"):
            key = os.fsencode(path)
            if self._database.execute("insert or ignore into written values (?, ?, ?)", (key, name, origin)).rowcount:
                continue
            other, where = next(self.rows("select name, origin from written where path = ?", key))
            if other != name and not {other, f"{self._batch}/{other}"} & {
                *spec.get("after", ()),
                *spec.get("after_any", ()),
            }:
                raise BadInput(
                    f"{origin}: the job {name} would overwrite {path}, which the job {other} writes too ({where}). "
                    "Put {name} in the file's name, or leave the file out and read all the output with `pilotq logs`"
                )
            self.rows("replace into written values (?, ?, ?)", key, name, origin)

    def _store_links(self) -> None:
        if not self._links:
            return
        for statement in () if self.has_links else _LINK_TABLES.split(";")[:-1]:
            self.rows(statement)
        self.has_links = True
        self.change("insert or ignore into link values (?, ?, ?, null)", self._links)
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


def _shortened(spec: Spec, field: str) -> Spec:
    """Cuts a long list of parents short and adds its digest, which is enough to notice that it has changed."""
    after = sorted(set(spec[field]))
    if len(after) <= _AFTER_SHOWN:
        return spec | {field: after}
    return spec | {field: after[:_AFTER_SHOWN], f"{field}_digest": hashlib.sha256(_ENCODE(after).encode()).hexdigest()}
