"""Converts a pool's sizes, times, folders and batch system options into settings, and explains the other keys."""

import difflib
import math
import re
import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from ...config.checks import check_variables
from ...config.errors import BadInput
from ...config.site import Site
from ...model.text import counted, format_duration
from .pool import Entry, Pool, read_count, read_flag, read_number, read_seconds, read_walltime


def map_sizes(pool: Pool, lrm: str) -> dict[str, Any]:
    cores = read_count(pool, "jobsPerNode") or 1
    granule = read_count(pool, "nodeGranularity") or 1
    per_block, slots = read_count(pool, "maxNodes"), read_count(pool, "slots")
    jobs = _throttle(pool)
    if per_block and per_block < granule:
        pool.report.note(pool.line, f"maxNodes is less than nodeGranularity, so max_block_nodes is {granule}")
        per_block = granule

    total, why = total_nodes(lrm, cores, granule, per_block, slots, jobs)
    pool.report.note(pool.line, f"max_nodes, the total over all blocks, is {total:,}: {why}")
    if lrm == "htcondor" and (granule, per_block) != (1, 1):
        pool.report.note(
            pool.line, "an HTCondor block is one node, so slots, maxNodes and nodeGranularity only set max_nodes"
        )
        granule, per_block, slots = 1, None, total
    spread = pool.take("spread")
    return {
        "cores_per_node": cores,
        "max_nodes": total,
        "max_block_nodes": per_block,
        "node_granularity": granule if granule > 1 else None,
        "max_blocks": slots and min(slots, 100_000),
        "spread": spread and float(read_number(pool, spread, 0, 1)),
        "max_jobs": jobs,
    }


def total_nodes(
    lrm: str, cores: int, granule: int, per_block: int | None, slots: int | None, jobs: int | None
) -> tuple[int, str]:
    """Returns `max_nodes` and an explanation. Coasters had no such total, so the pool's tightest limit is used."""
    bounds = []
    if slots and per_block:
        nodes = slots * (per_block - per_block % granule)
        bounds.append((nodes, f"slots ({slots:,}) times maxNodes ({per_block:,}, per block) allow {nodes:,}"))
    if jobs:
        nodes = math.ceil(jobs / (cores * granule)) * granule
        bounds.append((nodes, f"the {counted(jobs, 'job')} that jobThrottle allows fill {nodes:,}"))
    if bounds:
        return min(bounds)[0], " and ".join(why for _, why in bounds)
    nodes = max(1 if lrm == "local" else Site.max_nodes, per_block or 1, granule)
    return nodes - nodes % granule, "the pool states no total, so raise it to what you may use"


def _throttle(pool: Pool) -> int | None:
    entry = pool.take("jobThrottle")
    if entry and entry.text.lower() == "off":
        pool.leave_out(entry, "it is off")
        return None
    # The number is a Decimal, because 100 * 0.29 is less than 29 with floats.
    return int(100 * read_number(pool, entry)) + 1 if entry else None


_FACTORS = {"low": "lowOverallocation", "high": "highOverallocation", "decay": "overallocationDecayFactor"}


def map_times(pool: Pool, lrm: str) -> dict[str, Any]:
    block_time = read_seconds(pool, "maxtime") or read_walltime(pool, "coasterWorkerMaxwalltime")
    reserve = read_seconds(pool, "reserve", least=0)
    job_time = read_walltime(pool, "maxwalltime")
    site = Site("", reserve=Site.reserve if reserve is None else reserve)
    if job_time and block_time and job_time > site.offered_time(block_time):
        pool.report.note(
            pool.line,
            f"maxwalltime is left out: a block of {format_duration(block_time)} can't hold a job of "
            f"{format_duration(job_time)}, start-up and reserve, so job_time would bar every job",
        )
        job_time = None
    elif job_time and not block_time and lrm not in ("local", "manual") and job_time > site.longest_job:
        block_time = math.ceil((job_time + site.reserve + site.startup_time(math.inf)) / 3600) * 3600
        pool.report.note(
            pool.line,
            f"maxtime is not stated, so max_block_time is {format_duration(block_time)}, which holds a maxwalltime "
            f"of {format_duration(job_time)}; check both against the queue's limit",
        )
    times = {
        "max_block_time": block_time,
        "reserve": reserve,
        "job_time": job_time,
        "idle_timeout": read_seconds(pool, "maxWorkerIdleTime", least=0),
    }
    factors = {
        ours: float(read_number(pool, entry, least=0 if ours == "decay" else 1))
        for ours, theirs in _FACTORS.items()
        if (entry := pool.take(theirs))
    }
    stated = {key: format_duration(seconds) for key, seconds in times.items() if seconds is not None}
    return stated | {"overallocation": factors}


def map_places(pool: Pool, lrm: str, *, remote: bool) -> dict[str, Any]:
    scratch, address = pool.take("scratch", optional=True), pool.take("internalHostname")
    return {
        "address": address and address.text,
        "workdir": _workdir(pool, lrm, remote),
        "scratch": scratch and scratch.text,
        "env": _environment(pool),
    }


def _workdir(pool: Pool, lrm: str, remote: bool) -> str | None:
    if not (entry := pool.take("workdirectory", optional=True)):
        return None
    if remote and not entry.text.startswith(("/", "~")):
        pool.leave_out(entry, "it is relative, on another host; the default is under ~/.pilotq there")
        return None
    if lrm != "local" and any(PurePosixPath(entry.text).is_relative_to(folder) for folder in ("/tmp", "/var/tmp")):
        pool.report.note(entry.line, "every node must see workdir, and this one looks node-local; change it if so")
    return entry.text


def _environment(pool: Pool) -> dict[str, str]:
    variables = {}
    for entry in pool.variables():
        try:
            check_variables({entry.key: entry.text})
        except BadInput as error:
            raise pool.report.error(entry.line, str(error)) from None
        variables[entry.key] = entry.text
    if nat := pool.take("alcfbgpnat"):
        variables["ZOID_ENABLE_NAT"] = str(read_flag(pool, nat)).lower()
    return variables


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
        site["exclusive"] = read_flag(pool, exclusive)
    directives = list(_passed_through(pool, lrm))
    if lrm in ("pbs", "torque"):
        if (aprun := pool.take("pbs.aprun")) and read_flag(pool, aprun):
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


_LOGS = "agents always log; see `pilotq logs BLOCK`"
_CORES = "a block asks for cores_per_node cores on each node, which comes from jobsPerNode"
_REASONS = {
    "initialscore": "it set how fast jobThrottle was reached, and max_jobs holds from the start",
    "remotemonitorenabled": "`pilotq plan` draws the blocks",
    "workerlogginglevel": _LOGS,
    "workerloggingdirectory": _LOGS,
    "ppn": _CORES,
    "depth": _CORES,
    "pbs.mpp": "blocks ask for nodes, not for Cray's mppwidth; add `directives` if the site needs more",
    "walltime": "pilotq chooses each block's length, up to max_block_time",
    "coasterworkermaxwalltime": "maxtime sets max_block_time",
    "stagingmethod": "jobs name the files to carry in `inputs` and `outputs`",
    "userhomeoverride": "all of pilotq's files on the site are in workdir",
    "allocationstepsize": "a plan uses up to half of the free max_blocks",
    "parallelism": "min_work sets how many jobs run at once",
    "mode": "a block is always a script",
    "jobtype": "a block always runs one agent on each node",
    "sysinfo": "pilotq does not choose sites by architecture",
    "maxmemory": "set memory_per_node, or `memory` on the jobs",
}
_MAPPED = (
    *("jobspernode", "maxnodes", "nodegranularity", "slots", "spread", "jobthrottle", "maxtime", "maxwalltime"),
    *("reserve", "lowoverallocation", "highoverallocation", "overallocationdecayfactor", "maxworkeridletime"),
    *("queue", "project", "providerattributes", "internalhostname", "workdirectory", "scratch"),
)


def name_leftovers(pool: Pool, lrm: str) -> None:
    for entry in pool.untaken():
        key = entry.key.lower()
        if not entry.text and key in _MAPPED:
            why = "it is empty"
        elif not (why := _REASONS.get(key, "")):
            why = f'pilotq has no such setting for lrm = "{lrm}"'
            for nearest in difflib.get_close_matches(key[:80], set(_MAPPED) - {key}, n=1, cutoff=0.85):
                why += f"; did you mean {nearest}?"
        pool.leave_out(entry, why)
