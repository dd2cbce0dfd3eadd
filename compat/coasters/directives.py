"""Converts a pool's batch system options, such as its queue and project, into settings."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from . import values
from .pool import Entry, Pool

_PREFIXES = {"slurm": "slurm.", "htcondor": "condor."}
# The adapters refuse these, since pilotq names, sizes, starts and logs its blocks itself.
_OURS = {
    "slurm": r"job-name|nodes|time(-min)?|array|requeue|wrap|wait|output|error",
    "htcondor": r"executable|arguments|queue|(job)?batch_?name|output|error|log|initial_?dir|universe",
    "pbs": r"(.*,)?(walltime|nodes|select)=.*",
}
_OPTION = re.compile(r"\+?[A-Za-z][\w.-]+", re.ASCII)
_SET_BY_PILOTQ = "pilotq sets it for each block"


def map_directives(pool: Pool, lrm: str) -> dict[str, Any]:
    if lrm in ("local", "manual"):
        return {}
    site: dict[str, Any] = {}
    for ours, theirs in (("queue", "queue"), ("project", "project"), ("parallel_environment", "pe")):
        wanted = {"queue": lrm != "htcondor", "pe": lrm == "sge"}.get(theirs, True)
        if wanted and (entry := pool.take(theirs)):
            site[ours] = entry.text
    if lrm == "slurm" and (exclusive := pool.take("slurm.exclusive")):
        site["exclusive"] = values.flag(pool, exclusive)
    directives = list(_passed_through(pool, lrm))
    if lrm in ("pbs", "torque"):
        if (aprun := pool.take("pbs.aprun")) and values.flag(pool, aprun):
            site["launcher"] = "aprun"
        directives += _pbs_resources(pool)
    if lrm == "cobalt" and (kernel := pool.take("kernelprofile")):
        directives.append(f"--kernel {shlex.quote(_one_line(kernel))}")
    return site | {"directives": directives}


def _passed_through(pool: Pool, lrm: str) -> Iterator[str]:
    for entry in pool.take_prefixed(_PREFIXES[lrm]) if lrm in _PREFIXES else ():
        option, text = entry.key.partition(".")[2], _one_line(entry)
        if not _OPTION.fullmatch(option):
            pool.leave_out(entry, "it is no long option's name; add it to `directives`")
        elif re.fullmatch(_OURS[lrm], option, re.IGNORECASE):
            pool.leave_out(entry, _SET_BY_PILOTQ)
        elif lrm == "htcondor":
            yield f"{option} = {text}"
        elif text.lower() == "false":
            pool.leave_out(entry, "it is false")
        else:
            yield f"--{option.lower()}" + ("" if text.lower() in ("", "true") else f"={_quoted(text)}")


def _pbs_resources(pool: Pool) -> Iterator[str]:
    for entry in filter(None, map(pool.take, ("pbs.resources", "pbs.resource_list"))):
        if re.fullmatch(_OURS["pbs"], _one_line(entry), re.IGNORECASE):
            pool.leave_out(entry, f"it names nodes or a walltime, and {_SET_BY_PILOTQ}")
        else:
            yield f"-l {_quoted(_one_line(entry))}"


def _one_line(entry: Entry) -> str:
    """Joins the value into one line, because a line break would start a new directive."""
    return " ".join(line.strip() for line in entry.text.splitlines())


def _quoted(text: str) -> str:
    return text if re.fullmatch(r'"[^"]*"', text) else shlex.quote(text)
