"""Reads a call of srun, with the variables through which it inherits the job's options."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...config.errors import BadInput
from ...lrm.allocation.hostlist import expand
from ..directives.dialect import Option
from ..directives.getopt import Options
from ..directives.request import Amount, Per, read_number, read_size
from ..directives.slurm import read_gpus, read_tres
from .job import StepJob

# pilotq applies these itself, or they can't change what a step does.
_PLACING = """
    account/A= accel-bind= constraint/C= cores-per-socket= cpu-bind= cpu_bind= cpu-freq= cpus-per-gpu= cpus-per-task/c=
    distribution/m= exact exclude/x= exclusive? export= external-launcher gpu-bind= gpus/G= gpus-per-node=
    gpus-per-task= gres= gres-flags= hint= job-name/J= jobid= mem= mem-bind= mem_bind= mem-per-cpu= mem-per-gpu=
    nodelist/w= nodes/N= ntasks/n= ntasks-per-core= ntasks-per-gpu= ntasks-per-node= ntasks-per-socket= overcommit/O
    overlap oversubscribe/s partition/p= preserve-env/E qos/q= relative/r= sockets-per-node= tasks-per-node=
    threads-per-core= tres-bind= tres-per-task= whole
"""
# The real srun gets these. Without one, pilotq applies them.
_PASSED = """
    chdir/D= comment= disable-status/X error/e= input/i= kill-on-bad-exit/K? label/l mpi= no-kill/k? open-mode=
    output/o= quiet/Q time/t= unbuffered/u verbose/v wait/W=
"""
_ONLY_REAL = """
    bcast? container= epilog= help/h multi-prog prolog= propagate? pty? resv-ports? signal= task-epilog= task-prolog=
    version/V
"""
_OPTIONS = Options(_PLACING + _PASSED + _ONLY_REAL)
_OWN, _APPLIED = Options(_PLACING), Options(_PLACING + _PASSED)
_FROM_VARIABLES = {
    "SLURM_NPROCS": "--ntasks",
    "SLURM_NTASKS": "--ntasks",
    "SLURM_JOB_NUM_NODES": "--nodes",
    "SLURM_NTASKS_PER_NODE": "--ntasks-per-node",
    "SLURM_NTASKS_PER_GPU": "--ntasks-per-gpu",
    "SLURM_CPUS_PER_TASK": "--cpus-per-task",
    "SRUN_CPUS_PER_TASK": "--cpus-per-task",
    "SLURM_CPUS_PER_GPU": "--cpus-per-gpu",
    "SLURM_MEM_PER_CPU": "--mem-per-cpu",
    "SLURM_MEM_PER_GPU": "--mem-per-gpu",
    "SLURM_TRES_PER_TASK": "--tres-per-task",
    "SLURM_GPUS_PER_TASK": "--gpus-per-task",
    "SLURM_TRES_BIND": "--tres-bind",
    "SLURM_GPU_BIND": "--gpu-bind",
    "SLURM_CPU_BIND": "--cpu-bind",
    "SLURM_DISTRIBUTION": "--distribution",
    "SLURM_EXACT": "--exact",
    "SLURM_EXCLUSIVE": "--exclusive",
    "SLURM_OVERLAP": "--overlap",
    "SLURM_OVERCOMMIT": "--overcommit",
    "SLURM_EXPORT_ENV": "--export",
    "SRUN_EXPORT_ENV": "--export",
    "SLURM_KILL_BAD_EXIT": "--kill-on-bad-exit",
    "SLURM_LABELIO": "--label",
    "SLURM_MPI_TYPE": "--mpi",
    "SLURM_OPEN_MODE": "--open-mode",
    "SLURM_TASK_PROLOG": "--task-prolog",
}
_OTHER_NAMES = {"--tasks-per-node": "--ntasks-per-node", "--cpu_bind": "--cpu-bind"}
_MEMORY = {"--mem": Per.NODE, "--mem-per-cpu": Per.CORE, "--mem-per-gpu": Per.GPU}
_GPUS = {"--gpus-per-task": Per.TASK, "--gpus": Per.JOB, "--gpus-per-node": Per.NODE}


class Need(NamedTuple):
    """What a step takes of its job. Where an amount is None, it takes all that the job has on its nodes."""

    tasks: int
    nodes: range
    most_on_node: int | None = None
    cores_per_task: int | None = None
    cores_per_gpu: int | None = None
    memory: Amount | None = None
    gpus: Amount | None = None
    tasks_per_gpu: int | None = None
    overlaps: bool = False
    overcommits: bool = False
    required: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()


class Step(NamedTuple):
    typed: Mapping[str, str]
    options: Mapping[str, str]  # These include the inherited ones.
    passed: Sequence[Option]
    command: list[str]
    environ: Mapping[str, str]

    @classmethod
    def read(cls, arguments: Sequence[str], environ: Mapping[str, str]) -> "Step":
        """A long option that is not known may belong to one of the cluster's plug-ins."""
        found, command = _OPTIONS.parse(arguments, with_unknown=True)
        typed = _with_tres({_OTHER_NAMES.get(name, name): value for name, value, _ in found})
        inherited = _with_tres({name: environ[one] for one, name in _FROM_VARIABLES.items() if one in environ})
        passed = [option for option in found if option.name not in _OWN]
        return cls(typed, inherited | typed, passed, command, environ)

    def number(self, name: str) -> int | None:
        return read_number(self.options[name]) if name in self.options else None

    def needs_slurm(self, tasks: int) -> str | None:
        """Names an option that only the real srun can apply."""
        if tasks > 1 and self.options.get("--mpi", "none") != "none":
            return "--mpi"
        if tasks > 1 and self.options.get("--wait", "0") != "0":
            return "--wait"
        return next((name for name in self.options if name not in _APPLIED), None)

    def cores_per_task(self, job: StepJob, tasks: int) -> int | None:
        """A plain job's cores are a default for its steps, which yields to a step that has more tasks."""
        cores = self.number("--cpus-per-task")
        if job.is_script or not cores or "--cpus-per-task" in self.typed or cores != job.division.threads:
            return cores
        is_too_many = tasks > sum(node.cores // cores for node in job.nodes)
        return None if job.division.is_implied or is_too_many else cores

    def need(self, job: StepJob) -> Need:
        required, excluded = self._hosts(job)
        nodes, tasks = self._size(job, required, excluded)
        is_helper = "--external-launcher" in self.options
        cores = self.cores_per_task(job, tasks)
        if not cores and self.options.keys() & {"--exact", "--exclusive"}:
            cores = 1
        is_whole = is_helper or "--whole" in self.typed
        return Need(
            tasks,
            nodes,
            most_on_node=self.number("--ntasks-per-node") if self._keeps_tasks_per_node(tasks, nodes) else None,
            cores_per_task=None if is_whole else cores,
            cores_per_gpu=None if is_whole or "--cpus-per-task" in self.typed else self.number("--cpus-per-gpu"),
            memory=self._memory(),
            gpus=None if is_helper else self._gpus(tasks),
            tasks_per_gpu=self.number("--ntasks-per-gpu"),
            overlaps=is_helper or "--overlap" in self.options,
            overcommits=is_helper or "--overcommit" in self.options,
            required=required,
            excluded=excluded,
        )

    def _keeps_tasks_per_node(self, tasks: int, nodes: range) -> bool:
        return "--ntasks-per-node" in self.typed or tasks <= (self.number("--ntasks-per-node") or 0) * nodes[-1]

    def _hosts(self, job: StepJob) -> tuple[tuple[str, ...], tuple[str, ...]]:
        try:
            required, excluded = (expand(self.options.get(name, "")) for name in ("--nodelist", "--exclude"))
        except ValueError as error:
            raise BadInput(str(error)) from None
        skipped = read_number(self.options.get("--relative", "0"), least=0)
        return tuple(dict.fromkeys(required)), (*excluded, *(node.name for node in job.nodes[:skipped]))

    def _size(self, job: StepJob, required: Sequence[str], excluded: Sequence[str]) -> tuple[range, int]:
        """Returns the numbers of nodes that will do, and the number of tasks."""
        typed, tasks, each = self.typed, self.number("--ntasks"), self.number("--ntasks-per-node")
        least, _, most = self.options.get("--nodes", "1").partition("-")
        low, high = read_number(least), read_number(most or least)
        if "--nodes" not in typed:
            low = high = len(required) or min(low, max(sum(node.name not in excluded for node in job.nodes), 1))
            if each and {"--ntasks", "--ntasks-per-node"} <= typed.keys():
                low = high = max(math.ceil(read_number(typed["--ntasks"]) / each), len(required))
        if "--ntasks" not in typed:
            tasks = self._default_tasks(job, min(high, len(job.nodes)))
        assert tasks
        return range(min(low, tasks), min(high, tasks) + 1), tasks

    def _default_tasks(self, job: StepJob, nodes: int) -> int:
        each, per_gpu, inherited = map(self.number, ("--ntasks-per-node", "--ntasks-per-gpu", "--ntasks"))
        if each and ("--ntasks-per-node" in self.typed or nodes != len(job.nodes) or not inherited):
            return each * nodes
        if per_gpu and "--ntasks-per-gpu" in self.typed:
            gpus = self._gpus(1) or Amount(job.nodes[0].gpus, Per.NODE)
            return per_gpu * max(gpus.size * (nodes if gpus.per is Per.NODE else 1), 1)
        if inherited and job.division.is_implied:
            cores = read_number(self.typed.get("--cpus-per-task", "1"))
            return max(inherited * nodes // len(job.nodes) // cores, 1)
        if not inherited and job.is_script and (threads := self.number("--cpus-per-task")):
            return max(sum(node.cores // threads for node in job.nodes[:nodes]), 1)  # Slurm fills the nodes.
        return inherited or nodes

    def _memory(self) -> Amount | None:
        for options in (self.typed, self.options):
            for name in _MEMORY.keys() & options.keys():
                return Amount(read_size(options[name], "M"), _MEMORY[name])
        return None

    def _gpus(self, tasks: int) -> Amount | None:
        # Slurm gives a step the job's GPUs after all if its memory is counted by those.
        gres = self.typed.get("--gres")
        if gres and not (gres == "none" and "--mem-per-gpu" in self.options):
            found = re.search(r"(?:^|,)(?:gres[/:])?gpu(?::([^,]*))?(?:,|$)", gres)
            return Amount(read_gpus(found[1] or "")[1] if found else 0, Per.NODE)
        for options in (self.typed, self.options):
            for name in (name for name in _GPUS if name in options):
                return Amount(read_gpus(options[name])[1], _GPUS[name])
        per_gpu = self.number("--ntasks-per-gpu")
        return Amount(math.ceil(tasks / per_gpu), Per.JOB) if per_gpu else None


def _with_tres(options: dict[str, str]) -> dict[str, str]:
    """Gives the newer options' values to the older ones."""
    per_task = read_tres(options.get("--tres-per-task", ""))
    newer = {"--cpus-per-task": per_task.get("cpu"), "--gpus-per-task": per_task.get("gpu")}
    if bound := re.search(r"gres/gpu:([^+]*)", options.get("--tres-bind", "")):
        newer["--gpu-bind"] = bound[1]
    return {name: value for name, value in newer.items() if value} | options
