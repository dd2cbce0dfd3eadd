"""Works out which paths a run's record is about."""

import glob
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ....config.jobs.streams import STREAMS, appends, stream_path
from ....provenance.names import Name, Use, command_names
from ...run import Run
from ..launch.environment import Environment


class Plan(NamedTuple):
    """All paths are absolute. In a pattern, what stands for the run's folder is escaped."""

    files: dict[str, Use]
    programs: list[str]  # These are to be looked for on PATH.
    globs: list[str]
    reads: list[str]  # These and the next are declared paths, folders and globs.
    writes: list[str]


def plan_of(run: Run, folder: str, environment: Environment, host: str) -> Plan:
    spec = run.grant.spec
    plan = Plan({}, [], [], [], [])
    for use, word, below in _names(spec, environment):
        if use is Use.PROGRAM and "/" not in word:
            plan.programs.append(word)
            continue
        start = os.path.join(folder, below) if below else folder
        if use is Use.GLOB:
            plan.globs.append(_pattern(start, word))
        else:
            _add(plan, _path(start, word), use)
        if below and use is Use.UNKNOWN:  # The `cd` may have been in a subshell.
            _add(plan, _path(folder, word), use)
    if not _DECLARING.isdisjoint(spec):
        _add_declared(plan, run, folder, host)
    return plan


_DECLARING = frozenset((*STREAMS, "reads", "writes", "container"))


def _names(spec: Mapping[str, Any], environment: Environment) -> Iterator[Name]:
    def variable(name: str) -> str | None:
        start = os.fsencode(name) + b"="
        return next((os.fsdecode(one[len(start) :]) for one in environment.variables if one.startswith(start)), None)

    command = spec["command"]
    if script := spec.get("script"):
        # The run has the text that was submitted, so the script's own file does not matter.
        command = ["bash", "-c", script["text"], "bash", *command[1:]]
    for line in spec.get("setup", ()):
        yield from command_names(line, variable)
    yield from command_names(command, variable)


def _add_declared(plan: Plan, run: Run, folder: str, host: str) -> None:
    spec = run.grant.spec
    plan.reads.extend(_pattern(folder, os.path.expanduser(one)) for one in spec.get("reads", ()))
    plan.writes.extend(_pattern(folder, os.path.expanduser(one)) for one in spec.get("writes", ()))
    if "container" in spec:
        plan.programs.clear()  # They are inside the image.
        plan.files[_path(folder, os.path.expanduser(spec["container"]))] = Use.READ
    for stream in (one for one in STREAMS if one in spec):
        path = _path(folder, stream_path(spec[stream], run.grant.id, run.grant.attempt, host))
        if stream == "stdin":
            plan.files[path] = Use.READ
        elif stream == "stdout" and not (_is_log(spec, path) or path.startswith(("/dev/", "/proc/"))):
            plan.writes.append(glob.escape(path))
        else:  # It is a log, which the user may delete.
            plan.files[path] = Use.APPEND if appends(spec) else Use.WRITE


def _is_log(spec: Mapping[str, Any], stdout: str) -> bool:
    """A file such as slurm-ID.out is no result that a later job could name."""
    variables = spec.get("script", {}).get("variables", {})
    ids = (
        value.partition(".")[0].partition("[")[0]
        for name, value in variables.items()
        if name.endswith(("JOB_ID", "JOBID"))
    )
    return appends(spec) or any(one in stdout for one in ids)


def _add(plan: Plan, path: str, use: Use) -> None:
    if not path.startswith(("/proc/", "/sys/", "/dev/")) or path.startswith("/dev/shm/"):
        plan.files[path] = max(use, plan.files.get(path, use))


def _path(folder: str, word: str) -> str:
    path = word if word.startswith("/") else f"{folder}/{word}"
    # Above a link, `..` is not the folder that the text shows.
    if "/../" in path:
        return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return os.path.normpath(path) if "/." in path or "//" in path else path


def _pattern(folder: str, word: str) -> str:
    exact = _path(folder, word).rstrip("/")
    if not glob.has_magic(word) or os.path.lexists(exact):
        return glob.escape(exact)
    return _path(glob.escape(folder), word).rstrip("/")
