"""The adapter for IBM Spectrum LSF 10.1."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from ...remote.outcome import Outcome
from ..adapter import Adapter, Listed, Reserved, last_match, mebibytes, nonblank_lines, stated, unreadable
from ..model import BlockRequest, BlockStatus, State

_STATES: dict[str, State] = {
    **dict.fromkeys(("PEND", "WAIT", "PROV"), "queued"),
    **dict.fromkeys(("RUN", "USUSP", "SSUSP"), "running"),
    **dict.fromkeys(("DONE", "EXIT", "ZOMBI", "POST_DONE", "POST_ERR"), "ended"),
    "PSUSP": "stuck",
}


class Lsf(Adapter):
    prefix = "#BSUB"
    # Brackets count as plain, because a -R on the command line would replace the user's own.
    plain = r"[\w.,:=/@+\[\]-]+"
    launchers = ("blaunch", "mpiexec", "aprun", "ssh", "single")
    wall_granularity = 60
    gone = r"Job <.*> is not found|No (?:\w+ )?job found|Job has already finished"
    dying = "is being terminated|Operation is in progress"
    reserved: ClassVar[Mapping[str, str]] = {
        r"-J\b": Reserved.NAMED,
        r"-n\b|-nnodes\b|\S*span\[": Reserved.SIZED,
        r"-W\b": Reserved.TIMED,
        r"-I|-K\b|-r\b": Reserved.ONCE,
        r"-(?:oo?|eo?)\b": Reserved.LOGGED,
    }

    def grants_parts(self) -> bool:
        return True

    def takes_nodes_back(self) -> bool:
        return self.launcher(2) in ("blaunch", "ssh")

    def give_back_argv(self, lrm_id: str, hosts: Sequence[str]) -> list[str]:
        return ["bresize", "release", " ".join(hosts), lrm_id]  # A host without a count loses all its slots.

    def options(self, request: BlockRequest) -> list[list[str]]:
        site = self.site
        memory = None if self.directive(r"\S*rusage\[[^\]]*mem=") else mebibytes(site.memory_per_node)
        # Where LSF enforces the limit for a job, and not for each process, it counts all the hosts together.
        limit = None if self.directive(r"-M\b") else mebibytes((site.memory_per_node or 0) * request.nodes)
        return stated(
            ("-J", request.id),
            ("-n", request.nodes * site.cores_per_node),
            ("-R", f"span[ptile={site.cores_per_node}]"),
            ("-R", memory and f"rusage[mem={memory}MB]"),
            # Without this, the queue's default memory limit would hold for the whole block.
            ("-M", limit and f"{limit}MB"),
            ("-gpu num=", not self.directive(r"-gpu\b") and site.gpus_per_node),
            ("-W", request.walltime and f"{request.walltime // 3600:.0f}:{request.walltime // 60 % 60:02.0f}"),
            ("-q", site.queue and site.queue.replace(",", " ")),
            ("-P", site.project),
            ("-x", site.exclusive),
            ("-rn", True),
            ("-o", self.output(request)),
        )

    def submit_argv(self, request: BlockRequest) -> list[str]:
        return ["bsub", *self.arguments(request)]

    def submit_input(self, request: BlockRequest, script: str) -> str:
        return script  # bsub reads directives only from stdin.

    def parse_id(self, stdout: str) -> str | None:
        return last_match(r"Job <(\d+)> is submitted.*", stdout)

    def status_argv(self, blocks: Mapping[str, str | None], user: str) -> list[str]:
        names = os.path.commonprefix(list(blocks)) + "*"  # noqa: RUF071 (these are no paths)
        return ["bjobs", "-a", "-u", user, "-J", names, "-o", "jobid stat job_name pend_reason exit_reason", "-json"]

    def parse_status(self, outcome: Outcome) -> list[Listed]:
        said = nonblank_lines(outcome.stdout + outcome.stderr)
        if said and all(re.fullmatch(self.gone, line) for line in said):
            return []
        try:
            # Sites print banners before the JSON, and a pending reason may hold a raw line break.
            records = json.loads(outcome.stdout[outcome.stdout.index("{") :], strict=False)["RECORDS"]
            jobs = [job for job in records if not re.search(self.gone, job.get("ERROR", ""))]
            listing = [Listed(job["JOB_NAME"].strip(), _status(job)) for job in jobs]
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise unreadable(outcome) from None
        only_gone = len(jobs) < len(records) and not outcome.stderr.strip()
        if isinstance(records, list) and (self.succeeded(outcome) or only_gone):
            return listing
        raise unreadable(outcome)

    def cancel_argv(self, lrm_ids: Sequence[str]) -> list[str]:
        return ["bkill", *lrm_ids]

    def explain_argv(self, lrm_id: str) -> list[str]:
        return ["bjobs", "-p", "-noheader", lrm_id]

    def parse_explanation(self, outcome: Outcome) -> str:
        return " ".join(nonblank_lines(outcome.stdout)[1:])


def _status(job: Mapping[str, str]) -> BlockStatus:
    word = job["STAT"]
    state = _STATES.get(word, "unknown")
    why = " ".join(job.get("EXIT_REASON" if state == "ended" else "PEND_REASON", "").split())
    reason = "" if state == "running" else why if word == "PEND" else f"{word} {why}".strip()
    return BlockStatus(job["JOBID"].strip(), state, reason, node_failed=word == "ZOMBI")
