"""The adapter for Slurm."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from ...remote.outcome import Outcome
from ..adapter import Adapter, Listed, Reserved, clock, last_match, mebibytes, nonblank_lines, stated, unreadable
from ..model import BlockRequest, BlockStatus, State

_STATES: dict[str, State] = {
    **dict.fromkeys(("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_FED"), "queued"),
    # A completing block's agents may still be handing their jobs back, and its outcome is not shown yet.
    **dict.fromkeys(("RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING", "STAGE_OUT"), "running"),
    **dict.fromkeys(("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL"), "ended"),
    **dict.fromkeys(("DEADLINE", "OUT_OF_MEMORY"), "ended"),
    "REVOKED": "running",  # Another cluster of the federation has started it.
    **dict.fromkeys(("REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"), "stuck"),
}
_HELD = re.compile(r"held|JobHoldMaxRequeue|DependencyNeverSatisfied|BadConstraints", re.I)
_LINE = re.compile(r"(\d[\d_+]*)\|([A-Z_]+)\|([^|]*)\|(.*)", re.ASCII)
_EXPLAINING = re.compile(r"\b(?:JobState|Reason|Partition|TimeLimit|StartTime|NumNodes|NumCPUs|QOS|Account)=\S+")
_SHAPING, _MEMORY, _GPUS = "--ntasks|-n|--cpus-per-|-c", "--mem(?:-per-[cg]pu)?[= ]", r"--gres[= ]\S*gpu|--gpus|-G"
# sbatch takes these from variables, which centres tell their users to export. Each has an option and its short form.
_FROM_VARIABLES = {
    "SBATCH_PARTITION": ("--partition", "-p"),
    "SBATCH_ACCOUNT": ("--account", "-A"),
    "SBATCH_QOS": ("--qos", "-q"),
    "SBATCH_CONSTRAINT": ("--constraint", "-C"),
    "SBATCH_RESERVATION": ("--reservation",),
    "SBATCH_WCKEY": ("--wckey",),
}
# Backfill sets the limit only after it has made the job's variables, so the controller is asked.
_READ_WALLTIME = """\
pq_times=$(SLURM_TIME_FORMAT=%s squeue --noheader --all --jobs="$SLURM_JOB_ID" --format=%e-%S)
[[ $pq_times =~ ^[1-9][0-9]*-[1-9][0-9]*$ ]] && pq_walltime=$((pq_times)) || pq_walltime={least:.0f}"""
# Slurm wants the nodes that stay. If it finds a job's id in the variables, it writes scripts to the current folder.
_GIVE_BACK = r"""
set -ef -o pipefail
unset SLURM_JOB_ID
where=$1 id=$2
shift 2
held=$(squeue $where --noheader --all --jobs="$id" --format=%N | tail -n 1)
kept=$(scontrol show hostnames "$held" | grep -vxF "$(printf '%s\n' "$@")" | paste -sd,)
exec scontrol $where update JobId="$id" NodeList="$kept"
"""


class Slurm(Adapter):
    prefix = "#SBATCH"
    launchers = ("srun", "mpiexec", "aprun", "ssh", "single")
    wall_granularity = 60
    gone = "Invalid job id specified|already completing or completed"
    reserved: ClassVar[Mapping[str, str]] = {
        r"-J|--job-name": Reserved.NAMED,
        r"-N|--nodes\b": Reserved.SIZED,
        r"-t|--time(?![\w-])|--time-min": Reserved.TIMED,
        r"-a|--array|--requeue|--wrap|-W|--wait(?![\w-])": Reserved.ONCE,
        r"-o|--output|-e|--error": Reserved.LOGGED,
        r"(?:-M|--clusters?)[= ]*\S*,": "a site is one cluster; declare a site for each",
    }

    def options(self, request: BlockRequest) -> list[list[str]]:
        site = self.site
        # Slurm refuses two ways of asking for one resource, so the user's way replaces ours.
        memory = None if self.directive(_MEMORY) else mebibytes(site.memory_per_node)
        gpus = 0 if self.directive(_GPUS) else site.gpus_per_node
        shaped = self.directive(_SHAPING)
        return stated(
            ("--job-name=", request.id),
            ("--nodes=", f"{request.fewest_nodes}-{request.nodes}" if request.fewest_nodes else request.nodes),
            ("--ntasks-per-node=", not shaped and 1),
            ("--cpus-per-task=", not shaped and site.cores_per_node),
            ("--mem=", memory and f"{memory}M"),
            ("--gres=", gpus and f"gpu:{gpus}"),
            ("--time=", clock(request.walltime)),
            ("--time-min=", clock(request.shortest)),
            ("--partition=", site.queue),
            ("--account=", site.project),
            *((f"{_FROM_VARIABLES[name][0]}=", value) for name, value in site.submit_env.items()),
            ("--exclude=", not self.directive(r"--exclude\b|-x|--nodelist|-w") and ",".join(request.avoid)),
            ("--exclusive", site.exclusive),
            ("--output=", self.output(request)),
            ("--open-mode=", "append"),
            ("--no-requeue", True),
            ("--no-kill", True),
        )

    def takes_ranges(self) -> bool:
        return not self.directive(_SHAPING)

    def grants_parts(self) -> bool:
        return not self.directive(rf"{_SHAPING}|{_MEMORY}|{_GPUS}|--exclusive")

    def takes_nodes_back(self) -> bool:
        return self.launcher(2) in ("srun", "ssh")

    def read_grant(self, request: BlockRequest) -> list[str]:
        nodes = [f"pq_nodes=${{SLURM_JOB_NUM_NODES:-{request.fewest_nodes}}}"] if request.fewest_nodes else []
        return nodes + ([_READ_WALLTIME.format(least=request.shortest)] if request.shortest else [])

    def give_back_argv(self, lrm_id: str, hosts: Sequence[str]) -> list[str]:
        return ["bash", "-c", _GIVE_BACK, "give-back", "".join(self.cluster_option()), lrm_id, *hosts]

    def submit_variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The site's own settings and directives win over the variables."""
        given = {name: environ[name] for name in _FROM_VARIABLES if environ.get(name) and not self._stated(name)}
        return {name: value for name, value in given.items() if value.isprintable()}

    def chosen(self, variable: str) -> str | None:
        """Returns what blocks give for the option that belongs to this variable, such as SBATCH_QOS."""
        return self._stated(variable) or self.site.submit_env.get(variable)

    def _stated(self, variable: str) -> str | None:
        settings = {"SBATCH_PARTITION": self.site.queue, "SBATCH_ACCOUNT": self.site.project}
        found = self.directive(rf"(?:{'|'.join(_FROM_VARIABLES[variable])})[= ]*[\"']?([^\s\"']+)")
        return found[1] if found else settings.get(variable)

    def launcher(self, nodes: int) -> str:
        # Slurm warns only steps of a preemption, so even a block of one node runs its agent in a step.
        return self.site.launcher or "srun"

    def trial_argv(self, request: BlockRequest) -> list[str]:
        return ["sbatch", "--test-only", *self.arguments(request)]

    def submit_argv(self, request: BlockRequest) -> list[str]:
        return ["sbatch", "--parsable", *self.arguments(request), f"{request.id}.sh"]

    def parse_id(self, stdout: str) -> str | None:
        return last_match(r"(?:Submitted batch job )?(\d+)(?:;\S+| on cluster \S+)?", stdout)

    def status_argv(self, blocks: Mapping[str, str | None], user: str) -> list[str]:
        # Blocks are listed by name, because squeue fails in the same way for an unknown id as for a dead controller.
        mine = [f"--user={user}", f"--name={','.join(blocks)}"]
        where = self.cluster_option() or ["--federation"]
        return ["squeue", *where, "--noheader", "--all", "--states=all", *mine, "--format=%i|%T|%j|%r"]

    def parse_status(self, outcome: Outcome) -> list[Listed]:
        rows = [_LINE.fullmatch(line) for line in nonblank_lines(outcome.stdout) if not line.startswith("CLUSTER: ")]
        if outcome.status or not all(rows) or (not rows and "error" in outcome.stderr):
            raise unreadable(outcome)
        # In a federation, the cluster that runs a job knows more of it than one that only has a revoked copy.
        real = {row[1] for row in rows if row and row[2] != "REVOKED"}
        kept = [row for row in rows if row and not (row[2] == "REVOKED" and row[1] in real)]
        return [Listed(row[3], _status(row[1], row[2], row[4])) for row in kept]

    def cancel_argv(self, lrm_ids: Sequence[str]) -> list[str]:
        return ["scancel", *self.cluster_option(), *lrm_ids]

    def explain_argv(self, lrm_id: str) -> list[str]:
        return ["scontrol", *self.cluster_option(), "show", "job", lrm_id]

    def parse_explanation(self, outcome: Outcome) -> str:
        return " ".join(field for field in _EXPLAINING.findall(outcome.stdout) if not field.endswith("=(null)"))

    def cluster_option(self) -> list[str]:
        """Returns the --clusters option if the directives name a cluster, because only that cluster knows the job."""
        found = self.directive(r"(?:-M|--clusters?)[= ]*[\"']?([\w.-]+)")
        return [f"--clusters={found[1]}"] if found else []


def _status(lrm_id: str, word: str, reason: str) -> BlockStatus:
    if word == "PENDING":
        return BlockStatus(lrm_id, "stuck" if _HELD.search(reason) else "queued", "" if reason == "None" else reason)
    failed = word in ("NODE_FAIL", "BOOT_FAIL")
    return BlockStatus(lrm_id, _STATES.get(word, "unknown"), "" if word == "RUNNING" else word, failed)
