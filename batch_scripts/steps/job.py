"""What a job's steps must know of it."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ...config.jobs.tasks import Division

HELPER = "pilotq-srun"  # The processes of `program.py` have this name, so the agent can tell them from the job's own.


def signs_of_refusal(job_id: str, block_id: str) -> dict[bytes, str]:
    """Returns what the real srun prints if it has not run a step that Slurm would have, and the cause of each."""
    return {
        f"Unable to confirm allocation for job {job_id}:".encode(): (
            "Slurm's own srun was called, which does not know the job's id; call it as $PILOTQ_SRUN"
        ),
        f"Unable to create step for job {block_id}:".encode(): "Slurm refused it, as the job's stderr says",
    }


class Node(NamedTuple):
    """The job's share of one host. Its memory is zero if the job states none."""

    name: str
    cores: int
    gpus: int = 0
    memory: int = 0


class Gpus(NamedTuple):
    devices: Mapping[str, Sequence[str]] = {}  # This has each variable's name for each GPU of the agent.
    own: Sequence[int] = ()  # The job has those at these positions.
    indexes: Sequence[str] = ()  # These are the machine's numbers for all of them.
    is_amd: bool = False


class Block(NamedTuple):
    """The real Slurm job around it."""

    id: str
    prolog: str  # This program, which every node can run, sets each task up.
    joins_tasks: bool = False


class StepJob(NamedTuple):
    id: str
    nodes: Sequence[Node]  # The first is the one that the job's command runs on.
    division: Division
    is_script: bool = False
    array_task: str = ""  # This is its other id, such as `100000001_7`.
    cpus: Sequence[int] | None = None  # It has the agent's CPUs if this is empty, and is not pinned if it is None.
    gpus: Gpus = Gpus()
    block: Block | None = None
    stated: Collection[str] = ()  # The user has set these variables for it.
