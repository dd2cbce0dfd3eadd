"""Submits the script of the Slurm job that this process runs in again, with the same request."""

import os
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import psutil

from ..config.errors import BadInput
from ..remote.errors import SiteError
from ..remote.process import execute
from .allocation.base import Allocation
from .allocation.environment import command_environment
from .allocation.slurm import SlurmAllocation

_FROM_RECORD = {
    "JobName": "--job-name",
    "Partition": "--partition",
    "Account": "--account",
    "QOS": "--qos",
    "Reservation": "--reservation",
    "Features": "--constraint",
    "Licenses": "--licenses",
    "TimeLimit": "--time",
    "NumNodes": "--nodes",
    "WorkDir": "--chdir",
    "ArrayTaskId": "--array",
}
_FROM_VARIABLES = {
    "SLURM_NTASKS": "--ntasks",
    "SLURM_NTASKS_PER_NODE": "--ntasks-per-node",
    "SLURM_CPUS_PER_TASK": "--cpus-per-task",
    "SLURM_MEM_PER_NODE": "--mem",
    "SLURM_MEM_PER_CPU": "--mem-per-cpu",
    "SLURM_GPUS": "--gpus",
}


class Script(NamedTuple):
    argv: list[str]  # This is Slurm's copy of the script, and its arguments.
    environ: Mapping[str, str]  # The script started with this, before it changed anything.


def resubmitter(allocation: Allocation) -> Callable[[], str]:
    """Returns a function that queues the script to run after this job, and returns the new job's id."""
    if not isinstance(allocation, SlurmAllocation):
        raise BadInput(f"--resubmit works with Slurm only; with {allocation.lrm}, submit the script again yourself")
    if not (script := running_script()):
        raise BadInput(
            "--resubmit needs a script to submit; use it in one that you start with sbatch, and not with exec"
        )
    if not (record := allocation.ask("scontrol", "show", "job", allocation.id)):
        raise SiteError(f"--resubmit needs `scontrol show job {allocation.id}`, which failed on this node")
    argv, env = sbatch_argv(record, script), command_environment(script.environ)

    def submit() -> str:
        status, stdout, stderr = execute(argv, None, 60, env=env)
        if status:
            raise SiteError(f"the script could not be submitted again: {stderr.decode(errors='replace').strip()}")
        return stdout.decode(errors="replace").strip().partition(";")[0]

    return submit


def running_script() -> Script | None:
    """Returns None under salloc or srun, where there is no script."""
    for parent in reversed(psutil.Process().parents()):
        try:
            words = parent.cmdline()
            if found := [index for index, word in enumerate(words) if os.path.basename(word) == "slurm_script"]:
                return Script(words[found[0] :], parent.environ())
        except psutil.Error:
            continue
    return None


def sbatch_argv(record: str, script: Script) -> list[str]:
    """`record` is from `scontrol show job`. It also holds what the user gave on sbatch's command line."""
    fields = dict(re.findall(r"(?:^|\s)([A-Z][\w/:]*)=(.*?)(?=\s+[A-Z][\w/:]*=|\s*$)", record, re.M))
    fields = {name: value for name, value in fields.items() if value not in ("", "(null)", "N/A")}
    job = script.environ["SLURM_JOB_ID"]
    options = [f"{option}={fields[name]}" for name, option in _FROM_RECORD.items() if name in fields]
    options += (f"{flag}={script.environ[name]}" for name, flag in _FROM_VARIABLES.items() if name in script.environ)
    if gres := re.sub(r"gres[:/]", "", fields.get("TresPerNode", "")):
        options.append(f"--gres={gres}")
    # Since Slurm 26.05, `Exclusive` says it, and `OverSubscribe` is NO for ordinary jobs too.
    if fields.get("Exclusive", fields.get("OverSubscribe", "").replace("NO", "NODE")) in ("NODE", "EXCLUSIVE"):
        options.append("--exclusive")
    for name, option in (("StdOut", "--output"), ("StdErr", "--error")):
        if name in fields:
            folder, base = os.path.split(fields[name])
            options.append(f"{option}={os.path.join(folder, re.sub(rf'(?<![0-9]){job}(?![0-9])', '%j', base))}")
    return ["sbatch", "--parsable", f"--dependency=afterany:{job}", "--open-mode=append", *options, *script.argv]
