"""Implements `archive`, which moves a finished batch from the ledger to an SQLite file."""

import contextlib
import json
import os
import sqlite3
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...config.errors import BadInput, PilotqError
from ...model.output import Stream
from ...model.records import BatchRecord, JobRecord
from ...model.states import JobState
from ...remote.errors import SiteError
from ..inspect.export import command_line
from ..inspect.output import Outputs
from ..inspect.usage import usage
from ..inspect.values import pickled_value
from ..session import Session
from . import changing

_APPLICATION_ID = 0x70696C71  # SQLite keeps this in the file's header.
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
"""


@dataclass
class _Gaps:
    """The output that is not in the archive."""

    has_own_files: bool = False
    unread: list[str] = field(default_factory=list)  # These are the errors.


def archive(session: Session, batch: BatchRecord, path: Path) -> None:
    """The batch is forgotten only once the file is safe on disk. A file may hold several batches."""
    if batch.unfinished:
        raise BadInput(f"the batch {batch.name} is not finished; wait for it, or `pilotq cancel {batch.name}`")
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise BadInput(f"{path} can't be written; name a file in a folder that exists")
    if is_new := not path.exists():
        path.touch(0o600)
    try:
        with contextlib.closing(sqlite3.connect(path)) as database:
            _prepare(database, path, batch)
            with database:
                _write(database, session, batch)
                if session.batch(batch.name) != batch:
                    raise BadInput(f"the batch {batch.name} has changed meanwhile; run the command again")
    except BaseException as error:
        if is_new:
            os.unlink(path)
        if isinstance(error, sqlite3.Error | OverflowError):
            raise BadInput(f"{path}: {error}; name another file. The batch is still there") from None
        raise
    changing.forget(session, batch)


def _prepare(database: sqlite3.Connection, path: Path, batch: BatchRecord) -> None:
    if path.stat().st_size and database.execute("pragma application_id").fetchone() != (_APPLICATION_ID,):
        raise BadInput(f"{path} is another program's database; name a new file, or one that `pilotq archive` wrote")
    database.executescript(_TABLES)
    stored = database.execute("select created from batches where name = ?", [batch.name]).fetchone()
    if stored and stored != (batch.number("created"),):  # The same batch is left by a command that was interrupted.
        raise BadInput(f"{path} already holds another batch named {batch.name}; name another file")


def _write(database: sqlite3.Connection, session: Session, batch: BatchRecord) -> None:
    summary, outputs, gaps = batch.to_json(), Outputs(session), _Gaps()
    values = [*map(summary.get, ("name", "created", "ended", "total")), json.dumps(usage(session.reader, batch))]
    database.execute("insert or replace into batches values (?, ?, ?, ?, ?)", values)
    database.execute("delete from jobs where batch = ?", [batch.name])
    columns = ", ".join(f":{row[1]}" for row in database.execute("pragma table_info(jobs)"))
    rows = (_row(job, outputs, gaps) for job in session.reader.batch_jobs(batch.name))
    database.executemany(f"insert into jobs values ({columns})", rows)
    if gaps.has_own_files:
        session.warn("output that jobs wrote to files of their own stays in those files, and is not in the archive")
    if unread := gaps.unread:
        session.warn(f"{len(unread):,} of the jobs' outputs could not be read, and are NULL in the file: {unread[0]}")


def _row(job: JobRecord, outputs: Outputs, gaps: _Gaps) -> dict[str, Any]:
    row = job.to_json() | {"batch": job.batch, "stdout": None, "stderr": None, "value": None}
    spec = {name: value for name, value in job.spec.items() if name not in ("call", "shared")}
    texts = {name: json.dumps(row[name]) for name in ("uses", "params", "result") if row[name] is not None}
    row |= texts | {"spec": json.dumps(spec), "command": command_line(row["command"])}
    row |= {name: text.encode(errors="backslashreplace").decode() for name, text in row.items() if type(text) is str}
    try:
        for stream in (Stream.STDOUT, Stream.STDERR):
            if stream.name.lower() in spec:
                gaps.has_own_files = True
            else:
                row[stream.name.lower()] = b"".join(outputs.read(job, stream))
        if job.state is JobState.DONE and "value" in job.fields:
            row["value"] = pickled_value(job, outputs)
    except SiteError:
        raise  # The site may be back later, and its logs would be gone by then.
    except PilotqError as error:
        gaps.unread.append(str(error))
    return row
