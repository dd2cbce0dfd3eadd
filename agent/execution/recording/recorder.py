"""Looks at a run's files as it starts and as it ends, and makes its record.

Each step is first tried in the agent's main loop, and raises `Slow` if it needs a thread.
"""

import functools
import glob
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ....lrm.real_commands import without_shims
from ....model.reasons import Why
from ....model.records import job_folder
from ....provenance.names import Use
from ....provenance.record import Files, Role, encode
from ....provenance.versions import Version, file_status, literal, matches, missing_read
from ...run import Run, failure
from ..launch.command import find_program
from ..launch.environment import Environment
from .git import Git
from .looks import Looks, Slow
from .plan import Plan, plan_of

_QUICK_FILES = 40
_OWN_ENTRIES = 20  # More files than this in one role share an entry, which keeps the record short.
_KEPT = 4096
_WHOLE_SECOND = 1_000_000_000

Entry = tuple[str, str]  # This is a token, and its text.


@dataclass(slots=True)
class Opening:
    """What was seen as a run started."""

    plan: Plan
    folder: str
    began: int  # This is in nanoseconds since the epoch.
    entries: list[Entry]  # These hold whatever becomes of the files.
    named: dict[str, Version] = field(default_factory=dict)
    globbed: dict[str, list[Version]] = field(default_factory=dict)
    declared: dict[str, list[Version]] = field(default_factory=dict)


class Recorder:
    def __init__(self, host: str, workdir: Path) -> None:
        self._host, self._inputs = host, workdir / "inputs"
        self._looks, self._git = Looks(), Git()
        self._openings: dict[Run, Opening] = {}
        self._entries: dict[tuple[Role, Version, str | None], Entry] = {}
        self._places: dict[tuple[Any, ...], tuple[object, list[Entry]]] = {}

    def tick(self) -> None:
        self._git.forget_folders()

    def begin(self, run: Run, folder: str, environment: Environment, *, is_quick: bool) -> None:
        plan = plan_of(run, folder, environment, self._host)
        if is_quick and (plan.globs or len(plan.files) > _QUICK_FILES or run.folder):
            raise Slow
        opening = Opening(plan, folder, time.time_ns(), [])
        spec, code = run.grant.spec, []
        if plan.programs and "setup" not in spec:
            submitted = None if "PATH" in spec.get("env", ()) else run.grant.context.get("env", {}).get("PATH")
            code = self._programs(plan, environment.path, submitted, is_quick)
        for path, use in plan.files.items():
            if use >= Use.WRITE or (run.folder and path.startswith(f"{run.folder}/")):
                continue
            if version := self._looks.look(path, is_quick=is_quick):
                if use is Use.UNKNOWN:
                    opening.named[path] = version
                else:
                    code.append(self._entry(Role.PROGRAM if use is Use.PROGRAM else Role.READ, version))
        for pattern in plan.globs:
            if not (run.folder and pattern.startswith(glob.escape(run.folder))):
                opening.globbed[pattern] = self._members(pattern, whole_folders=False)
        for pattern in plan.reads:
            opening.declared[pattern] = self._declared(pattern, is_quick)
        empty = [pattern for pattern, found in opening.declared.items() if not found]
        # A job that may run after a failure expects its parent's files to be missing.
        if "after_any" not in spec and (absent := missing_read(empty, plan.writes)):
            run.stop = run.stop or failure(Why.READ_MISSING(path=absent))
        opening.entries = [*self._place(run, folder, environment, code[:2], is_quick), *code, *run.inputs_record]
        self._openings[run] = opening

    def note_inputs(self, run: Run) -> None:
        """Call this before the inputs are copied, so that the record is never newer than the copies."""
        versions = []
        for mirror, name, *origin in run.grant.files:
            start = str(self._inputs / mirror)
            for version in self._members(glob.escape(f"{start}/{name}"), whole_folders=True) if origin else ():
                versions.append(version._replace(path=origin[0] + version.path[len(start) :], is_local=False))
        patterns = [_at_origin(run, one) for one in run.grant.spec.get("inputs", ())]
        if versions:
            run.inputs_record = [encode(Role.READ, Files(versions, patterns, is_staged=True))]

    def so_far(self, run: Run) -> list[Entry]:
        """Returns the record of a run that is under way."""
        if not (opening := self._openings.get(run)):
            return []
        entries = [*opening.entries, *self._each(Role.NAMED, list(opening.named.values()))]
        return entries + [_declared_entry(pattern, found, ()) for pattern, found in opening.declared.items()]

    def end(self, run: Run, search_path: str | None, *, is_quick: bool) -> None:
        """`search_path` is the PATH that the run's `setup` left."""
        if not (opening := self._openings.get(run)):
            return
        plan, entries = opening.plan, opening.entries
        if is_quick and (plan.globs or len(plan.files) > _QUICK_FILES or run.folder):
            raise Slow
        if search_path is not None:
            entries = self._programs(plan, search_path, None, is_quick) + entries
        if plan.files or plan.globs or plan.reads or plan.writes or run.folder:
            entries = entries + self._outcome(run, opening, is_quick)
        run.record = entries
        self.drop(run)

    def drop(self, run: Run) -> None:
        self._openings.pop(run, None)

    def _outcome(self, run: Run, opening: Opening, is_quick: bool) -> list[Entry]:
        by_role: dict[Role, list[Version]] = defaultdict(list)
        plan, entries = opening.plan, list[Entry]()
        for path, use in plan.files.items():
            if use < Use.UNKNOWN or (run.folder and path.startswith(f"{run.folder}/")):
                continue
            if use is Use.APPEND:
                self._looks.logs.add(path)
            before, after = opening.named.get(path), self._looks.look(path, is_quick=is_quick)
            if role := _role(use, before, after):
                by_role[role].append(before if before and role is Role.NAMED else after or Version(path))
            if role is Role.GROWN:
                self._looks.logs.add(path)
        for pattern, before_all in opening.globbed.items():
            now = {version.path: version for version in self._members(pattern, whole_folders=False)}
            kept = [old for old in before_all if _role(Use.UNKNOWN, old, now.get(old.path)) is Role.NAMED]
            changed = {old.path for old in before_all} - {old.path for old in kept}
            by_role[Role.CHANGED] += (now.get(path) or Version(path) for path in sorted(changed))
            others = sorted(now.keys() - {old.path for old in kept})
            entries.append(encode(Role.NAMED, Files(kept, [pattern], others)))
        outputs = [Files(self._written(pattern, opening, is_quick), [pattern]) for pattern in plan.writes]
        own = {version.path for files in outputs for version in files.versions}
        own.update(version.path for role in by_role.keys() - {Role.NAMED} for version in by_role[role])
        entries += (_declared_entry(pattern, found, own) for pattern, found in opening.declared.items())
        entries += (encode(Role.OUTPUT, files) for files in outputs if not self._is_in_own_folder(run, files))
        entries += self._staged_outputs(run, outputs) if run.folder else ()
        return entries + [entry for role, versions in by_role.items() for entry in self._each(role, versions)]

    def _is_in_own_folder(self, run: Run, files: Files) -> bool:
        return bool(run.folder) and files.patterns[0].startswith(glob.escape(f"{run.folder}/"))

    def _staged_outputs(self, run: Run, declared: Iterable[Files]) -> list[Entry]:
        """The files will be copied back, so they get the paths that they will have there."""
        folder, spec = run.folder or "", run.grant.spec
        patterns = [os.path.join(glob.escape(folder), one) for one in spec.get("outputs", ())]
        found = [version for pattern in patterns for version in self._members(pattern, whole_folders=True)]
        if "stdout" in spec:
            found += (one for files in declared if self._is_in_own_folder(run, files) for one in files.versions[-1:])
        origin = _at_origin(run, ".")
        moved = [one._replace(path=os.path.normpath(origin + one.path[len(folder) :]), is_local=False) for one in found]
        return [encode(Role.OUTPUT, Files(moved, is_staged=True))] if moved else []

    def _written(self, pattern: str, opening: Opening, is_quick: bool) -> list[Version]:
        """Of a folder or a glob that many runs share, it returns only the files that have changed during this one."""
        if (path := literal(pattern)) and (version := self._looks.look(path, is_quick=is_quick)):
            return [version]
        if is_quick:
            raise Slow
        statuses = ((path, file_status(path)) for path in matches(pattern, whole_folders=True))
        since = opening.began - 2 * _WHOLE_SECOND
        new = [path for path, status in statuses if status and status.st_ctime_ns >= since]
        return [version for path in new if (version := self._looks.look(path, is_quick=False))]

    def _declared(self, pattern: str, is_quick: bool) -> list[Version]:
        if (path := literal(pattern)) and (version := self._looks.look(path, is_quick=is_quick)):
            return [version]
        if is_quick:
            raise Slow
        return self._members(pattern, whole_folders=True)

    def _members(self, pattern: str, *, whole_folders: bool) -> list[Version]:
        paths = matches(pattern, whole_folders=whole_folders)
        return [version for path in paths if (version := self._looks.look(path, is_quick=False))]

    def _programs(self, plan: Plan, search_path: str, submitted_path: str | None, is_quick: bool) -> list[Entry]:
        entries = []
        search_path = _without_shims(search_path)  # A job's own `srun` ends with its agent.
        for name in plan.programs:
            path = find_program(name, search_path)
            if version := path and self._looks.look(path, is_quick=is_quick):
                is_submitters = submitted_path and find_program(name, submitted_path) == path
                entries.append(self._entry(Role.PROGRAM, version, name if is_submitters else None))
        return entries

    def _place(self, run: Run, folder: str, environment: Environment, code: list[Entry], is_quick: bool) -> list[Entry]:
        grant, added = run.grant, environment.added
        # Each job may have a data file of its own, so only a later attempt or another script asks git anew.
        occasion = (grant.context_id, grant.attempt, *(token for token, text in code if _is_code(token, text)))
        git = None if run.folder else self._git.state(folder, occasion, is_quick=is_quick)
        key = (id(added), None if run.folder else folder, id(git))
        if not (kept := self._places.get(key)):
            if len(self._places) > _KEPT:
                self._places.clear()
            place = {"folder": key[1], "context": grant.context_id, "git": git, "variables": added.of_share}
            entries = [encode(Role.PLACE, place), encode(Role.VARIABLES, added.of_site)]
            kept = self._places[key] = (added, git), entries  # Holding these keeps their ids from being used again.
        return kept[1]

    def _each(self, role: Role, versions: Sequence[Version]) -> list[Entry]:
        if len(versions) > _OWN_ENTRIES:
            return [encode(role, Files(versions))]
        return [self._entry(role, version) for version in versions]

    def _entry(self, role: Role, version: Version, word: str | None = None) -> Entry:
        if not (entry := self._entries.get((role, version, word))):
            if len(self._entries) > _KEPT:
                self._entries.clear()
            entry = self._entries[role, version, word] = encode(role, Files([version], word=word))
        return entry


def _declared_entry(pattern: str, found: Sequence[Version], own: Collection[str]) -> Entry:
    """A folder that the run reads may hold its `own` outputs too. One file that is declared stays a read."""
    if len(found) == 1 and glob.escape(found[0].path) == pattern:
        return encode(Role.READ, Files(found))
    return encode(Role.READ, Files([version for version in found if version.path not in own], [pattern]))


def _role(use: Use, before: Version | None, after: Version | None) -> Role | None:
    if not before:
        return after and (Role.APPENDED if use is Use.APPEND else Role.WRITTEN)
    if not after:
        return Role.CHANGED
    if (before.size, before.mtime, before.inode) == (after.size, after.mtime, after.inode):
        return Role.NAMED if before.has_content_of(after) else Role.CHANGED
    return Role.GROWN if after.inode == before.inode and after.size > before.size else Role.CHANGED


def _is_code(token: str, text: str) -> bool:
    return token.startswith(Role.PROGRAM) or any(f'.{end}"' in text for end in ("py", "sh", "R", "jl", "pl"))


def _at_origin(run: Run, path: str) -> str:
    """Returns the path on the submitter's machine."""
    return os.path.normpath(os.path.join(job_folder(run.grant.spec, run.grant.context), path))


@functools.lru_cache(maxsize=64)
def _without_shims(search_path: str) -> str:
    return without_shims({"PATH": search_path})["PATH"]
