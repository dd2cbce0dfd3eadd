"""Writes a batch's records into an archive, which holds no value of a variable that a job has only inherited."""

import json
import sqlite3

from ...model.printable import encodable
from ...model.records import JobRecord
from ...provenance.record import Role
from ..session import Session
from .describing import Describer

TABLES = """
create table if not exists runs (
    batch text, id text, attempt integer, outcome text, exit_code integer, result text, started real, ended real,
    site text, host text, block text, lrm_id text, command text, folder text, program text, git_commit text,
    git_dirty integer, spec text, variables integer, files text
);
create table if not exists variables (batch text, variables integer, names text);
create table if not exists files (
    batch text, entry text, use text, path text, size integer, modified real, sha256 text
);
create view if not exists run_files as
    select runs.id, runs.attempt, use, files.path as path, size, modified, sha256
    from runs, json_each(runs.files) as token join files on files.batch = runs.batch and files.entry = token.value;
create index if not exists files_by_entry on files (batch, entry)
"""


class RunTables:
    def __init__(self, database: sqlite3.Connection, session: Session, batch: str) -> None:
        self._database, self._batch, self._describer = database, batch, Describer(session)
        self._variables: dict[str, int] = {}
        self._entries: set[str] = set()

    def load(self, jobs: list[JobRecord]) -> None:
        """Reads for many jobs at once what `add` will need."""
        records = self._describer.records(self._batch)
        records.load(token for job in jobs for token in job.fields.get("record", "").split())
        records.load_earlier()

    def add(self, job: JobRecord) -> None:
        for attempt in range(1, int(job.fields.get("attempts", 0)) + 1):
            ran = self._describer.as_it_ran(job, attempt)
            run, tokens = self._describer.run(ran, with_files=False), ran.fields.get("record", "").split()
            git = run["git"] or {}
            texts = [json.dumps(run["command"]), run["folder"], run["program"]]
            values = [
                *(self._batch, job.id, attempt, run["outcome"], run["exit_code"], ran.fields.get("result")),
                *map(run.get, ("started", "ended", "site", "host", "block", "lrm_id")),
                *(text and encodable(text) for text in texts),
                *(git.get("commit"), git.get("dirty"), json.dumps(self.spec(ran))),
                *(self._names_of(run["environment"]), json.dumps(self._stored(tokens)) if tokens else None),
            ]
            self._database.execute(f"insert into runs values ({', '.join('?' * len(values))})", values)

    def spec(self, job: JobRecord) -> dict[str, object]:
        spec = {name: value for name, value in job.spec.items() if name not in ("call", "shared")}
        masked = self._describer.fields(job)
        return spec | {name: masked[name] for name in ("env", "setup") if name in spec}

    def _names_of(self, environment: dict[str, str]) -> int:
        names = json.dumps(list(environment))
        if names not in self._variables:
            self._variables[names] = len(self._variables) + 1
            self._database.execute("insert into variables values (?, ?, ?)", [self._batch, len(self._variables), names])
        return self._variables[names]

    def _stored(self, tokens: list[str]) -> list[str]:
        of_files = [token for token in tokens if token[0] not in (Role.PLACE, Role.VARIABLES)]
        for token in set(of_files) - self._entries:
            self._entries.add(token)
            for one in self._describer.files(self._describer.records(self._batch), [token]):
                row = [
                    self._batch,
                    token,
                    one["use"],
                    encodable(one["path"]),
                    one["size"],
                    one["modified"],
                    one["sha256"],
                ]
                self._database.execute("insert into files values (?, ?, ?, ?, ?, ?, ?)", row)
        return of_files
