"""The adapter for Cobalt, which grants whole nodes."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from ...remote.outcome import Outcome
from ..adapter import Adapter, Listed, Reserved, last_match, nonblank_lines, stated, unreadable
from ..model import BlockRequest, BlockStatus, State

_STATES: dict[str, State] = {
    **dict.fromkeys(("queued", "dep_hold", "maxrun_hold", "starting", "preempted"), "queued"),
    **dict.fromkeys(("running", "preempting", "killing", "exiting"), "running"),
    **dict.fromkeys(("user_hold", "admin_hold", "dep_fail"), "stuck"),
    "done": "ended",
}


class Cobalt(Adapter):
    several_queues = False
    prefix = "#COBALT"
    launchers = ("ssh", "aprun", "mpiexec", "single")
    wall_granularity = 60
    reserved: ClassVar[Mapping[str, str]] = {
        r"--jobname": Reserved.NAMED,
        r"-n|--nodecount": Reserved.SIZED,
        r"-t|--time": Reserved.TIMED,
        r"-I|--interactive|--mode": Reserved.ONCE,
        r"-[oeO]|--output|--error": Reserved.LOGGED,
    }

    def options(self, request: BlockRequest) -> list[list[str]]:
        return stated(
            ("--jobname", request.id),
            ("-n", request.nodes),
            ("-t", f"{(request.walltime or 0) // 60:.0f}"),  # 0 asks for the queue's longest time.
            ("-q", self.site.queue),
            ("-A", self.site.project),
            # Without these, each block would leave three files that are named after its id.
            ("-o", self.output(request)),
            ("-e", self.output(request)),
            ("--debuglog", self.output(request)),
        )

    def submit_argv(self, request: BlockRequest) -> list[str]:
        return ["qsub", "--mode", "script", *self.arguments(request), f"./{request.id}.sh"]

    def parse_id(self, stdout: str) -> str | None:
        return last_match(r"(\d+)", stdout) or last_match(r"(\d+) .*", stdout)  # A site's message may follow the id.

    def status_argv(self, blocks: Mapping[str, str | None], user: str) -> list[str]:
        # The name comes last, because other jobs' names may hold spaces.
        return ["qstat", "-u", user, "--header", "JobID:State:JobName"]

    def parse_status(self, outcome: Outcome) -> list[Listed]:
        lines = [line.split() for line in nonblank_lines(outcome.stdout) if line.strip("=")]
        start = next((index for index, words in enumerate(lines) if words[0] == "JobID"), None)
        if outcome.status or start is None or "State" not in lines[start]:
            raise unreadable(outcome)
        jobs = [dict(zip(lines[start], words, strict=False)) for words in lines[start + 1 :]]
        if not all(job["JobID"].isdecimal() and "State" in job for job in jobs):
            raise unreadable(outcome)
        return [Listed(_name(job), _status(job["JobID"], job["State"])) for job in jobs]

    def cancel_argv(self, lrm_ids: Sequence[str]) -> list[str]:
        return ["qdel", *lrm_ids]


def _name(job: Mapping[str, str]) -> str:
    name = job.get("JobName", "")
    return "" if name in ("N/A", "-") else name


def _status(lrm_id: str, word: str) -> BlockStatus:
    return BlockStatus(lrm_id, _STATES.get(word, "unknown"), "" if word in ("queued", "running") else word)
