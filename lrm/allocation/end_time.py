"""When the allocation that this process runs in will end. Few batch systems put that in the environment."""

import os
import re
import time
from collections.abc import Mapping

from ...remote.errors import SiteError
from ...remote.process import execute

_TIMEOUT = 30.0
_CLOCK = r"(\d{1,9}(?::\d{1,9}){0,2})"


def end_time(lrm: str, job: str, environ: Mapping[str, str]) -> float | None:
    """Epoch seconds; None if there is no limit or the batch system doesn't say."""
    match lrm:
        case "slurm":
            # SLURM_JOB_END_TIME, where it exists, misses a later change of the limit.
            said = _ask(["squeue", "--noheader", f"--jobs={job}", "--format=%e|%l"], environ)
            end, _, length = said.strip().partition("|")
            return None if length == "UNLIMITED" else _epoch(end) or _epoch(environ.get("SLURM_JOB_END_TIME", ""))
        case "cobalt":
            return _epoch(environ.get("COBALT_ENDTIME", ""))
        case "pbs" | "torque":
            return pbs_end(_ask(["qstat", "-f", job], environ), time.time())
        case "lsf":
            return lsf_end(_ask(["bjobs", "-noheader", "-o", "time_left", job], environ), time.time())
        case "sge":
            limit = _seconds(rf"hard resource_list:.*\bh_rt={_CLOCK}", _ask(["qstat", "-j", job], environ))
            try:  # the job's shepherd writes this file as it starts
                return limit and os.stat(f"{environ['SGE_JOB_SPOOL_DIR']}/pid").st_mtime + limit
            except OSError:
                return None
    return None


def pbs_end(record: str, now: float) -> float | None:
    limit = _seconds(rf"Resource_List\.walltime = {_CLOCK}", record)
    return limit and now + limit - (_seconds(rf"resources_used\.walltime = {_CLOCK}", record) or 0)


def lsf_end(time_left: str, now: float) -> float | None:
    """From `H:MM L`, where L marks a limit and E an estimate."""
    minutes = _seconds(rf"^\s*{_CLOCK} L", time_left)
    return None if minutes is None else now + minutes * 60


def _seconds(pattern: str, text: str) -> int | None:
    found = re.search(pattern, text, re.ASCII)
    return sum(int(part) * 60**power for power, part in enumerate(reversed(found[1].split(":")))) if found else None


def _epoch(text: str) -> float | None:
    return float(text) if re.fullmatch(r"\d{9,11}(\.\d+)?", text, re.ASCII) else None


def _ask(argv: list[str], environ: Mapping[str, str]) -> str:
    env = {name: value for name, value in environ.items() if not name.startswith("SQUEUE_")}
    try:
        status, stdout, _ = execute(argv, None, _TIMEOUT, env=env | {"SLURM_TIME_FORMAT": "%s"})
    except SiteError:
        return ""
    return "" if status else stdout.decode(errors="replace")
