"""Works out how a placed step is started: by the real srun, or by `local_tasks.py`. Nothing here does any I/O."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ...config.errors import BadInput
from ...config.variables import THREAD_COUNTS
from ...lrm.allocation.slurm import repeated
from ...model import gpus
from ..directives.dialect import HOST, named_variables
from ..directives.request import Identity
from ..directives.slurm import filled, read_time
from .binding import PLAN
from .job import StepJob
from .placing import Part, cores_of_task, gpus_of_task, threads_of_task
from .step import Need, Step

_STREAMS = ("--input", "--output", "--error")
# The real srun would read these as requests, and the block was not asked for in those terms.
_REQUESTS = re.compile(
    r"S(?:LURM|RUN)_(?:N(?:TASKS|PROCS|NODES)|(?:JOB_)?(?:NUM_NODES|NODELIST|CPUS_|GPU)|TASKS_PER|TRES_|MEM_|CPU_BIND"
    r"|DISTRIBUTION|EXACT|EXCLUSIVE|HOSTFILE|HINT|EXPORT_ENV|STEP|TASK_PROLOG)"
)
# The agents' own step holds all of the block's resources.
_BESIDE_AGENTS = {"SLURM_OVERLAP": "1", "SLURM_WHOLE": "1", "SLURM_OVERCOMMIT": "1", "SLURM_CPU_BIND": "none"}
_OF_THE_BLOCK = (
    *("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_JOB_GPUS"),
    *("SLURM_GPUS_ON_NODE", "SLURM_STEP_GPUS", "SLURM_TASK_PROLOG", "SLURM_DISTRIBUTION", "SLURM_HOSTFILE"),
    *(*_BESIDE_AGENTS, PLAN),
)
_ALWAYS_EXPORTED = ("SLURM", "SRUN_", "PILOTQ_", "BASH_ENV", *THREAD_COUNTS)


class Unsupported(BadInput):
    """Slurm would run the step, and pilotq can't. The job must fail, as its script may well go on without it."""


def plan_step(job: StepJob, step: Step, need: Need, parts: Sequence[Part], number: int) -> dict[str, Any]:
    """Returns what `program.py` carries out."""
    is_here = [part.node for part in parts] == [job.nodes[0]]
    if ":" in step.command:
        raise Unsupported("a heterogeneous step, with `:`, is not supported; start each part with an srun of its own")
    option = step.needs_slurm(need.tasks)
    joins_tasks = job.block and (job.block.joins_tasks or step.options.get("--mpi", "none") != "none")
    if job.block and (option or joins_tasks or need.tasks > 1 or not is_here):
        return _real_plan(job, step, need, parts, number)
    if option or not is_here:
        what = f"srun {option}" if option else "a step on another node"
        raise Unsupported(f"{what} needs a Slurm site; run the job on one, or start the tasks with mpiexec")
    if not step.command:
        raise BadInput("No command given to execute.")
    return {
        "kind": "local",
        "name": f"{job.id}.{number}",
        "command": step.command,
        "environ": _exported(step),
        "binding": _binding(job, step, need, parts, number),
        "files": [[_file(job, step, name, number, task) for name in _STREAMS] for task in range(need.tasks)],
        "appends": step.options.get("--open-mode", "").startswith("a"),
        "labels": "--label" in step.options,
        "folder": step.options.get("--chdir"),
        "limit": read_time(step.options.get("--time", "0")),
        "kills_on_failure": step.options.get("--kill-on-bad-exit", "0") != "0",
    }


def _real_plan(job: StepJob, step: Step, need: Need, parts: Sequence[Part], number: int) -> dict[str, Any]:
    """The real srun only starts the tasks on their nodes. The prolog then gives each what the job's step would have."""
    assert job.block
    name, hosts = f"{job.id}.{number}", _task_hosts(step, parts)
    layout = ["--nodes=1", f"--nodelist={hosts[0]}"] if len(parts) == 1 else ["--distribution=arbitrary"]
    exported = _exported(step)
    names = "ALL" if _exports_all(step) else ",".join(name for name in exported if re.fullmatch(r"\w+", name))
    passed = [
        (option, _path(job, step, value, number, None) if option in _STREAMS else value)
        for option, value, _ in step.passed
        if option != "--task-prolog"
    ]
    options = [*layout, f"--ntasks={need.tasks}", f"--job-name={name}", f"--export={names}"]
    options += (f"{option}={value}" if value else option for option, value in passed)
    binding = _binding(job, step, need, parts, number)
    own = {key: value for key, value in step.environ.items() if _REQUESTS.match(key) or key.startswith("SLURM_JOB")}
    binding |= {"variables": own | binding["variables"], "then": step.options.get("--task-prolog")}
    binding["unset"] += _OF_THE_BLOCK
    whole = {**step.environ, **exported}
    environ = {key: value for key, value in whole.items() if not _REQUESTS.match(key) and key not in gpus.VARIABLES}
    environ |= _BESIDE_AGENTS | dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), job.block.id)
    environ |= {"SLURM_TASK_PROLOG": job.block.prolog, PLAN: json.dumps(binding, separators=(",", ":"))}
    if memory := max(part.memory for part in parts) >> 20:
        environ["SLURM_MEM_PER_NODE"] = str(memory)
    return {
        "kind": "real",
        "name": name,
        "arguments": [*options, *step.command],
        "environ": environ,
        "hosts": hosts if len(parts) > 1 else [],
    }


def _task_hosts(step: Step, parts: Sequence[Part]) -> list[str]:
    """Returns each task's host, by rank."""
    kind, _, size = re.split("[:,]", step.options.get("--distribution", ""))[0].partition("=")
    if kind == "arbitrary":
        raise Unsupported("srun --distribution=arbitrary is not supported; start a step for each node with --nodelist")
    in_turn = 1 if kind == "cyclic" else int(size) if size.isdecimal() and int(size) else max(p.tasks for p in parts)
    tasks = [(task // in_turn, place) for place, part in enumerate(parts) for task in range(part.tasks)]
    return [parts[place].node.name for _, place in sorted(tasks)]


def _binding(job: StepJob, step: Step, need: Need, parts: Sequence[Part], number: int) -> dict[str, Any]:
    """Returns what `binding.py` reads. Nodes that are alike share one entry, since a variable must hold it all."""
    entries = [_of_node(job, step, need, part) for part in parts]
    kinds = list({repr(entry): entry for entry in entries}.values())
    counts = repeated(part.tasks for part in parts)
    variables: dict[str, object] = {
        **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), number),
        "SLURM_STEP_NUM_TASKS": need.tasks,
        "SLURM_STEP_NUM_NODES": len(parts),
        "SLURM_STEP_NODELIST": ",".join(part.node.name for part in parts),
        "SLURM_STEP_TASKS_PER_NODE": counts,
    }
    if "--preserve-env" not in step.options:
        variables |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), need.tasks)
        variables |= {"SLURM_NNODES": len(parts), "SLURM_TASKS_PER_NODE": counts}
    return {
        "variables": {name: str(value) for name, value in variables.items()},
        "unset": ["SLURM_GPUS_ON_NODE", "SLURM_STEP_GPUS"],
        "hosts": {part.node.name: [place, kinds.index(entries[place])] for place, part in enumerate(parts)},
        "kinds": kinds,
        "first": job.nodes[0].name,
        "cpus": None if job.cpus is None else list(job.cpus),
        "devices": {name: list(names) for name, names in job.gpus.devices.items()},
        "indexes": list(job.gpus.indexes),
        "is_amd": job.gpus.is_amd,
    }


def _of_node(job: StepJob, step: Step, need: Need, part: Part) -> dict[str, Any]:
    threads, own = threads_of_task(need, part), job.gpus.own if part.node == job.nodes[0] else range(part.node.gpus)
    variables: dict[str, object] = {"SLURM_CPUS_ON_NODE": len(part.cores)}
    if part.gpus:
        variables["SLURM_GPUS_ON_NODE"] = len(part.gpus)
    if "--cpus-per-task" in step.options:
        variables["SLURM_CPUS_PER_TASK"] = step.options["--cpus-per-task"] if job.is_script else threads
    # pilotq has set these for the job. One that differs is the user's.
    if threads < job.division.threads or "--cpus-per-task" in step.typed:
        untouched = (name for name in THREAD_COUNTS if step.environ.get(name) == str(job.division.threads))
        variables |= {name: threads for name in untouched if name not in job.stated}
    tasks = [
        [
            list(cores_of_task(step.options.get("--cpu-bind", ""), need, part, task)),
            [own[gpu] for gpu in gpus_of_task(step.options.get("--gpu-bind", ""), need, part, task)],
        ]
        for task in range(part.tasks)
    ]
    return {
        "variables": {name: str(value) for name, value in variables.items()},
        "cores": part.node.cores,
        "tasks": tasks[:1] if all(task == tasks[0] for task in tasks) else tasks,
    }


def _exports_all(step: Step) -> bool:
    return "ALL" in (step.options.get("--export") or "ALL").upper().split(",")


def _exported(step: Step) -> dict[str, str]:
    kept = {name: value for name, value in step.environ.items() if name.startswith(_ALWAYS_EXPORTED) or name == "PATH"}
    named = named_variables(step.options.get("--export", ""), step.environ)
    return dict(step.environ if _exports_all(step) else kept) | named


def _file(job: StepJob, step: Step, option: str, number: int, task: int) -> str | None:
    """Returns None if the task shares srun's own stream."""
    pattern = step.options.get(option) or (step.options.get("--output") if option == "--error" else None) or "all"
    if pattern.isdecimal():  # This names the one task that has the stream.
        pattern = "all" if int(pattern) == task else "none"
    if pattern in ("all", "none"):
        return "/dev/null" if pattern == "none" else None
    return _path(job, step, pattern, number, task).replace(HOST, job.nodes[0].name)


def _path(job: StepJob, step: Step, pattern: str, number: int, task: int | None) -> str:
    array_id, _, index = job.array_task.partition("_")
    identity = Identity(int(job.id), int(array_id or job.id), int(index) if index else None)
    environ: Mapping[str, str] = step.environ
    name = step.typed.get("--job-name") or environ.get("SLURM_JOB_NAME", "")
    return filled(pattern, identity, name, step=number, task=task)
