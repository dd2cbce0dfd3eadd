"""The adapter for PBS Pro and OpenPBS."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ...remote.outcome import Outcome
from ..adapter import Adapter, Listed, Reserved, clock, last_match, mebibytes, stated, unreadable
from ..model import BlockRequest, BlockStatus, State

_STATES: dict[str, State] = {
    **dict.fromkeys("QWT", "queued"),
    **dict.fromkeys("RSUEB", "running"),
    **dict.fromkeys("FXC", "ended"),
    "H": "stuck",
}
_ID = r"\d+(?:\[\d*\])?(?:\.[\w.@-]+)?"
_ATTRIBUTE = re.compile(r"^ +([\w.]+) = (.*)", re.M | re.ASCII)
_ADDITION = re.compile(r"-l\s*(?:select|nodes)=(:\S+)")
# `qstat -u` cuts names short, and `-F json` may be invalid. qselect is needed only for a block whose id was lost.
_LIST = r"""
set -f
user=$1 server=$2 ids=$3
shift 3
for name; do ids+=" $(qselect ${server:+-q "@$server"} -u "$user" -N "$name")" || exit; done
set -- $ids
(($# == 0)) || exec qstat -f "$@"
"""
# pbs_release_nodes takes vnodes, of which a host may have several. `exec_host` and `exec_vnode` list the same chunks.
_GIVE_BACK = r"""
set -ef -o pipefail
id=$1
shift
vnodes=$(qstat -f "$id" | sed -z 's/\n\t//g' | awk -v hosts=" $* " '
    $1 == "exec_host" {count = split($3, on, "+")}
    $1 == "exec_vnode" {split($3, chunks, /\)\+\(/)}
    END {
        for (i = 1; i <= count; i++) {
            sub(/[.:\/].*/, "", on[i])
            if (!index(hosts, " " on[i] " ")) continue
            for (j = split(chunks[i], names, "+"); j; j--) {
                gsub(/^\(|[:)].*/, "", names[j])
                if (!seen[names[j]]++) print names[j]
            }
        }
    }')
[[ $vnodes ]] || { echo "the job $id has no vnode on $*" >&2; exit 1; }
exec pbs_release_nodes -j "$id" $vnodes
"""


class Pbs(Adapter):
    prefix = "#PBS"
    several_queues = False
    launchers = ("pbsdsh", "mpiexec", "aprun", "ssh", "single")
    submit_command: ClassVar[tuple[str, ...]] = ("qsub", "-f")  # Without -f, qsub leaves a daemon behind for a minute.
    gone = "Unknown Job Id|Job has finished|invalid state.* (?:COMPLETE|EXITING)|nonexistent job id"
    dying = "Request invalid for state of job"
    reserved: ClassVar[Mapping[str, str]] = {
        r"-N": Reserved.NAMED,
        r"-l\s*(?:\S*,)?(?:select|nodes)=": f"{Reserved.SIZED}. A line such as -l select=:model=big adds to each node",
        r"-l\s*(?:\S*,)?walltime=": Reserved.TIMED,
        r"-J|-t|-I|-r\s*y|-W\s*block=": Reserved.ONCE,
        r"-o|-e": Reserved.LOGGED,
        r"-z": "pilotq needs the id that qsub prints",
    }

    def defaults(self) -> dict[str, Any]:
        return {"grace": 8.0}  # PBS's default kill_delay is 10 s.

    def grants_parts(self) -> bool:
        return True

    def takes_nodes_back(self) -> bool:
        return self.launcher(2) in ("pbsdsh", "ssh")

    def renumbers_nodes(self) -> bool:
        """A task keeps its node's old number. Its `pbsdsh` then fails, and one that is under way can crash pbs_mom."""
        return True

    def give_back_argv(self, lrm_id: str, hosts: Sequence[str]) -> list[str]:
        return ["bash", "-c", _GIVE_BACK, "give-back", lrm_id, *(host.partition(".")[0] for host in hosts)]

    def options(self, request: BlockRequest) -> list[list[str]]:
        return stated(
            ("-N", request.id),
            *self.resources(request),
            ("-l walltime=", clock(request.walltime)),
            ("-q", self.site.queue),
            ("-A", self.site.project),
            ("-S", "/bin/bash"),
            ("-r", "n"),
            ("-m", "n"),
            ("-j", "oe"),
            ("-o", "/dev/null"),  # Otherwise PBS would overwrite the log with its spooled output when the job ends.
        )

    def resources(self, request: BlockRequest) -> list[tuple[str, object]]:
        site = self.site
        memory = f":mem={mebibytes(site.memory_per_node)}mb" if site.memory_per_node else ""
        gpus = f":ngpus={site.gpus_per_node}" if site.gpus_per_node else ""
        place = "scatter:excl" if site.exclusive else "scatter"
        return [
            ("-l select=", f"{request.nodes}:ncpus={site.cores_per_node}{memory}{gpus}{self.additions()}"),
            ("-l place=", not self.directive(r"-l\s*(?:\S*,)?place=") and place),
        ]

    def additions(self) -> str:
        """Returns what the user's directives add to the request for each node."""
        return "".join(found[1] for line in super().directives() if (found := _ADDITION.fullmatch(line)))

    def directives(self) -> list[str]:
        return [line for line in super().directives() if not _ADDITION.fullmatch(line)]

    def submit_argv(self, request: BlockRequest) -> list[str]:
        return [*self.submit_command, *self.arguments(request), f"{request.id}.sh"]

    def parse_id(self, stdout: str) -> str | None:
        return last_match(f"({_ID})", stdout)

    def status_argv(self, blocks: Mapping[str, str | None], user: str) -> list[str]:
        ids = [lrm_id for lrm_id in blocks.values() if lrm_id]
        if lost := [name for name, lrm_id in blocks.items() if not lrm_id]:
            server = (self.site.queue or "").partition("@")[2]
            return ["bash", "-c", _LIST, "qstat", user, server, " ".join(ids), *lost]
        return ["qstat", "-f", *ids]

    def parse_status(self, outcome: Outcome) -> list[Listed]:
        jobs = records(outcome.stdout, "Job Id")
        whole = all(re.fullmatch(_ID, lrm_id) and {"Job_Name", "job_state"} <= job.keys() for lrm_id, job in jobs)
        if not self.succeeded(outcome) or not whole or (outcome.stdout.strip() and not jobs):
            raise unreadable(outcome)
        return [Listed(job["Job_Name"], _status(lrm_id, job)) for lrm_id, job in jobs]

    def cancel_argv(self, lrm_ids: Sequence[str]) -> list[str]:
        return ["qdel", *lrm_ids]

    def explain_argv(self, lrm_id: str) -> list[str]:
        return ["qstat", "-f", lrm_id]

    def parse_explanation(self, outcome: Outcome) -> str:
        wanted = ("job_state", "queue", "comment", "sched_hint", "Hold_Types", "estimated.start_time")
        jobs = records(outcome.stdout, "Job Id")
        return "; ".join(f"{key} = {job[key]}" for _, job in jobs for key in wanted if key in job)


def records(text: str, kind: str) -> list[tuple[str, dict[str, str]]]:
    """Returns each record's name and attributes from a `qstat -f` style listing, where a tab continues a line."""
    _, *parts = re.split(rf"^{kind}: *(.*)", text.replace("\n\t", ""), flags=re.M)
    # The first of two equal keys wins, since a later one can be text inside a value.
    return [
        (name.strip(), {key: value.strip() for key, value in reversed(_ATTRIBUTE.findall(body))})
        for name, body in zip(parts[::2], parts[1::2], strict=True)
    ]


def _status(lrm_id: str, job: Mapping[str, str]) -> BlockStatus:
    letter, comment = job["job_state"], job.get("comment", "")
    state = _STATES.get(letter, "unknown")
    code = job.get("exit_status") or job.get("Exit_status")
    reasons = {
        "queued": comment,
        "stuck": f"held ({job.get('Hold_Types', '?')}) {comment}".strip(),
        "ended": f"exit status {code}" if code else comment,
        "unknown": f"state {letter}",
    }
    return BlockStatus(lrm_id, state, reasons.get(state, ""))
