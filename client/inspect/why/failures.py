"""Groups failed jobs by cause. It does no I/O."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ....model.reasons import ReasonCode, Why
from ....model.records import JobRecord
from ....model.states import JobState
from ....model.text import format_duration, format_size

# Numbers, paths and quoted words differ from job to job while the cause stays the same.
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\S*[\d/]\S*""")
_OUT_OF_MEMORY = re.compile(r"MemoryError|bad_alloc|out of memory|cannot allocate", re.I)
_EXAMPLES = 3


@dataclass(frozen=True)
class Cause:
    state: str
    count: int
    cause: str
    advice: str | None = None
    details: list[str] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)


def failure_causes(jobs: Iterable[JobRecord]) -> list[Cause]:
    groups = defaultdict(list)
    for job in jobs:
        reason, last_line = job.fields.get("reason", ""), job.fields.get("stderr", "").rpartition("\n")[2]
        # pilotq killed it, so its stderr doesn't show the cause.
        stopped = _code(job) in (Why.OVER_MEMORY, Why.TIMED_OUT)
        key = reason if stopped else (job.fields.get("exit_code"), _PARTICULARS.sub("_", f"{reason} {last_line}"))
        groups[key].append(job)
    causes = []
    for group in sorted(groups.values(), key=len, reverse=True):
        group.sort(key=lambda job: (len(job.id), job.id))
        first = group[0]
        details = first.fields.get("stderr", "").splitlines()[-8:]
        hosts = {job.fields.get("host") for job in group}
        cause = first.fields.get("reason", "it failed")
        cause += f" (all on {first.fields['host']})" if len(group) > 2 and hosts - {None} and len(hosts) == 1 else ""
        causes.append(
            Cause(JobState.FAILED, len(group), cause, _advice(first), details, [job.id for job in group[:_EXAMPLES]])
        )
    return causes


def _code(job: JobRecord) -> ReasonCode | None:
    return job.reason.code if job.reason else None


def _advice(job: JobRecord) -> str:
    spec, code = job.spec, job.fields.get("exit_code")
    retry = f"pilotq retry {job.batch}"
    # This is the job's stderr, or the system's error if the job could not be started.
    said = f"{job.reason.fields.get('error', '') if job.reason else ''} {job.fields.get('stderr', '')}"
    found = _OUT_OF_MEMORY.search(said)
    if selector := "more than its memory" if _code(job) is Why.OVER_MEMORY else found and found[0]:
        # A job that failed to allocate memory may have used very little, so its request counts too.
        held = max(spec.get("memory", 1 << 30), int(job.fields.get("max_rss", 0)))
        more = format_size(1 << (2 * held - 1).bit_length())
        return f"give it more: {retry} --reason {shlex.quote(selector)} --memory {more}"
    if _code(job) is Why.TIMED_OUT:
        return f"give it longer: {retry} --reason timeout --timeout {format_duration(2 * spec['timeout'])}"
    if code in ("126", "127"):
        return f"see that the program exists on the nodes and may be run, or load it in `setup`; then {retry}"
    if code == "137":
        return (
            f"the kernel or the batch system may have killed it for its memory: {retry} --exit-code 137 --memory SIZE"
        )
    if code in (None, "0"):
        return f"once that is mended: {retry}"
    return f"read it all with pilotq logs {shlex.quote(job.id)} --stderr; once mended: {retry} --exit-code {code}"
