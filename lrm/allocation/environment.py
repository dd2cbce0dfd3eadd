"""Keeps one allocation's environment variables out of another allocation's blocks and jobs."""

import re
from collections.abc import Callable, Mapping

from ...model import gpus
from ..real_commands import without_shims
from .base import MPI_HOSTFILE, Allocation, JobShare
from .current import allocation_kinds

_LAUNCHER_PREFIXES = ("PMI_", "PMIX_", "ALPS_APP_")
# A site's `setup` runs without the variables of the scheduler's shell, apart from these, which the agent needs.
_DROPPED = re.compile(
    r"(?!(HOME|USER|LOGNAME|SHELL|TMPDIR|KRB5CCNAME|LANG|LC_\w+|PILOTQ_\w+|PYTHON(?!PATH)\w+|\w+_VISIBLE_DEVICES"
    r"|ZE_AFFINITY_MASK)$)[\w%().-]+"
)
_SCRATCH = ("TMPDIR", "TMP", "TEMP")
THREAD_COUNTS = frozenset(
    {"OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS"}
    | {"JULIA_NUM_THREADS", "TF_NUM_THREADS", "TF_LOOP_PARALLEL_ITERATIONS", "ROOT_MAX_THREADS", "GOMAXPROCS"}
    | {"CUBACORES", "PYTHON_CPU_COUNT"}
)
# Inside an allocation the batch system may have set these. Outside one they are the user's own, and are kept.
_GRANTED = THREAD_COUNTS | (
    {*gpus.VARIABLES, "NVIDIA_VISIBLE_DEVICES"}
    | {"TMPDIR", "TMP", "TEMP", "ENVIRONMENT", "HOSTNAME", "HYDRA_HOST_FILE", "HYDRA_LAUNCHER", "I_MPI_HYDRA_HOST_FILE"}
)
# An MPI launcher sets these for the process that it starts. A job that inherited them would act as one of its ranks.
_RANK_PREFIXES = ("OMPI_COMM_WORLD_", "OMPI_MCA_ess", "OMPI_MCA_orte_", "PRTE_MCA_prte_", "MPI_LOCAL", "PALS_")
# These would override a script's directives, filter a listing, or carry the servers' secrets into a block.
COMMAND_PREFIXES = ("SBATCH_", "SQUEUE_", "SCANCEL_", "SINFO_", "PILOTQ_AMQP_URL", "PILOTQ_REDIS_URL")


def without_batch_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment as it would be outside any allocation."""
    kinds = allocation_kinds()
    prefixes = (*_LAUNCHER_PREFIXES, *(prefix for kind in kinds for prefix in kind.prefixes))
    settings, names = {name for kind in kinds for name in kind.user_settings}, set[str]()
    if inside := [kind for kind in kinds if kind.surrounds(env)]:
        prefixes += _RANK_PREFIXES
        names = names.union(_GRANTED, *((kind.id_variable, *kind.unprefixed) for kind in inside))
    return {
        name: value
        for name, value in env.items()
        if name in settings or not (name in names or name.startswith(prefixes))
    }


def job_variables(allocation: Allocation | None, share: JobShare) -> dict[str, str]:
    """Returns what to add to `without_batch_variables`, so that a job sees its share as a whole allocation."""
    variables: dict[str, object] = dict.fromkeys(MPI_HOSTFILE, share.hostfile)
    if allocation:
        variables |= {name: allocation.environ.get(name) for name in allocation.passed_to_jobs}
        variables |= allocation.share_variables(share)
    return {name: str(value) for name, value in variables.items() if value is not None}


def scratch_variables(allocation: Allocation, wanted: str | None, is_usable: Callable[[str], bool]) -> dict[str, str]:
    """A job keeps the TMPDIR that it brings, unless that is unusable or the cluster gives the allocation another."""
    given = {name: allocation.environ[name] for name in _SCRATCH if name in allocation.environ}
    if wanted and given.get("TMPDIR", allocation.default_tmpdir) == allocation.default_tmpdir:
        return given | {"TMPDIR": wanted if is_usable(wanted) else allocation.default_tmpdir or "/tmp"}
    return given


def own_scratch(allocation: Allocation) -> dict[str, str]:
    """Returns the variables that name a folder which the cluster has made for this allocation alone."""
    given = {name: allocation.environ.get(name) for name in (*_SCRATCH, *allocation.scratch_names)}
    return {name: folder for name, folder in given.items() if folder and folder != allocation.default_tmpdir}


def block_environment(env: Mapping[str, str], *, on_this_machine: bool) -> dict[str, str]:
    """Returns the environment to submit a block with.

    The block can then tell what the cluster has added to it, and what to keep from the site's `setup`.
    """
    inherited = {
        name: value for name, value in command_environment(env).items() if on_this_machine or name not in _SCRATCH
    }
    settings = {name for kind in allocation_kinds() for name in kind.user_settings}
    dropped = (name for name in inherited if name not in settings and _DROPPED.fullmatch(name))
    return inherited | {
        "PILOTQ_INHERITED": " ".join(inherited),
        "PILOTQ_DROPPED": " ".join(f"-u{name}" for name in dropped),
    }


def command_environment(env: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment for the batch system's commands, which blocks inherit."""
    outside = without_shims(without_batch_variables(env))
    return {name: value for name, value in outside.items() if not name.startswith(COMMAND_PREFIXES)}
