"""How a job's cores are divided among its tasks, which are the processes that `srun` or `mpiexec` starts."""

import re
from typing import Any

from ..errors import BadInput

# Within single quotes or after a backslash, it is each task that reads the variable.
_THREADED_SRUN = re.compile(r"\bsrun\s[^;&|\n'\\]*\$\{?SLURM_CPUS_PER_TASK\b")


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
    """`srun tool -t $SLURM_CPUS_PER_TASK` on one node means one task. With a task per core, it would run many times."""
    tasks: int | None = spec.get("tasks")
    if tasks or spec.get("nodes", 1) > 1:
        return tasks
    command = spec.get("command", "")
    return 1 if any(map(_THREADED_SRUN.search, [command] if isinstance(command, str) else command)) else None
