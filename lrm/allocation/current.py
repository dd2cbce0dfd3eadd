"""The allocation that this process runs in, as its environment describes it."""

import re
import socket
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..launchers import launch_argv
from .environment import surrounding_lrm, without_batch_variables
from .hostlist import expand
from .job_variables import job_share

__all__ = ["Allocation", "current_allocation", "here_command", "job_share", "without_batch_variables"]

_IDS = {
    "slurm": "SLURM_JOB_ID",
    "pbs": "PBS_JOBID",
    "torque": "PBS_JOBID",
    "lsf": "LSB_JOBID",
    "sge": "JOB_ID",
    "cobalt": "COBALT_JOBID",
}
_LAUNCHERS = {"slurm": "srun", "pbs": "pbsdsh", "torque": "pbsdsh", "lsf": "blaunch", "sge": "qrsh", "cobalt": "ssh"}
# How HTCondor and Slurm say that no GPU was granted.
_NO_GPU = ("", "-1", "10000", "none", "NoDevFiles")


@dataclass(frozen=True)
class Allocation:
    """`cores`, `memory` and `gpus` are what was granted on this node; None or empty where that is unknown."""

    lrm: str
    environ: Mapping[str, str] = field(repr=False)

    @cached_property
    def id(self) -> str:
        if self.lrm == "htcondor":
            return self._ad("_CONDOR_JOB_AD").get("ClusterId", "")
        return self.environ.get(_IDS[self.lrm], "")

    @cached_property
    def node(self) -> str:
        """This node, by the name that the batch system has for it."""
        if name := self.environ.get("SLURMD_NODENAME"):
            return name
        own = socket.gethostname()
        return next((host for host in self._slots if host.partition(".")[0] == own.partition(".")[0]), own)

    @cached_property
    def hosts(self) -> list[str]:
        if self.lrm == "slurm":
            try:
                return list(dict.fromkeys(expand(self.environ.get("SLURM_JOB_NODELIST", "")))) or [self.node]
            except ValueError:
                return [self.node]
        return list(self._slots) or [self.node]

    @cached_property
    def cores(self) -> int | None:
        env = self.environ
        match self.lrm:
            case "slurm":
                return _count(env.get("SLURM_CPUS_ON_NODE"))
            case "pbs":  # its node file counts MPI ranks, and NCPUS is one chunk's or one rank's
                return max(_count(env.get("NCPUS")) or 0, self._slots.get(self.node, 0)) if "NCPUS" in env else None
            case "torque":
                return self._slots.get(self.node) or _count(env.get("PBS_NUM_PPN"))
            case "sge":
                return self._slots.get(self.node) or (_count(env.get("NSLOTS")) if env.get("NHOSTS") == "1" else None)
            case "lsf":
                return self._slots.get(self.node)
            case "htcondor":
                return _count(self._ad("_CONDOR_MACHINE_AD").get("Cpus"))
        return None

    @cached_property
    def memory(self) -> int | None:
        mebibytes = None
        if self.lrm == "slurm":
            by_core = (_count(self.environ.get("SLURM_MEM_PER_CPU")) or 0) * (self.cores or 0)
            mebibytes = _count(self.environ.get("SLURM_MEM_PER_NODE")) or by_core
        elif self.lrm == "htcondor":
            mebibytes = _count(self._ad("_CONDOR_MACHINE_AD").get("Memory"))
        return mebibytes << 20 if mebibytes else None

    @cached_property
    def gpus(self) -> list[str]:
        names = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS")
        listed = next((self.environ[name] for name in names if name in self.environ), "")
        return [device for device in re.split(r"[,\s]+", listed) if device not in _NO_GPU]

    def end_time(self) -> float | None:
        """When the batch system will end the allocation, in epoch seconds. This may ask it, so call it once."""
        from .end_time import end_time

        return end_time(self.lrm, self.id, self.environ)

    @cached_property
    def _slots(self) -> dict[str, int]:
        """The slots on each host, where the batch system lists them."""
        env = self.environ
        if self.lrm == "lsf":
            words = env.get("LSB_MCPU_HOSTS", "").split()
            rows = [words[start : start + 2] for start in range(0, len(words), 2)]
        else:
            variable = {"sge": "PE_HOSTFILE", "cobalt": "COBALT_NODEFILE"}.get(self.lrm, "PBS_NODEFILE")
            rows = [line.split() for line in _lines(env.get(variable)) if line.strip()]
        slots: Counter[str] = Counter()
        for host, *rest in rows:
            slots[host] += (rest and _count(rest[0])) or 1
        return slots

    def _ad(self, variable: str) -> dict[str, str]:
        pairs = (line.partition(" = ") for line in _lines(self.environ.get(variable)))
        return {name: value for name, _, value in pairs}


def current_allocation(environ: Mapping[str, str]) -> Allocation | None:
    lrm = surrounding_lrm(environ)
    return Allocation(lrm, dict(environ)) if lrm else None


def here_command(allocation: Allocation, agent_argv: Sequence[str]) -> list[str]:
    """A command that starts one agent on each node. Run it with the allocation's own environment."""
    on_cray = allocation.lrm == "cobalt" and "COBALT_NODEFILE" not in allocation.environ
    if on_cray and (size := _count(allocation.environ.get("COBALT_JOBSIZE"))):
        return launch_argv("aprun", size, list(agent_argv))
    # The shell that salloc gives is often on the login node, where it has no node's name.
    on_a_node = allocation.lrm != "slurm" or "SLURMD_NODENAME" in allocation.environ
    # A step, such as an interactive shell, may hold less of its node than the allocation does.
    in_a_step = "SLURM_STEP_ID" in allocation.environ
    if allocation.hosts == [allocation.node] and on_a_node and not in_a_step:
        return list(agent_argv)
    return launch_argv(_LAUNCHERS[allocation.lrm], len(allocation.hosts), list(agent_argv))


def _count(text: str | None) -> int | None:
    return int(text) or None if text and re.fullmatch(r"\d{1,12}", text, re.ASCII) else None


def _lines(path: str | None) -> list[str]:
    try:
        with open(path or "", errors="replace") as file:
            return file.read().splitlines()
    except (OSError, ValueError):
        return []
