"""Starts a step's tasks on this node."""

import os
import subprocess
import threading
from typing import IO

from ..directives.dialect import HOST, named_variables
from .step import STREAMS, Step


def run_tasks(step: Step) -> int:
    """Returns the highest exit status, as srun does."""
    opened: dict[str, int] = {}
    files = [_files(step, task, opened) for task in range(step.tasks)]
    labelled = step.get("--label") is not None
    if folder := step.get("--chdir"):
        os.chdir(folder)
    if step.tasks == 1 and not labelled:
        for number, descriptor in enumerate(files[0]):
            os.dup2(descriptor, number)
        os.execvpe(step.command[0], step.command, _environment(step, 0))
    processes, copiers = {}, []
    for task, (stdin, stdout, stderr) in enumerate(files):
        out, err = (subprocess.PIPE, subprocess.PIPE) if labelled else (stdout, stderr)
        process = subprocess.Popen(step.command, stdin=stdin, stdout=out, stderr=err, env=_environment(step, task))
        processes[process.pid] = process
        label = f"{task:{len(str(step.tasks - 1))}}: ".encode()
        for pipe, target in ((process.stdout, stdout), (process.stderr, stderr)) if labelled else ():
            copiers.append(threading.Thread(target=_copy, args=(pipe, target, label)))
            copiers[-1].start()
    worst = _wait(processes, kill_on_failure=step.get("--kill-on-bad-exit") not in (None, "0"))
    for copier in copiers:
        copier.join()
    return worst


def _wait(processes: dict[int, "subprocess.Popen[bytes]"], *, kill_on_failure: bool) -> int:
    worst = 0
    while processes:
        ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
        assert ended
        if ended.si_pid not in processes:  # The shell that became this process had started it.
            os.waitpid(ended.si_pid, 0)
            continue
        status = processes.pop(ended.si_pid).wait()
        worst = max(worst, status if status >= 0 else 128 - status)
        for other in processes.values() if status and kill_on_failure else ():
            os.kill(other.pid, 9)
    return worst


def _files(step: Step, task: int, opened: dict[str, int]) -> list[int]:
    appends = (step.get("--open-mode") or step.environ.get("SLURM_OPEN_MODE", "")).startswith("a")
    writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if appends else os.O_TRUNC)
    descriptors = []
    for number, name in enumerate(STREAMS):
        pattern = step.get(name) or (step.get("--output") if number == 2 else None) or "all"
        if pattern == "all" and (number or not task):
            descriptors.append(number)
            continue
        host = step.environ.get("SLURMD_NODENAME") or os.uname().nodename
        path = os.devnull if pattern in ("all", "none") else step.path(pattern, task).replace(HOST, host)
        if number and path not in opened:
            opened[path] = os.open(path, writing, 0o666)
        descriptors.append(opened[path] if number else os.open(path, os.O_RDONLY))
    return descriptors


def _environment(step: Step, task: int) -> dict[str, str]:
    env, export = dict(step.environ), step.get("--export") or "ALL"
    if "ALL" not in export.upper().split(","):
        env = {name: value for name, value in env.items() if name.startswith(("SLURM", "PILOTQ_")) or name == "PATH"}
    own: dict[str, object] = {
        **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID"), task),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS", "SLURM_TASKS_PER_NODE"), step.tasks),
        **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), step.number),
        "SLURM_NODEID": 0,
        "SLURM_STEP_NUM_NODES": 1,
        "SLURM_CPUS_PER_TASK": step.get("--cpus-per-task"),
    }
    env |= {name: str(value) for name, value in own.items() if value is not None}
    return env | named_variables(export, step.environ)


def _copy(pipe: IO[bytes], target: int, label: bytes) -> None:
    for line in pipe:
        os.write(target, label + line)
