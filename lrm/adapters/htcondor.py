"""The adapter for HTCondor. Nodes must share the workdir. A block is one slot, and directives are submit commands."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ...config.errors import BadInput
from ...remote.outcome import Outcome
from ..adapter import Adapter, Listed, Reserved, last_match, mebibytes, stated, unreadable
from ..model import BlockRequest, BlockStatus, State

_STATES: dict[int, State] = {1: "queued", 2: "running", 3: "ended", 4: "ended", 5: "stuck", 6: "running", 7: "running"}
_ATTRIBUTES = "ClusterId,JobStatus,JobBatchName,HoldReason,RemoveReason,RemoteHost"
# An evicted job would start again before periodic_remove is next evaluated. This keeps the user's own requirements.
_ONLY_ONCE = "requirements = ($(requirements:true)) && NumJobStarts == 0"
_UNMET = re.compile(r"^\[\d+\] +0 +(.+)", re.M)
_EXPLAINING = re.compile(r"^ *(Hold reason: .+|No machines matched .+|[1-9]\d* (?:are|reject|match) .+)", re.M)


class HTCondor(Adapter):
    unsupported = ("queue", "exclusive", "parallel_environment")
    gone = r"Couldn't find/remove all jobs in cluster|Job \S+ not found|There are no jobs"
    dying = "marked for removal"
    reserved: ClassVar[Mapping[str, str]] = {
        r"^(?i:batch_name|(?:\+|MY\.)JobBatchName)\b": Reserved.NAMED,
        r"^(?i:request_cpus|machine_count)\b": "pilotq sizes blocks; set cores_per_node",
        r"^(?i:periodic_remove)\b": Reserved.TIMED,
        r"^(?i:queue|executable|arguments|initialdir)\b": Reserved.ONCE,
        r"^(?i:output|error)\b": Reserved.LOGGED,
    }

    def check(self) -> None:
        super().check()
        # A submit description has no quoting that keeps such characters as text.
        if not re.fullmatch(r"[\w.@-]*", self.site.project or ""):
            raise BadInput("project is an accounting group, whose name has only letters, digits and . _ @ -")

    def defaults(self) -> dict[str, Any]:
        return {"shared_nodes": True}  # A job gets a slot, and never a machine.

    def grants_parts(self) -> bool:
        return True

    def options(self, request: BlockRequest) -> list[list[str]]:
        site = self.site
        # HTCondor restarts evicted jobs and has no walltime, so periodic_remove ends the block in both cases.
        evicted = "JobStatus == 1 && NumJobStarts > 0"
        late = request.walltime and f"JobStatus == 2 && time() - EnteredCurrentStatus > {request.walltime:.0f}"
        return stated(
            ("batch_name", request.id),
            ("executable", f"{request.id}.sh"),
            ("transfer_executable", "false"),
            ("should_transfer_files", "no"),
            ("getenv", "HOME, USER, LOGNAME, PATH, LANG"),
            ("request_cpus", site.cores_per_node),
            ("request_memory", mebibytes(site.memory_per_node)),
            ("request_gpus", site.gpus_per_node),
            ("accounting_group", site.project),
            ("periodic_remove", f"({evicted}) || ({late})" if late else evicted),
            ("want_graceful_removal", "true"),
            ("notification", "never"),
        )

    def header(self, request: BlockRequest) -> list[str]:
        return ["# Submitted with this description:", *(f"#   {line}" for line in self._description(request))]

    def arguments(self, request: BlockRequest) -> list[str]:
        return []

    def submit_argv(self, request: BlockRequest) -> list[str]:
        return ["condor_submit", "-terse", "-"]

    def submit_input(self, request: BlockRequest, script: str) -> str:
        # The empty line keeps a last directive that ends in a backslash from continuing into the next.
        return "\n".join([*self._description(request), "", _ONLY_ONCE, "queue", ""])

    def parse_id(self, stdout: str) -> str | None:
        return last_match(r"(\d+)\.0 - \d+\.0", stdout) or last_match(
            r"1 job\(s\) submitted to cluster (\d+)\.", stdout
        )

    def status_argv(self, blocks: Mapping[str, str | None], user: str) -> list[str]:
        ours = f"stringListMember(JobBatchName, {json.dumps(','.join(blocks))})"
        return ["condor_q", "-constraint", ours, "-json", "-attributes", _ATTRIBUTES]

    def parse_status(self, outcome: Outcome) -> list[Listed]:
        try:
            jobs = json.loads(outcome.stdout.strip() or "[]")
            if outcome.status == 0 and isinstance(jobs, list) and (jobs or "error" not in outcome.stderr.lower()):
                return [Listed(str(job["JobBatchName"]), _status(job)) for job in jobs]
        except (ValueError, KeyError, TypeError, RecursionError):
            pass
        raise unreadable(outcome)

    def cancel_argv(self, lrm_ids: Sequence[str]) -> list[str]:
        return ["condor_rm", *lrm_ids]

    def explain_argv(self, lrm_id: str) -> list[str]:
        return ["condor_q", "-better-analyze", lrm_id]

    def parse_explanation(self, outcome: Outcome) -> str:
        unmet = [f"no slot has {condition}" for condition in _UNMET.findall(outcome.stdout)]
        return "; ".join(unmet + _EXPLAINING.findall(outcome.stdout))

    def _description(self, request: BlockRequest) -> list[str]:
        return [" = ".join(option) for option in self.options(request)] + self.directives()


def _status(job: Mapping[str, Any]) -> BlockStatus:
    lrm_id, number = str(job["ClusterId"]), job["JobStatus"]
    state = _STATES.get(number, "unknown")
    if number == 3 and job.get("RemoteHost"):  # It was removed, but its agent is still handing jobs back.
        state = "running"
    reasons = {
        "stuck": f"held: {job.get('HoldReason', 'no reason given')}",
        "ended": str(job.get("RemoveReason", "")),
        "unknown": f"JobStatus {number}",
    }
    return BlockStatus(lrm_id, state, reasons.get(state, ""))
