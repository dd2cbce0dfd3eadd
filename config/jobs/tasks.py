"""How a job's cores are divided among its tasks, which are the processes that `srun` or `mpiexec` starts."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import BadInput

_LAUNCHER = re.compile(r"\s*(?:(?:exec|time|\w+=\S*)\s+)*(?:\S*/)?(srun|mpiexec|mpirun)(?:\.\w+)?(?!\S)")
# This finds the variable among the launcher's own arguments. In single quotes, it is each task that reads it.
_PASSES_THREADS = re.compile(r"[^;&|<>\n'\\]*\$\{?SLURM_CPUS_PER_TASK\b")
_SHELLS = ("sh", "bash", "dash", "zsh")


class Division(NamedTuple):
    """A batch system names the tasks and the threads in its variables only if the job has asked for them."""

    tasks: int = 1  # These are on all nodes together.
    threads: int = 1  # Each task should run so many.
    has_asked_tasks: bool = False
    has_asked_threads: bool = True
    is_implied: bool = False  # pilotq chose the tasks, so a step divides the cores among as many as it has.


def with_cores_for_tasks(spec: dict[str, Any]) -> dict[str, Any]:
    """A job that states tasks and no cores gets one core for each task."""
    tasks, nodes, cores = spec["tasks"], spec.get("nodes", 1), spec.get("cores", 1)
    each = math.ceil(tasks / nodes)
    if tasks < nodes:
        raise BadInput(f"tasks is {tasks}, which leaves some of {nodes} nodes idle; it counts the tasks of all nodes")
    if 1 < cores < each:
        raise BadInput(
            f"each node would run {each} tasks on {cores} cores; "
            f"cores counts the cores of all tasks on a node, so give at least {each}"
        )
    return spec | {"cores": each} if cores == 1 and each > 1 else spec


def division_of(spec: Mapping[str, Any], granted: int) -> Division:
    """`granted` is the job's cores on each node, which are more than it asked for if it has whole nodes."""
    cores, nodes, script = spec.get("cores", 1), spec.get("nodes", 1), spec.get("script")
    if tasks := spec.get("tasks"):
        unasked = script.get("unasked", ()) if script else ()
        shared = granted if "threads" in unasked else cores
        threads = max(shared // math.ceil(tasks / nodes), 1)
        return Division(tasks, threads, "tasks" not in unasked, "threads" not in unasked)
    if nodes > 1:
        return Division(nodes * cores, 1, has_asked_tasks=True, is_implied=True)
    # The scripts that state no tasks are those of batch systems that count slots.
    launcher, passes_threads = ("srun", False) if script else _launcher(spec.get("command", ""))
    if launcher is None or (launcher == "srun" and passes_threads):
        return Division(1, cores)
    return Division(cores, cores if launcher == "srun" else 1, has_asked_tasks=True, is_implied=True)


def _launcher(command: str | list[str]) -> tuple[str | None, bool]:
    """Returns the launcher that the command itself is, and whether that is given $SLURM_CPUS_PER_TASK."""
    if isinstance(command, list):
        is_shell = len(command) > 2 and command[0].rpartition("/")[2] in _SHELLS and command[1].endswith("c")
        command = command[2] if is_shell else command[0]
    if not (found := _LAUNCHER.match(command)):
        return None, False
    return found[1], bool(_PASSES_THREADS.match(command, found.end()))
