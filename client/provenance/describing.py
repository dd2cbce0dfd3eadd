"""Describes a job and one of its runs in full, and finds the run that wrote a file."""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...config.errors import BadInput
from ...config.jobs.fields import FIELDS
from ...config.variables import looks_secret
from ...ledger.reader import PAGE
from ...ledger.submitting.dependencies.format1 import restore_links
from ...ledger.submitting.dependencies.graph import Graph
from ...model.records import JobRecord
from ...model.states import JobState
from ...provenance.record import READS, Role
from ...provenance.versions import GONE, Version, file_status, version_of
from ..session import Session
from .records import Records

MASK = "********"
_ASSIGNMENT = re.compile(r"""\b([A-Za-z_]\w*)=((?:'[^']*'|"[^"]*"|[^\s;&|'"])+)""")
_USES = {
    Role.PROGRAM: "program",
    Role.READ: "read",
    Role.NAMED: "read",
    Role.OUTPUT: "written",
    Role.WRITTEN: "written",
    Role.CHANGED: "changed",
    Role.GROWN: "changed",
    Role.APPENDED: "appended",
}


_looks_secret = functools.lru_cache(maxsize=4096)(looks_secret)


class Describer:
    def __init__(self, session: Session, *, with_secrets: bool = False) -> None:
        self._reader, self._with_secrets = session.reader, with_secrets
        self.records = functools.cache(functools.partial(Records, session.reader))
        self._context = functools.cache(session.reader.context)
        self._block, self._sites = functools.cache(session.reader.block), session.reader.all_sites()

    def job(self, job: JobRecord, attempt: int | None = None) -> dict[str, Any]:
        """Returns every field. Those of the job are as they were for that run, if one is asked for."""
        latest = int(job.fields.get("attempts", 0))
        if attempt is not None and not 1 <= attempt <= latest:
            raise BadInput(
                f"{job.id} has had {latest:,} {'run' if latest == 1 else 'runs'}, so it has no run {attempt}"
            )
        number = attempt or latest
        of_run = self.as_it_ran(job, number) if number else None
        shown = of_run if attempt and of_run else job
        described = shown.to_json(self._reader.store.now()) | self.fields(shown)
        described["folder"] = self._reader.folder_of(shown) if "context" in shown.fields else None
        return described | {"run": of_run and self.run(of_run)}

    def fields(self, job: JobRecord) -> dict[str, Any]:
        """Returns the fields that `jobs --json` lacks."""
        spec = job.spec
        fields = {name: spec.get(name) for name in FIELDS if name not in job.to_json()}
        fields["env"] = self.masked(spec.get("env", {}))
        fields["setup"] = fields["setup"] and list(map(self.masked_line, fields["setup"]))
        script = spec.get("script", {})
        return fields | {"script": script.get("text"), "notes": script.get("notes")}

    def as_it_ran(self, job: JobRecord, attempt: int) -> JobRecord:
        fields = dict(job.fields)
        run = next((run for run in reversed(job.earlier_runs) if run.attempt == attempt), None)
        if run or attempt != int(fields.get("attempts", 0)) or not job.has_current_run:
            fields = {name: fields[name] for name in ("spec", "override", "shape", "context") if name in fields}
            fields |= {"attempts": str(attempt), "state": JobState.FAILED, "reason": "it is no longer recorded"}
            if run:
                fields |= {name: str(getattr(run, name)) for name in ("block", "host", "started", "ended")}
                fields |= {"outcome": run.outcome, "state": JobState.DONE if run.outcome == "done" else JobState.FAILED}
                del fields["reason"]
        kept = self.records(job.batch).earlier(job.id, attempt)
        return JobRecord(job.id, {name: value for name, value in (fields | kept).items() if value is not None})

    def run(self, job: JobRecord, *, with_files: bool = True) -> dict[str, Any]:
        """Takes what `as_it_ran` returns. Without a record, the files and the state of git are not known."""
        records, tokens, row = self.records(job.batch), job.fields.get("record", "").split(), job.to_json()
        records.load(tokens)
        place = records.of_role(tokens, Role.PLACE)
        programs = (
            records.files[one].versions[0].path for one in tokens if one[0] == Role.PROGRAM and one in records.files
        )
        context = self._context(job.batch, place.get("context") or job.fields.get("context", ""))
        added = records.of_role(tokens, Role.VARIABLES) | place.get("variables", {})
        block = self._block(job.fields.get("block", ""))
        site = self._sites.get(job.fields.get("site", ""))
        inherited = {} if site and site.ssh else context.get("env", {})
        return {
            "attempt": row["attempts"],
            "outcome": job.fields.get("outcome", job.state.value),
            **{name: row[name] for name in ("exit_code", "result", "started", "ended", "site", "host", "block")},
            "lrm_id": block and block.lrm_id,
            "is_recorded": bool(tokens),
            "command": row["command"],
            "folder": place.get("folder") or job.folder_in(context),
            "program": next(programs, None),
            "files": list(self.files(records, tokens)) if tokens and with_files else None,
            "git": place.get("git"),
            "environment": self.masked(dict(sorted((inherited | added | job.spec.get("env", {})).items()))),
        }

    def files(self, records: Records, tokens: Iterable[str]) -> Iterator[dict[str, Any]]:
        entries = [(token[0], records.files[token]) for token in tokens if token in records.files]
        written = {one.path for role, files in entries if role not in READS for one in files.versions}
        seen = set()
        for role, files in entries:
            for version in files.versions:
                use = "deleted" if version.size == GONE else _USES[Role(role)]
                key = version.path, role in READS
                if key not in seen and not (role == Role.NAMED and version.path in written):
                    seen.add(key)
                    yield _file(version, use)

    def upstream(self, job: JobRecord) -> Iterator[JobRecord]:
        """Yields all that the job runs after, nearest first. The ledger's links lead only the other way."""
        reader, graph = self._reader, Graph()
        restore_links(reader.store)
        for batch in (one for one in reader.batches() if "has_children" in one.fields and "links" in job.fields):
            for page in reader.member_pages(batch.name):
                graph.read(reader.store, page, (), lambda: None)
        ids = graph.above([job.id])
        for start in range(0, len(ids), PAGE):
            yield from reader.jobs(ids[start : start + PAGE])

    def masked_line(self, line: str) -> str:
        def assignment(match: re.Match[str]) -> str:
            is_hidden = (
                not self._with_secrets and not match[2].startswith(("$", '"$')) and looks_secret(*match.groups())
            )
            return f"{match[1]}={MASK}" if is_hidden else match[0]

        return _ASSIGNMENT.sub(assignment, line)

    def masked(self, env: Mapping[str, str]) -> dict[str, str]:
        if self._with_secrets:
            return dict(env)
        return {name: MASK if _looks_secret(name, value) else value for name, value in env.items()}


def _file(version: Version, use: str) -> dict[str, Any]:
    exists = version.size != GONE
    facts = {"size": version.size, "modified": version.mtime / 1e9, "sha256": version.sha256}
    return {"path": version.path, "use": use} | (facts if exists else dict.fromkeys(facts))


def writer_of(session: Session, given: str) -> tuple[JobRecord, int, bool]:
    """Returns the job and the attempt that wrote a file, and whether the file is still as that run left it."""
    path, status = os.path.abspath(given), file_status(given)
    now, real = version_of(path, status) if status else Version(path), os.path.realpath(given)
    candidates = []
    for batch in session.reader.batches():
        records = Records(session.reader, batch.name)
        ranks = {}
        for token, files in records.written(os.path.basename(path)):
            for one in (one for one in files.versions if one.size != GONE and _is_same(one.path, path, real)):
                # A run may only have seen a file change that another was writing.
                is_sure = token[0] in (Role.OUTPUT, Role.WRITTEN, Role.APPENDED)
                ranks[token] = (one.has_content_of(now), one.mtime, is_sure)
        candidates += list(_runs_with(session, records, ranks)) if ranks else []
    if not candidates:
        raise BadInput(
            f"no recorded run wrote {given}. A run records the files that its command names, and those of --writes"
        )
    (is_current, *_), attempt, job_id = max(candidates)
    job = session.reader.job(job_id)
    assert job
    return job, attempt, is_current


def _is_same(recorded: str, path: str, real: str) -> bool:
    has_same_name = os.path.basename(recorded) == os.path.basename(path)
    return recorded in (path, real) or (has_same_name and os.path.realpath(recorded) == real)


def _runs_with(session: Session, records: Records, ranks: Mapping[str, Any]) -> Iterator[tuple[Any, int, str]]:
    runs = list(records.earlier_tokens())
    for page in session.reader.member_pages(records.batch):
        jobs = session.reader.job_fields(page, ("record", "attempts"))
        runs += (
            (job.id, int(job.fields["attempts"]), job.fields["record"].split())
            for job in jobs
            if "record" in job.fields
        )
    for job_id, attempt, tokens in runs:
        yield from ((ranks[token], attempt, job_id) for token in tokens if token in ranks)
