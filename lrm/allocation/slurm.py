"""A Slurm allocation."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from ..launchers import launch_argv
from .base import MPI_HOSTFILE, Allocation, JobShare, read_count, read_epoch
from .hostlist import expand


class SlurmAllocation(Allocation):
    lrm = "slurm"
    id_variable = "SLURM_JOB_ID"
    launcher = "srun"
    prefixes = ("SLURM_", "SLURMD_", "SRUN_")
    user_settings = (
        *("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS"),
        *("SLURM_JWT", "SLURM_MPI_TYPE", "SLURM_TIME_FORMAT"),
    )
    passed_to_jobs = (
        *("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_JOB_NAME", "SLURM_JOB_PARTITION", "SLURM_JOB_ACCOUNT"),
        *("SLURM_JOB_QOS", "SLURM_JOB_USER", "SLURM_JOB_UID", "SLURM_JOB_END_TIME", "SLURM_CLUSTER_NAME"),
        *("SLURM_WORKING_CLUSTER", "SLURM_TMPDIR", "SLURMD_NODENAME"),
    )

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

    def end_time(self) -> float | None:
        # SLURM_JOB_END_TIME, where it exists, misses a later change of the limit.
        said = self.ask("squeue", "--noheader", f"--jobs={self.id}", "--format=%e|%l", SLURM_TIME_FORMAT="%s")
        end, _, length = said.strip().partition("|")
        if length == "UNLIMITED":
            return None
        return read_epoch(end) or read_epoch(self.environ.get("SLURM_JOB_END_TIME", ""))

    def share_variables(self, share: JobShare) -> Mapping[str, object]:
        hosts, resources = share.hosts, share.resources
        each = f"{resources.cores}(x{len(hosts)})" if len(hosts) > 1 else resources.cores
        return {
            **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), ",".join(hosts)),
            **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), len(hosts)),
            **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), share.tasks),
            **dict.fromkeys(("SLURM_JOB_CPUS_PER_NODE", "SLURM_TASKS_PER_NODE"), each),
            "SLURM_CPUS_ON_NODE": resources.cores,
            "SLURM_CPUS_PER_TASK": 1,
            "SLURM_MEM_PER_NODE": max(resources.memory >> 20, 1) if resources.memory else None,
            "SLURM_GPUS_ON_NODE": resources.gpus or None,
            # srun takes the hosts from the allocation, whatever the variables above say, unless it has this file.
            "SLURM_HOSTFILE": share.hostfile,
            # The agents' own step holds all of the block's resources.
            "SLURM_OVERLAP": 1,
            # The MPI host file variables are left out, because MPI libraries read Slurm's own variables.
            **dict.fromkeys(MPI_HOSTFILE),
        }

    def hostfile_lines(self, hosts: Sequence[str], cores: int) -> list[str]:
        # The hosts alternate, because srun uses the lines in order, and mpiexec uses srun to start one helper per node.
        return [*hosts] * cores

    def on_each_node(self, argv: Sequence[str]) -> list[str]:
        # The shell that salloc gives is often on the login node, where SLURMD_NODENAME is not set.
        # A step, such as an interactive shell, may hold less of its node than the allocation does.
        if "SLURMD_NODENAME" not in self.environ or "SLURM_STEP_ID" in self.environ:
            return launch_argv(self.launcher, len(self.hosts), list(argv))
        return super().on_each_node(argv)
