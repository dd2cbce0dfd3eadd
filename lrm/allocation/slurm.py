"""A Slurm allocation."""

import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from ...config.attributes import LIMITS
from ..launchers import launch_argv
from .base import MPI_HOSTFILE, Allocation, JobShare, read_count, read_epoch
from .hostlist import expand

# With these, mpiexec tells srun that its helpers take none of the job's cores.
_FOR_MPIEXEC = (
    "HYDRA_LAUNCHER_EXTRA_ARGS",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
    "OMPI_MCA_plm_slurm_args",
    "PRTE_MCA_plm_slurm_args",
)


class SlurmAllocation(Allocation):
    lrm = "slurm"
    id_variable = "SLURM_JOB_ID"
    launcher = "srun"
    launcher_owns_tasks = True
    has_steps = True
    prefixes = ("SLURM_", "SLURMD_", "SRUN_")
    unprefixed = _FOR_MPIEXEC
    personal_settings = ("SLURM_CLUSTERS", "SLURM_JWT", "SLURM_MPI_TYPE", "SLURM_TIME_FORMAT")
    user_settings = ("SLURM_CONF", "SLURM_CONF_SERVER", *personal_settings)
    passed_to_jobs = (
        *("SLURM_JOB_NAME", "SLURM_JOB_PARTITION", "SLURM_JOB_ACCOUNT"),
        *("SLURM_JOB_QOS", "SLURM_JOB_USER", "SLURM_JOB_UID", "SLURM_JOB_END_TIME", "SLURM_CLUSTER_NAME"),
        *("SLURM_WORKING_CLUSTER", "SLURM_TMPDIR", "SLURMD_NODENAME", "SLURM_JOB_GID", "SLURM_JOB_START_TIME"),
        *("SLURM_JOB_RESERVATION", "SLURM_TOPOLOGY_ADDR", "SLURM_TOPOLOGY_ADDR_PATTERN"),
        *("SLURM_THREADS_PER_CORE", "SLURM_NODE_ALIASES", "HOSTNAME", "ENVIRONMENT"),
    )
    default_tmpdir = "/tmp"
    scratch_names = ("SLURM_TMPDIR",)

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
        return passed_limits(self._config)

    def joins_tasks(self) -> bool:
        return bool(re.search(r"(?m)^MpiDefault *= *(?!none|\(null\))\S", self._config))

    @cached_property
    def _config(self) -> str:
        # The launcher asks once for all of a block's agents.
        return self.environ.get("SLURM_PILOTQ_CONFIG") or self.ask("scontrol", "show", "config")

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
        # MPI libraries read Slurm's own variables.
        return size_variables(share) | dict.fromkeys(MPI_HOSTFILE)

    def on_each_node(self, argv: Sequence[str]) -> list[str]:
        # The shell that salloc gives is often on the login node, where SLURMD_NODENAME is not set.
        # A step, such as an interactive shell, may hold less of its node than the allocation does.
        if "SLURMD_NODENAME" not in self.environ or "SLURM_STEP_ID" in self.environ:
            return launch_argv(self.launcher, len(self.hosts), list(argv))
        return super().on_each_node(argv)


def size_variables(share: JobShare) -> dict[str, object]:
    """Returns what sbatch tells a script about its share, and nothing that it would not."""
    hosts, resources, division = share.hosts, share.resources, share.division
    threads = division.threads if division.has_asked_threads else None
    tasks = share.task_counts if division.has_asked_tasks else [cores // (threads or 1) for cores in share.core_counts]
    return {
        **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), ",".join(hosts)),
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), len(hosts)),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), division.tasks if division.has_asked_tasks else None),
        **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"), 0),
        **dict.fromkeys(_FOR_MPIEXEC, "--external-launcher"),
        "SLURM_TASKS_PER_NODE": repeated(tasks),
        "SLURM_JOB_CPUS_PER_NODE": repeated(share.core_counts),
        "SLURM_CPUS_ON_NODE": resources.cores,
        "SLURM_CPUS_PER_TASK": threads,
        "SLURM_TRES_PER_TASK": threads and f"cpu={threads}",
        "SLURM_MEM_PER_NODE": max(resources.memory >> 20, 1) if resources.memory else None,
        "SLURM_GPUS_ON_NODE": resources.gpus or None,
        "SLURM_JOB_GPUS": ",".join(share.gpu_indexes) or None,
    }


def repeated(counts: Iterable[int]) -> str:
    """Returns a number for each node in Slurm's notation, such as `2(x3),1`."""
    runs = ((count, len(list(run))) for count, run in itertools.groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def passed_limits(config: str) -> list[str]:
    """Reads the output of `scontrol show config`. Centres often hold back limits that suit only a login node."""
    settings = dict(re.findall(r"(?m)^PropagateResourceLimits(\w*) *= *(\S+)", config))
    passed, excepted = (set(settings.get(key, "").upper().split(",")) for key in ("", "Except"))
    if excepted & {*LIMITS, "RSS", "ALL", "NONE"}:
        passed = {"ALL"}
    return [name for name in LIMITS if passed & {name, "ALL"} and not excepted & {name, "ALL"}]
