"""Recognises which of its limits a batch system names, when it refuses a block or keeps one waiting."""

import re
from enum import Enum, auto


class Limit(Enum):
    JOBS = auto()  # The user has too many batch jobs.
    LENGTH = auto()
    WIDTH = auto()
    UNCLEAR = auto()  # A limit is in the way. Whether the block alone breaks it, only the queue's limits can tell.


_REFUSED_JOBS = (
    r"(Max|Grp)(Submit)?Jobs?|maximum number of jobs|jobs are allowed per user|(queued|pending) job (limit|threshold)"
    r"|would exceed .{0,60}limit (of|on) jobs|would exceed (complex|queue \S+)'s per-\w+ limit\s*$"
    r"|requested: count/jobs\.batch"
)
# A group's limit is left out here, because waiting in the queue is the right way to share one.
_WAITING_JOBS = r"(QOSMaxJobsPerUser|AssocMaxJobs)Limit|user has reached .{0,30}running job limit"
_PATTERNS = {
    Limit.LENGTH: r"PartitionTimeLimit|MaxWall|MinutesPerJob|time limit is invalid|RUNLIMIT: |max walltime"
    r"|duration .{0,30}exceeds policy limit",
    Limit.WIDTH: r"PartitionNodeLimit|Max(Node|Cpu|GRES|Mem|Billing)\w*PerJob|node count specification invalid"
    r"|too many (tasks|processors)|more processors requested|not enough total nodes"
    r"|requested n(node|core|gpu)s .{0,20}exceeds policy limit",
    Limit.UNCLEAR: r"QOSMin|(QOS|Assoc)(Max|Grp)(Node|Cpu|GRES|Mem)|violates accounting/QOS policy|PartitionConfig"
    r"|(exceeds|violates) queue.{0,20} resource limits|too few (tasks|processors)"
    r"|configuration is not available|rejected by all possible destinations|can never run|unsatisfiable"
    r"|is under policy limit",
}
_NEVER_STARTS = re.compile(
    r"Partition(Config|TimeLimit|NodeLimit)|MaxWall|Max\w*Per(Job|Node)\b|Max\w*PerJobLimit|MaxMemPerLimit|QOSMin"
    r"|Invalid(Account|QOS)|(Account|QOS)NotAllowed|can never run",
    re.I,
)


def limit_named(words: str, *, refused: bool) -> Limit | None:
    patterns = {Limit.JOBS: _REFUSED_JOBS if refused else _WAITING_JOBS} | _PATTERNS
    return next((limit for limit, pattern in patterns.items() if re.search(pattern, words, re.I)), None)


def objects_to_form(words: str) -> bool:
    """Says whether a refusal may be of a block under a node, or of a range. Each centre has its own words."""
    return bool(
        re.search(
            r"(whole|full|entire|exclusive)[ -]node|node range|range of nodes|time[-_]min|QOSMin|multiple of",
            words,
            re.I,
        )
    )


def never_starts(reason: str) -> bool:
    """Says whether a block that waits for this reason will wait for ever."""
    return bool(_NEVER_STARTS.search(reason))
