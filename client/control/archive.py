"""Implements `archive`, which moves or copies a finished batch from the ledger to an SQLite file."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...config.errors import BadInput, PilotqError
from ...model.output import Stream
from ...model.printable import encodable
from ...model.records import BatchRecord, JobRecord
from ...model.states import JobState
from ..inspect.jobs.export import command_line
from ..inspect.output.reading import Outputs
from ..inspect.output.values import pickled_value
from ..inspect.usage import usage
from ..provenance import tables
from ..session import Session
from . import changing

_APPLICATION_ID = 0x70696C71  # SQLite keeps this in the file's header.
_BUSY_SECONDS = 600.0
_TABLES = f"""
pragma application_id = {_APPLICATION_ID};
pragma user_version = 1;
create table if not exists batches (name text primary key, created real, ended real, total integer, usage text);
create table if not exists jobs (
    batch text, name text, id text primary key, state text, exit_code integer, attempts integer, requeues integer,
    site text, block text, host text, started real, ended real, max_rss integer, reason text, cpu_time real,
    elapsed real, command text, cores integer, memory integer, gpus real, nodes integer, time real, priority integer,
    uses text, params text, result text, spec text, stdout blob, stderr blob, value blob
);
create table if not exists earlier_runs (
    batch text, id text, attempt integer, block text, host text, started real, ended real, outcome text,
    stdout blob, stderr blob
)
"""


def archive(session: Session, batch: BatchRecord, path: Path, *, keep: bool = False) -> None:
    """The batch is forgotten only once all of it is safe on disk. A file may hold several batches."""
    if batch.unfinished:
        raise BadInput(f"the batch {batch.name} is not finished; wait for it, or `pilotq cancel {batch.name}`")
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise BadInput(f"{path} can't be written; name a file in a folder that exists")
    changing.await_stops(session, batch.name)
    batch = session.batch(batch.name)
    try:
        with _opened(path) as database:
            with _transaction(database):
                _write(database, session, batch, path)
            try:
                if not keep:
                    changing.forget(session, batch, if_unchanged=True)
            except BadInput:
                with _transaction(database):
                    _delete(database, batch)
                raise
    except (sqlite3.Error, OverflowError) as error:
        raise BadInput(f"{path}: {error}; name another file. The batch is still there") from None


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    """A new file that gets no batch is removed again. SQLite refuses another command's writes to a removed file."""
    if is_new := not path.exists():
        path.touch(0o600)
    with contextlib.closing(sqlite3.connect(path, _BUSY_SECONDS, isolation_level=None)) as database:
        if path.stat().st_size and database.execute("pragma application_id").fetchone() != (_APPLICATION_ID,):
            raise BadInput(f"{path} is another program's database; name a new file, or one that `pilotq archive` wrote")
        try:
            yield database
        finally:
            with contextlib.suppress(sqlite3.Error), _transaction(database):
                has_tables = database.execute("select 1 from sqlite_master where name = 'batches'").fetchone()
                if is_new and not (has_tables and database.execute("select 1 from batches").fetchone()):
                    os.unlink(path)


@contextlib.contextmanager
def _transaction(database: sqlite3.Connection) -> Iterator[None]:
    with database:
        database.execute("begin immediate")
        yield


def _delete(database: sqlite3.Connection, batch: BatchRecord) -> None:
    database.execute("delete from batches where name = ?", [batch.name])
    for table in ("jobs", "earlier_runs", "runs", "variables", "files"):
        database.execute(f"delete from {table} where batch = ?", [batch.name])


def _write(database: sqlite3.Connection, session: Session, batch: BatchRecord, path: Path) -> None:
    for statement in (*_TABLES.split(";"), *tables.TABLES.split(";")):
        database.execute(statement)
    if "progress" not in (row[1] for row in database.execute("pragma table_info(jobs)").fetchall()):
        database.execute("alter table jobs add column progress text")  # An earlier release's archive lacks it too.
    stored = database.execute("select created from batches where name = ?", [batch.name]).fetchone()
    if stored and stored != (batch.number("created"),):  # An earlier copy of the same batch is replaced.
        raise BadInput(f"{path} already holds another batch named {batch.name}; name another file")
    _delete(database, batch)

    summary, outputs = batch.to_json(), Outputs(session)
    values = [*map(summary.get, ("name", "created", "ended", "total")), json.dumps(usage(session.reader, batch))]
    database.execute("insert into batches values (?, ?, ?, ?, ?)", values)
    columns = ", ".join(f":{row[1]}" for row in database.execute("pragma table_info(jobs)"))
    written, has_own_files, runs = 0, False, tables.RunTables(database, session, batch.name)
    for job in _jobs(session, batch, runs):
        try:
            database.execute(f"insert into jobs values ({columns})", _row(job, runs.spec(job), outputs))
            runs.add(job)
            database.executemany("insert into earlier_runs values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", _runs(job, outputs))
        except PilotqError as error:
            raise PilotqError(
                f"the output of {job.id} can't be read: {error}. Nothing was archived or deleted; "
                f"make it readable, or give it up with `pilotq forget {job.id}`"
            ) from None
        written += 1
        has_own_files |= "stdout" in job.spec or "stderr" in job.spec
    # Once a job is forgotten, its output may be erased, and so may have been read as zeros.
    if written != batch.total or session.reader.batch(batch.name) != batch:
        raise BadInput(f"the batch {batch.name} has changed meanwhile; run the command again")
    if has_own_files:
        session.notify("output that jobs wrote to files of their own stays in those files, and is not in the archive")


def _jobs(session: Session, batch: BatchRecord, runs: tables.RunTables) -> Iterator[JobRecord]:
    for page in map(session.reader.jobs, session.reader.member_pages(batch.name)):
        runs.load(page)
        yield from page


def _row(job: JobRecord, spec: dict[str, object], outputs: Outputs) -> dict[str, Any]:
    row = job.to_json() | {"batch": job.batch}
    texts = {name: json.dumps(row[name]) for name in ("uses", "params", "result", "progress") if row[name] is not None}
    row |= texts | {"spec": json.dumps(spec), "command": command_line(row["command"])}
    row |= {name: encodable(text) for name, text in row.items() if type(text) is str}
    row["stdout"], row["stderr"] = _streams(job, outputs)
    row["value"] = pickled_value(job, outputs) if job.state is JobState.DONE and "value" in job.fields else None
    return row


def _runs(job: JobRecord, outputs: Outputs) -> Iterator[tuple[Any, ...]]:
    for run in job.earlier_runs:
        record = run.attempt and job.at_attempt(run.attempt)
        streams = _streams(record, outputs) if record else (None, None)
        yield job.batch, job.id, run.attempt, run.block, run.host, run.started, run.ended, run.outcome.value, *streams


def _streams(job: JobRecord, outputs: Outputs) -> tuple[bytes | None, ...]:
    """A stream that went to a file of its own is None."""
    logged = [stream for stream in (Stream.STDOUT, Stream.STDERR) if stream.name.lower() not in job.spec]
    pieces = list(outputs.logged(job)) if logged else []
    return tuple(
        b"".join(data for kind, data in pieces if kind == stream) if stream in logged else None
        for stream in (Stream.STDOUT, Stream.STDERR)
    )
