"""Explains why each key that has no matching setting is left out."""

import difflib

from .pool import Pool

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
