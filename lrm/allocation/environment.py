"""Keep one allocation's variables out of another's blocks and jobs."""

from collections.abc import Mapping

# Checked in this order: Slurm's Torque wrappers set PBS_JOBID too, and HTCondor often runs inside the others.
_MARKS = {
    "SLURM_JOB_ID": "slurm",
    "PBS_JOBID": "pbs",
    "LSB_JOBID": "lsf",
    "SGE_JOB_SPOOL_DIR": "sge",
    "COBALT_JOBID": "cobalt",
    "_CONDOR_JOB_AD": "htcondor",
}
_PREFIXES = ("SLURM_", "SLURMD_", "SRUN_", "PBS_", "LSB_", "LS_", "SGE_", "COBALT_", "PMI_", "PMIX_", "ALPS_APP_")
# These say where the batch system is and how the user talks to it; no allocation set them.
_SETTINGS = frozenset(
    {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_MPI_TYPE", "SLURM_TIME_FORMAT"}
    | {"PBS_CONF_FILE", "PBS_DEFAULT", "PBS_EXEC", "PBS_HOME", "PBS_SERVER"}
    | {"LSB_CONFDIR", "LSB_SHAREDIR", "LSB_DEFAULTPROJECT", "LSB_DEFAULTQUEUE", "LSB_DEFAULT_USERGROUP"}
    | {"SGE_ROOT", "SGE_CELL", "SGE_CLUSTER_NAME", "SGE_QMASTER_PORT", "SGE_EXECD_PORT", "SGE_ARCH"}
    | {"COBALT_CONFIG_FILES", "LS_COLORS", "LS_OPTIONS"}
)
THREAD_COUNTS = frozenset(
    {"OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS"}
    | {"JULIA_NUM_THREADS", "TF_NUM_THREADS", "TF_LOOP_PARALLEL_ITERATIONS", "ROOT_MAX_THREADS", "GOMAXPROCS"}
    | {"CUBACORES", "PYTHON_CPU_COUNT"}
)
# Outside an allocation these are the user's own choice.
_GRANTED = THREAD_COUNTS | (
    {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "NVIDIA_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"}
    | {"TMPDIR", "TMP", "TEMP", "ENVIRONMENT", "HOSTNAME", "HYDRA_HOST_FILE", "HYDRA_LAUNCHER", "I_MPI_HYDRA_HOST_FILE"}
)
# What an MPI launcher told the process that it started, which would make a job think itself one of its ranks.
_RANK_PREFIXES = ("OMPI_COMM_WORLD_", "OMPI_MCA_ess", "OMPI_MCA_orte_", "PRTE_MCA_prte_", "MPI_LOCAL", "PALS_")
_UNPREFIXED = {
    "pbs": {"NCPUS"},
    "lsf": {"LSF_JOB_TIMESTAMP_VALUE", "LSF_PM_TASKID", "LSFUSER"},
    "sge": {"JOB_ID", "JOB_NAME", "JOB_SCRIPT", "NHOSTS", "NQUEUES", "NSLOTS", "PE", "PE_HOSTFILE", "QUEUE"}
    | {"REQNAME", "REQUEST", "RESTARTED"},
    "htcondor": {"BATCH_SYSTEM", "APPTAINER_CACHEDIR", "SINGULARITY_CACHEDIR"},
}
# Other `_CONDOR_` variables are settings.
_CONDOR_JOB = (
    *("_CONDOR_JOB_", "_CONDOR_MACHINE_AD", "_CONDOR_SCRATCH_DIR", "_CONDOR_SLOT", "_CONDOR_Assigned"),
    *("_CONDOR_CHIRP_", "_CONDOR_ANCESTOR_", "_CONDOR_WRAPPER_", "_CHIRP_"),
)
# These would override a script's directives, filter a listing, or carry the servers' secrets into a block.
COMMAND_PREFIXES = ("SBATCH_", "SQUEUE_", "SCANCEL_", "SINFO_", "PILOTQ_AMQP_URL", "PILOTQ_REDIS_URL")


def surrounding_lrm(env: Mapping[str, str]) -> str | None:
    """The batch system in whose allocation a process with this environment runs."""
    lrm = next((lrm for mark, lrm in _MARKS.items() if env.get(mark)), None)
    return "torque" if lrm == "pbs" and ("PBS_NUM_PPN" in env or "TORQUE" in env.get("PBS_VERSION", "")) else lrm


def without_batch_variables(env: Mapping[str, str]) -> dict[str, str]:
    """The environment as it would be outside any allocation."""
    prefixes: tuple[str, ...] = _PREFIXES + _CONDOR_JOB
    names: set[str] = set()
    if inside := [lrm for mark, lrm in _MARKS.items() if env.get(mark)]:
        prefixes += _RANK_PREFIXES
        names = names.union(_GRANTED, *(_UNPREFIXED.get(lrm, ()) for lrm in inside))
    return {
        name: value
        for name, value in env.items()
        if name in _SETTINGS or not (name in names or name.startswith(prefixes))
    }


def command_environment(env: Mapping[str, str]) -> dict[str, str]:
    """The environment of batch commands, which blocks inherit."""
    return {
        name: value for name, value in without_batch_variables(env).items() if not name.startswith(COMMAND_PREFIXES)
    }
