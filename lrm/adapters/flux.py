"""The adapter for Flux. A block is a `flux batch` job, and so has a Flux instance of its own."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ...remote.outcome import Outcome
from ..adapter import Adapter, Listed, Reserved, last_match, stated, unreadable
from ..allocation.flux import plain_id
from ..model import BlockRequest, BlockStatus, State

_STATES: dict[str, State] = {
    **dict.fromkeys(("NEW", "DEPEND", "PRIORITY", "SCHED"), "queued"),
    **dict.fromkeys(("RUN", "CLEANUP"), "running"),
    "INACTIVE": "ended",
}
_HELD = 0  # A job of this urgency is never scheduled.
# Unless Flux is set up to check that at once, it accepts a job that can never run, and then ends it.
_CHECK = r"""
said=$(flux batch --dry-run "$@" | flux job-validator --jobspec-only --plugins=feasibility 2>&1)
if [[ $said =~ \"errstr\":\ *\"([^\"]*unsatisfiable[^\"]*) ]]; then echo "${BASH_REMATCH[1]}" >&2; exit 1; fi
"""
# Flux lists no job as waiting in a stopped queue, so the queue is asked.
_EXPLAIN = r"""
queue=$(flux jobs --no-header --format={queue} "$1") || exit
flux queue status ${queue:+"$queue"} | grep -E 'stopped|disabled'
exit 0
"""


class Flux(Adapter):
    prefix = "#FLUX:"
    several_queues = False
    launchers = ("flux", "single")
    gone = "is inactive|unknown job|No such job"
    reserved: ClassVar[Mapping[str, str]] = {
        r"--job-name": Reserved.NAMED,
        r"-N|--nodes|-n|--nslots|-c|--cores|-g|--gpus": f"{Reserved.SIZED} or gpus_per_node",
        r"-t|--time-limit": Reserved.TIMED,
        r"--wrap|--dry-run": Reserved.ONCE,
        r"--output|--error": Reserved.LOGGED,
        r"--quiet": "pilotq needs the id that flux prints",
    }

    def defaults(self) -> dict[str, Any]:
        return {"grace": 4.0}  # Flux's default kill-timeout is 5 s.

    def grants_parts(self) -> bool:
        return not self.directive("-x|--exclusive")

    def options(self, request: BlockRequest) -> list[list[str]]:
        site = self.site
        return stated(
            ("--job-name=", request.id),
            ("--nodes=", request.nodes),
            ("--nslots=", request.nodes),
            ("--cores-per-slot=", site.cores_per_node),
            ("--gpus-per-slot=", site.gpus_per_node),
            ("--time-limit=", request.walltime and f"{request.walltime:.0f}s"),
            ("--queue=", site.queue),
            ("--bank=", site.project),
            ("--exclusive", site.exclusive),
            ("--output=", f"{request.id}.log"),
            ("--setopt=", "output.mode=append"),
        )

    def preamble(self, request: BlockRequest) -> list[str]:
        # A scheduler in this job must submit its blocks beside the job, and not into it.
        return ["[[ $pq_stage != first ]] || export FLUX_URI=$(flux getattr parent-uri)"] if request.module else []

    def submit_argv(self, request: BlockRequest) -> list[str]:
        script = f'{{{_CHECK}}} </dev/null\nexec flux batch "$@"'
        return ["bash", "-c", script, "flux", *self.arguments(request), f"{request.id}.sh"]

    def trial_argv(self, request: BlockRequest) -> list[str]:
        return ["bash", "-c", _CHECK, "flux", *self.arguments(request)]

    def parse_id(self, stdout: str) -> str | None:
        return last_match(r"(f[1-9A-HJ-NP-Za-km-z]{1,11})", plain_id(stdout))

    def status_argv(self, blocks: Mapping[str, str | None], user: str) -> list[str]:
        # `--since` leaves out only the jobs that ended earlier.
        return ["flux", "jobs", "--json", "--filter=pending,running,inactive", "--since=-15m", "--count=0"]

    def parse_status(self, outcome: Outcome) -> list[Listed]:
        try:
            jobs = json.loads(outcome.stdout)["jobs"]
            if outcome.status == 0 and isinstance(jobs, list):
                return [Listed(str(job.get("name", "?")), _status(job)) for job in jobs]
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        raise unreadable(outcome)

    def cancel_argv(self, lrm_ids: Sequence[str]) -> list[str]:
        return ["flux", "cancel", *lrm_ids]

    def explain_argv(self, lrm_id: str) -> list[str]:
        return ["bash", "-c", _EXPLAIN, "flux", lrm_id]


def _status(job: Mapping[str, Any]) -> BlockStatus:
    lrm_id, word = plain_id(job["jobid"]), job["state"]
    state = _STATES.get(word, "unknown")
    if state == "queued" and job.get("urgency") == _HELD:
        return BlockStatus(lrm_id, "stuck", "held (urgency 0)")
    if state == "queued":
        waits = job.get("annotations", {}).get("sched", {}).get("reason_pending", "")
        return BlockStatus(lrm_id, state, "Dependency" if word == "DEPEND" else str(waits))
    if state == "ended":
        exception = job.get("exception", {})
        words = (job.get("result"), exception.get("type"), exception.get("note"))
        return BlockStatus(lrm_id, state, ": ".join(filter(None, words)), exception.get("type") == "node-failure")
    return BlockStatus(lrm_id, state, f"state {word}" if state == "unknown" else "")
