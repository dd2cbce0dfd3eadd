"""The batch variables that a job sees: its own share of the block, one task for each core."""

from collections.abc import Mapping, Sequence

from .environment import surrounding_lrm

# What srun, pbsdsh, blaunch and qrsh need to find the allocation; none of it says how large that is.
_IDENTITY = {
    "slurm": (
        *("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_JOB_NAME", "SLURM_JOB_PARTITION", "SLURM_JOB_ACCOUNT"),
        *("SLURM_JOB_QOS", "SLURM_JOB_USER", "SLURM_JOB_UID", "SLURM_JOB_END_TIME", "SLURM_CLUSTER_NAME"),
        *("SLURM_WORKING_CLUSTER", "SLURM_TMPDIR", "SLURMD_NODENAME"),
    ),
    "pbs": (
        *("PBS_JOBID", "PBS_JOBNAME", "PBS_QUEUE", "PBS_ENVIRONMENT", "PBS_JOBCOOKIE", "PBS_MOMPORT"),
        *("PBS_NODENUM", "PBS_TASKNUM", "PBS_VNODENUM", "PBS_VERSION"),
    ),
    "lsf": (
        *("LSB_JOBID", "LSB_JOBINDEX", "LSB_BATCH_JID", "LSB_JOBNAME", "LSB_QUEUE", "LSB_JOBFILENAME"),
        *("LSB_JOBRES_CALLBACK", "LSB_JOBRES_PID", "LS_JOBPID", "LSB_EXEC_CLUSTER"),
    ),
    "sge": ("JOB_ID", "JOB_NAME", "QUEUE", "SGE_TASK_ID", "SGE_RSH_COMMAND"),
    "cobalt": ("COBALT_JOBID", "COBALT_PARTNAME", "COBALT_ENDTIME"),
    "htcondor": ("_CONDOR_SCRATCH_DIR",),
}
_SCRATCH = ("TMPDIR", "TMP", "TEMP")
# MPICH, Intel MPI, Open MPI 4 and Open MPI 5.
_MPI_HOSTFILE = (
    *("HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"),
    *("OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"),
)


def job_share(
    environ: Mapping[str, str],
    hosts: Sequence[str],
    cores: int,
    memory: int | None,
    gpus: Sequence[str],
    hostfile: str | None,
) -> dict[str, str]:
    """What to add to `without_batch_variables(environ)` for a job.

    `cores`, `memory` and `gpus` are for each of `hosts`, and `hostfile` names a host once for each core.
    """
    lrm = surrounding_lrm(environ)
    kept = (*_IDENTITY["pbs" if lrm == "torque" else lrm], *_SCRATCH) if lrm else ()
    share = {name: environ[name] for name in kept if name in environ}
    nodes, tasks = len(hosts), len(hosts) * cores
    sizes: dict[str, object] = {}
    match lrm:
        case "slurm":
            sizes = _slurm(hosts, cores, memory, len(gpus), hostfile)
        case "pbs":
            sizes = {"NCPUS": cores, "PBS_NODEFILE": hostfile}
        case "torque":
            sizes = {"PBS_NUM_NODES": nodes, "PBS_NUM_PPN": cores, "PBS_NP": tasks, "PBS_NODEFILE": hostfile}
        case "lsf":
            sizes = {
                "LSB_MCPU_HOSTS": " ".join(f"{host} {cores}" for host in hosts),
                # LSF too leaves this one out when it grows long.
                "LSB_HOSTS": " ".join(host for host in hosts for _ in range(cores)) if tasks <= 256 else None,
                "LSB_DJOB_NUMPROC": tasks,
                "LSB_DJOB_HOSTFILE": hostfile,
            }
        case "sge":  # PE_HOSTFILE has another format, so MPI learns the hosts from its own variables
            sizes = {"NSLOTS": tasks, "NHOSTS": nodes, "HYDRA_LAUNCHER": "sge" if nodes > 1 else None}
        case "cobalt":
            sizes = {"COBALT_JOBSIZE": nodes, "COBALT_NODEFILE": hostfile}
    if lrm != "slurm":
        sizes |= dict.fromkeys(_MPI_HOSTFILE, hostfile)
    return share | {name: str(value) for name, value in sizes.items() if value is not None}


def _slurm(hosts: Sequence[str], cores: int, memory: int | None, gpus: int, hostfile: str | None) -> dict[str, object]:
    each = f"{cores}(x{len(hosts)})" if len(hosts) > 1 else cores
    return {
        **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), ",".join(hosts)),
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), len(hosts)),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), len(hosts) * cores),
        **dict.fromkeys(("SLURM_JOB_CPUS_PER_NODE", "SLURM_TASKS_PER_NODE"), each),
        "SLURM_CPUS_ON_NODE": cores,
        "SLURM_CPUS_PER_TASK": 1,
        "SLURM_MEM_PER_NODE": max(memory >> 20, 1) if memory else None,
        "SLURM_GPUS_ON_NODE": gpus or None,
        # srun takes the hosts from the allocation, whatever the variables above say, unless it has this file.
        "SLURM_HOSTFILE": hostfile,
        # The agents' own step holds all of the block's resources.
        "SLURM_OVERLAP": 1,
    }
