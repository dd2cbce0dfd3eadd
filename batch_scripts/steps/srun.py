"""Runs a step. A single task needs nothing of Slurm, so a workflow's thousands of steps never reach its controller."""

import os
import shutil
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from ...config.attributes import own_environment
from ...config.errors import BadInput
from ...lrm.real_commands import without_shims
from ...remote.shell import quote
from ..directives.getopt import UsageError
from .step import STREAMS, Step
from .tasks import run_tasks

_OWN = ("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_JOB_NAME", "PATH")
# srun would read these as requests, and the block was not asked for in those terms.
_OF_THE_SCRIPT = ("SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU", "SLURM_CPUS_PER_GPU", "SLURM_GPUS", "SLURM_GPUS_PER_NODE")


def main() -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    try:
        sys.exit(_run(sys.argv[1:], own_environment()))
    except UsageError as error:
        print(f"srun: {error}", file=sys.stderr)
        sys.exit(255)
    except (BadInput, OSError) as error:
        print(f"srun: error: {error}", file=sys.stderr)
        sys.exit(1)


def _run(arguments: list[str], environ: dict[str, str]) -> int:
    in_slurm = bool(environ.get("PILOTQ_SRUN_BLOCK"))
    try:
        step = Step.read(arguments, environ)
    except UsageError:
        if in_slurm:  # The cluster may have plug-ins with options of their own.
            _real_srun(arguments, environ)
        raise
    if in_slurm and (step.tasks > 1 or step.needs_slurm):
        _real_srun(_real_arguments(step), environ)
    if step.needs_slurm:
        raise BadInput(
            f"{step.needs_slurm} is not supported, because this job's site is not Slurm; use mpiexec for MPI"
        )
    if not step.command:
        raise BadInput("No command given to execute.")
    if step.tasks > 1:
        print("srun: warning: off Slurm, tasks are not joined by MPI; use mpiexec for that", file=sys.stderr)
    return run_tasks(step)


def _real_arguments(step: Step) -> list[str]:
    values = ((name, step.path(value, None) if name in STREAMS else value) for name, value, _ in step.options)
    options = [f"{name}={value}" if value else name for name, value in values if name != "--jobid"]
    if not step.command or step.get("--multi-prog") is not None:
        return [*options, *step.command]
    own = " ".join(f"{name}={quote(step.environ[name])}" for name in _OWN if name in step.environ)
    return [*options, "/bin/sh", "-c", f'export {own}; exec "$@"', "srun", *step.command]


def _real_srun(arguments: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    env = {name: value for name, value in without_shims(environ).items() if name not in _OF_THE_SCRIPT}
    env |= dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), environ["PILOTQ_SRUN_BLOCK"]) | {"SLURM_OVERLAP": "1"}
    if not (real := shutil.which("srun", path=env.get("PATH"))):
        raise BadInput("Slurm's own srun is not on PATH")
    os.execve(real, ["srun", *arguments], env)
