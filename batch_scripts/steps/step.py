"""Reads a call of srun."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..directives.dialect import Option
from ..directives.getopt import Options
from ..directives.request import Identity, read_number
from ..directives.slurm import filled

# These only say where tasks run within the job's share, which a job on one node can do without.
PLACING = """
    account/A= accel-bind= constraint/C= cores-per-socket= cpu-bind= cpu_bind= cpu-freq= cpus-per-gpu= distribution/m=
    exact exclusive? gpu-bind= gpus/G= gpus-per-node= gpus-per-task= gres= gres-flags= hint= job-name/J= mem= mem-bind=
    mem-per-cpu= mem-per-gpu= no-kill/k? ntasks-per-core= ntasks-per-socket= overcommit/O overlap oversubscribe/s
    partition/p= preserve-env/E qos/q= quiet/Q threads-per-core= unbuffered/u verbose/v wait/W= whole
    external-launcher
"""
APPLIED = """
    chdir/D= cpus-per-task/c= error/e= export= input/i= kill-on-bad-exit/K? label/l mpi= nodes/N= ntasks/n=
    ntasks-per-node= open-mode= output/o=
"""
ONLY_IN_SLURM = """
    bcast? epilog= exclude/x= jobid= multi-prog nodelist/w= ntasks-per-gpu= prolog= propagate? pty? relative/r= signal=
    task-epilog= task-prolog= time/t= version/V
"""
STREAMS = ("--input", "--output", "--error")
_OPTIONS = Options(PLACING + APPLIED + ONLY_IN_SLURM)
_ONLY_IN_SLURM = {"--" + word.rstrip("=?").partition("/")[0] for word in ONLY_IN_SLURM.split()}


class Step(NamedTuple):
    options: list[Option]
    command: list[str]
    environ: Mapping[str, str]
    number: int

    @classmethod
    def read(cls, arguments: Sequence[str], environ: Mapping[str, str]) -> "Step":
        options, command = _OPTIONS.parse(arguments)
        return cls(options, command, environ, _next_number(environ))

    def get(self, name: str) -> str | None:
        return next((option.value for option in reversed(self.options) if option.name == name), None)

    @property
    def nodes(self) -> int:
        return read_number((self.get("--nodes") or self.environ.get("SLURM_JOB_NUM_NODES", "1")).partition("-")[0])

    @property
    def tasks(self) -> int:
        if stated := self.get("--ntasks"):
            return read_number(stated)
        if each := self.get("--ntasks-per-node"):
            return read_number(each) * self.nodes
        return read_number(self.environ.get("SLURM_NTASKS") or str(self.nodes))

    @property
    def needs_slurm(self) -> str | None:
        """Names what only the real srun can do."""
        if self.get("--mpi") not in (None, "none"):
            return "--mpi"
        if self.nodes > 1:
            return "a step of several nodes"
        here = ("--nodelist", self.environ.get("SLURMD_NODENAME"))  # mpiexec names the node that it is on.
        return next((name for name, value, _ in self.options if name in _ONLY_IN_SLURM and (name, value) != here), None)

    def path(self, pattern: str, task: int | None) -> str:
        get = self.environ.get
        own, index = int(get("SLURM_JOB_ID", 0)), get("SLURM_ARRAY_TASK_ID")
        job = Identity(own, int(get("SLURM_ARRAY_JOB_ID", own)), int(index) if index else None)
        return filled(pattern, job, get("SLURM_JOB_NAME", ""), step=self.number, task=task)


def _next_number(environ: Mapping[str, str]) -> int:
    """Each step adds a byte to a file of its job, which counts steps that start at once without a lock."""
    path = f"{environ.get('PILOTQ_SRUN', '')}-{environ.get('SLURM_JOB_ID')}-{environ.get('PILOTQ_ATTEMPT')}"
    try:
        with open(path, "ab", buffering=0) as file:
            file.write(b".")
            return os.lseek(file.fileno(), 0, os.SEEK_CUR) - 1
    except OSError:
        return 0
