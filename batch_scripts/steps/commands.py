"""Decides what Slurm's other commands do in a job, whose own id the real ones would not know. It does no I/O."""

import re
import signal
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from ...model.states import Reach
from ..directives.getopt import Options
from ..directives.request import read_signal
from .job import StepJob

NAMES = ("srun", "sbatch", "sacct", "scancel", "scontrol", "squeue", "sstat")
SCANCEL = Options("""
    account/A= batch/b clusters/M= cron/c ctld full/f hurry/H interactive/i jobname= me name/n= nodelist/w= partition/p=
    qos/q= quiet/Q reservation/R= sibling= signal/s= state/t= user/u= verbose/v wckey=
""")


class Act(Enum):
    NEXT = auto()  # The next such command on PATH runs. If there is none, a script gets the shim.
    SHIM = auto()
    REAL = auto()  # The real command is asked about the job's block.
    REQUEUE = auto()
    CANCEL = auto()
    SIGNAL = auto()
    REFUSE = auto()


class Decision(NamedTuple):
    act: Act
    arguments: Sequence[str] = ()
    number: int = 0
    reach: Reach = Reach.STEPS
    step: int | None = None  # Only this step gets the signal.


def decide(job: StepJob, name: str, arguments: Sequence[str]) -> Decision:
    own_ids = {job.id, job.array_task} - {""}
    mention = re.compile(rf"(?<!\d)(?:{job.id}|{job.array_task.partition('_')[0] or job.id})(?!\d)")
    words = arguments
    if name == "sbatch":  # Its script's arguments and its files' names may hold the id too.
        words = [word for word in arguments if re.match(r"(-d|--dep\w*=)?(after\w*:|\d+$)", word)]
    if job.is_script and not job.block and name == "scontrol" and {"hostname", "hostnames"} & set(arguments):
        return Decision(Act.SHIM, arguments)  # A real one would need a cluster's configuration.
    if not any(map(mention.search, words)):
        return Decision(Act.NEXT, arguments)
    if name == "scontrol" and len(arguments) == 2 and arguments[0].lower() == "requeue":
        if arguments[1].lower().removeprefix("jobid=").removeprefix("job=") in own_ids:
            return Decision(Act.REQUEUE)
    elif name == "scancel" and (decision := _own_cancel(own_ids, arguments)):
        return decision
    if job.is_script:
        return Decision(Act.SHIM, arguments)
    if job.block and (name in ("sacct", "squeue", "sstat") or (name == "scontrol" and "show" in arguments)):
        return Decision(Act.REAL, [mention.sub(job.block.id, word) for word in arguments])
    return Decision(Act.REFUSE)


def _own_cancel(own_ids: set[str], arguments: Sequence[str]) -> Decision | None:
    options, targets = SCANCEL.parse(arguments, mixed=True)
    given = {option.name: option.value for option in options}
    job_id, _, step = targets[0].partition(".") if len(targets) == 1 else ("", "", "")
    if job_id not in own_ids:
        return None
    number = read_signal(given.get("--signal", "KILL"))
    if step.isdecimal():
        return Decision(Act.SIGNAL, number=number, step=int(step))
    if number == signal.SIGKILL:
        return Decision(Act.CANCEL)
    return Decision(Act.SIGNAL, number=number, reach=reach_of(given, step))


def reach_of(options: dict[str, str], step: str = "") -> Reach:
    """Takes the options of scancel."""
    if "--full" in options:
        return Reach.ALL
    return Reach.SCRIPT if "--batch" in options or step == "batch" else Reach.STEPS
