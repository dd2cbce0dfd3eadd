"""A Slurm allocation."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import ClassVar

from ...config.attributes import LIMITS
from ..launchers import launch_argv
from . import slurm_scripts
from .base import MPI_HOSTFILE, Allocation, JobShare, read_count, read_epoch
from .hostlist import expand

# A library that finds these and SLURM_NTASKS waits for that many tasks.
_FIRST_TASK = dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"), 0)


class SlurmAllocation(Allocation):
    lrm = "slurm"
    id_variable = "SLURM_JOB_ID"
    launcher = "srun"
    launcher_owns_tasks = True
    prefixes = ("SLURM_", "SLURMD_", "SRUN_")
    personal_settings = ("SLURM_CLUSTERS", "SLURM_JWT", "SLURM_MPI_TYPE", "SLURM_TIME_FORMAT")
    user_settings = ("SLURM_CONF", "SLURM_CONF_SERVER", *personal_settings)
    passed_to_jobs = (
        *("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_JOB_NAME", "SLURM_JOB_PARTITION", "SLURM_JOB_ACCOUNT"),
        *("SLURM_JOB_QOS", "SLURM_JOB_USER", "SLURM_JOB_UID", "SLURM_JOB_END_TIME", "SLURM_CLUSTER_NAME"),
        *("SLURM_WORKING_CLUSTER", "SLURM_TMPDIR", "SLURMD_NODENAME", "SLURM_JOB_GID", "SLURM_JOB_START_TIME"),
        *("SLURM_JOB_RESERVATION", "SLURM_TOPOLOGY_ADDR", "SLURM_TOPOLOGY_ADDR_PATTERN"),
        *("SLURM_THREADS_PER_CORE", "SLURM_NODE_ALIASES", "HOSTNAME", "ENVIRONMENT"),
    )
    default_tmpdir = "/tmp"
    scripts: ClassVar[Mapping[str, str]] = {"pilotq-task-prolog": slurm_scripts.TASK_PROLOG, "srun": slurm_scripts.SRUN}

    @cached_property
    def node(self) -> str:
        return self.environ.get("SLURMD_NODENAME") or super().node

    @cached_property
    def hosts(self) -> list[str]:
        try:
            return list(dict.fromkeys(expand(self.environ.get("SLURM_JOB_NODELIST", "")))) or [self.node]
        except ValueError:
            return [self.node]

    @property
    def cores(self) -> int | None:
        return read_count(self.environ.get("SLURM_CPUS_ON_NODE"))

    @property
    def memory(self) -> int | None:
        by_core = (read_count(self.environ.get("SLURM_MEM_PER_CPU")) or 0) * (self.cores or 0)
        return (read_count(self.environ.get("SLURM_MEM_PER_NODE")) or by_core) << 20 or None

    @property
    def gpu_indexes(self) -> list[str]:
        listed = self.environ.get("SLURM_STEP_GPUS") or self.environ.get("SLURM_JOB_GPUS", "")
        return listed.split(",") if listed else self.gpus

    def passed_limits(self) -> Collection[str]:
        # The launcher asks once for all of a block's agents.
        return passed_limits(self.environ.get("SLURM_PILOTQ_LIMITS") or self.ask("scontrol", "show", "config"))

    def submission_variables(self, folder: str | None, host: str | None) -> dict[str, str]:
        return {name: value for name, value in (("SLURM_SUBMIT_DIR", folder), ("SLURM_SUBMIT_HOST", host)) if value}

    def end_time(self) -> float | None:
        stated = read_epoch(self.environ.get("SLURM_JOB_END_TIME", ""))
        if stated and (read_count(self.environ.get("SLURM_STEP_NUM_TASKS")) or 0) > 1:
            return stated  # Otherwise each task of the step would ask the controller.
        # SLURM_JOB_END_TIME, where it exists, misses a later change of the limit.
        said = self.ask("squeue", "--noheader", f"--jobs={self.id}", "--format=%e|%l", SLURM_TIME_FORMAT="%s")
        end, _, length = said.strip().partition("|")
        if length == "UNLIMITED":
            return None
        return read_epoch(end) or stated

    def share_variables(self, share: JobShare) -> Mapping[str, object]:
        hosts = share.hosts
        others = [host for host in self.hosts if host not in hosts]
        return {
            **size_variables(share),
            # srun takes the hosts from the allocation, whatever the variables above say.
            "SLURM_HOSTFILE": share.hostfile if others else None,
            "SLURM_PILOTQ_OTHERS": ",".join(others) or None,
            # The agents' own step holds all of the block's resources.
            "SLURM_OVERLAP": 1,
            # MPI libraries read Slurm's own variables.
            **dict.fromkeys(MPI_HOSTFILE),
            **(_FIRST_TASK if share.stated_tasks or share.tasks == 1 else {}),
            **(_on_shared_node(share) if len(hosts) == 1 else {}),
        }

    def wraps_launcher(self, share: JobShare) -> bool:
        return len(share.hosts) < len(self.hosts)

    def hostfile_lines(self, hosts: Sequence[str], tasks_per_host: int) -> list[str]:
        # srun fills the file's lines in order, and mpiexec has it start one helper for each node.
        return [*hosts] * tasks_per_host

    def on_each_node(self, argv: Sequence[str]) -> list[str]:
        # The shell that salloc gives is often on the login node, where SLURMD_NODENAME is not set.
        # A step, such as an interactive shell, may hold less of its node than the allocation does.
        if "SLURMD_NODENAME" not in self.environ or "SLURM_STEP_ID" in self.environ:
            return launch_argv(self.launcher, len(self.hosts), list(argv))
        return super().on_each_node(argv)


def size_variables(share: JobShare) -> dict[str, object]:
    hosts, resources = share.hosts, share.resources
    times = f"(x{len(hosts)})" if len(hosts) > 1 else ""
    return {
        **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), ",".join(hosts)),
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), len(hosts)),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), share.tasks),
        "SLURM_TASKS_PER_NODE": f"{share.tasks_per_host}{times}",
        "SLURM_JOB_CPUS_PER_NODE": f"{resources.cores}{times}",
        "SLURM_CPUS_ON_NODE": resources.cores,
        "SLURM_CPUS_PER_TASK": share.threads,
        "SLURM_MEM_PER_NODE": max(resources.memory >> 20, 1) if resources.memory else None,
        "SLURM_GPUS_ON_NODE": resources.gpus or None,
    }


def passed_limits(config: str) -> list[str]:
    """Reads the output of `scontrol show config`. Centres often hold back limits that suit only a login node."""
    settings = dict(re.findall(r"(?m)^PropagateResourceLimits(\w*) *= *(\S+)", config))
    passed, excepted = (set(settings.get(key, "").upper().split(",")) for key in ("", "Except"))
    if excepted & {*LIMITS, "RSS", "ALL", "NONE"}:
        passed = {"ALL"}
    return [name for name in LIMITS if passed & {name, "ALL"} and not excepted & {name, "ALL"}]


def _on_shared_node(share: JobShare) -> dict[str, object]:
    """Keeps the tasks of a job's own srun to the job's cores and GPUs."""
    gpus = " ".join(f"{name}={value}" for name, value in share.gpu_variables.items())
    return {
        # Without this, Slurm would confine every job's step to the same first few cores of the block.
        "SLURM_OVERCOMMIT": 1,
        "SLURM_CPU_BIND": "none",
        "SLURM_TASK_PROLOG": share.scripts and f"{share.scripts}/pilotq-task-prolog",
        "SLURM_PILOTQ_SHARE": f"{share.resources.cores}|{','.join(map(str, share.cpus))}|{gpus}",
    }
