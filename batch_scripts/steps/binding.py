"""Gives one task its variables, cores and GPUs. It runs for each task, on its node, so it imports little."""

import os
import sys
from collections.abc import Mapping

from ...model import gpus

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PLAN = "SLURM_PILOTQ_STEP"  # srun passes on all variables that start with SLURM_.


def set_up(
    binding: "Mapping[str, Any]", host: str, task: int, environ: Mapping[str, str], mask: set[int]
) -> tuple[dict[str, str], set[int]]:
    """Returns the variables to set and the CPUs. `task` counts the tasks of its node, which may all use the `mask`."""
    place, kind = binding["hosts"][host]
    node = binding["kinds"][kind]
    cores, positions = node["tasks"][task % len(node["tasks"])]
    variables = binding["variables"] | node["variables"] | {"SLURM_NODEID": str(place)}
    devices, indexes = binding["devices"], binding["indexes"]
    if host != binding["first"]:  # Slurm has just named the block's GPUs on this node.
        devices = {name: environ[name].split(",") if name in environ else names for name, names in devices.items()}
        indexes = environ["SLURM_STEP_GPUS"].split(",") if "SLURM_STEP_GPUS" in environ else indexes
    variables |= gpus.chosen(devices, positions, is_amd=binding["is_amd"])
    if positions:
        variables["SLURM_STEP_GPUS"] = ",".join(indexes[position] for position in positions)
    if binding["cpus"] is None:
        return variables, mask
    of_job = _cores(set(binding["cpus"]) or mask, node["cores"])
    return variables, {cpu for core in cores for cpu in of_job[core % len(of_job)]}


def _cores(cpus: set[int], count: int) -> list[list[int]]:
    """Returns the CPUs of each of the job's cores. A core has all its hardware threads if there are enough."""
    by_core: dict[str, list[int]] = {}
    for cpu in sorted(cpus):
        try:
            with open(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") as file:
                by_core.setdefault(file.read(), []).append(cpu)
        except OSError:
            by_core[str(cpu)] = [cpu]
    cores = list(by_core.values())
    return cores if len(cores) >= count else [[cpu] for core in cores for cpu in core]


def prolog() -> None:
    """Slurm runs this just before a task, and applies the lines that it prints."""
    import json

    environ = os.environ
    binding, pid = json.loads(environ[PLAN]), int(environ["SLURM_TASK_PID"])
    host, task = environ["SLURMD_NODENAME"], int(environ["SLURM_LOCALID"])
    variables, cpus = set_up(binding, host, task, environ, os.sched_getaffinity(pid))
    os.sched_setaffinity(pid, cpus)
    unset = [name for name in (*binding["unset"], *gpus.VARIABLES) if name in environ and name not in variables]
    lines = [*(f"unset {name}" for name in unset), *(f"export {name}={value}" for name, value in variables.items())]
    sys.stdout.buffer.write(os.fsencode("".join(f"{line}\n" for line in lines)))
    sys.stdout.flush()
    if users := binding["then"]:
        os.execve(users, [users], {**environ, **variables})
