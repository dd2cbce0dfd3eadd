"""How a job's cores are divided among its tasks, which are the processes that `srun` or `mpiexec` starts."""

import re
from typing import Any

from ..errors import BadInput

# This finds a launcher whose own arguments use the variable. In single quotes, it is each task that reads it.
_LAUNCHER = re.compile(r"\b(srun|mpiexec|mpirun)\s[^;&|<>\n'\\]*\$\{?SLURM_CPUS_PER_TASK\b")


def with_cores_for_tasks(spec: dict[str, Any]) -> dict[str, Any]:
    """A job that states tasks and no cores gets one core for each task."""
    tasks, nodes, cores = spec["tasks"], spec.get("nodes", 1), spec.get("cores", 1)
    if tasks % nodes:
        raise BadInput(f"tasks is {tasks}, which {nodes} nodes can't share evenly; it counts the tasks of all nodes")
    if 1 < cores < tasks // nodes:
        raise BadInput(
            f"each node would run {tasks // nodes} tasks on {cores} cores; "
            f"cores counts the cores of all tasks on a node, so give at least {tasks // nodes}"
        )
    return spec | {"cores": tasks // nodes} if cores == 1 and tasks > nodes else spec


def stated_tasks(spec: dict[str, Any]) -> int | None:
    """A command that gives $SLURM_CPUS_PER_TASK to a launcher would otherwise run a thread per core in each task.

    With srun, that idiom means one task, as under `sbatch --cpus-per-task`. mpiexec is used to get many.
    """
    tasks: int | None = spec.get("tasks")
    if tasks or spec.get("nodes", 1) > 1:
        return tasks
    command = spec.get("command", "")
    found = next(filter(None, map(_LAUNCHER.search, [command] if isinstance(command, str) else command)), None)
    if not found:
        return None
    return 1 if found[1] == "srun" else int(spec.get("cores", 1))
