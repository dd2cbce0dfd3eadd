"""The part of an allocation's description that all batch systems share."""

import re
import socket
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

from ...config.jobs.tasks import Division
from ...model import gpus
from ...model.resources import Resources
from ...remote.errors import SiteError
from ...remote.process import execute
from ..launchers import launch_argv
from ..real_commands import without_shims

CLOCK = r"(\d{1,9}(?::\d{1,9}){0,2})"

_ASK_SECONDS = 30.0
# These are the ways in which HTCondor and Slurm say that no GPU was granted.
_NO_GPU = ("", "-1", "10000", "none", "NoDevFiles")
# MPICH, Intel MPI, Open MPI 4 and Open MPI 5 each read one of these.
MPI_HOSTFILE = (
    *("HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"),
    *("OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"),
)


class JobShare(NamedTuple):
    """The part of an allocation that one job gets. `resources` are for each host."""

    hosts: Sequence[str]
    resources: Resources
    hostfile: str | None  # It has a line for each task.
    division: Division = Division()
    gpu_indexes: Sequence[str] = ()  # These are the machine's own numbers for the job's GPUs on its first host.
    is_whole: bool = False  # It has all the cores of its hosts.
    commands: str = ""  # The allocation's `commands` are in this folder.
    workdir: str = ""  # All the hosts see this folder.

    @property
    def slots(self) -> int:
        return len(self.hosts) * self.resources.cores

    @property
    def task_counts(self) -> list[int]:
        """Returns the number of tasks on each host. The first hosts get those that are left over."""
        each, more = divmod(self.division.tasks, len(self.hosts))
        return [max(each + (number < more), 1) for number in range(len(self.hosts))]

    @property
    def task_hosts(self) -> list[str]:
        return [host for host, count in zip(self.hosts, self.task_counts, strict=True) for _ in range(count)]

    @property
    def core_counts(self) -> list[int]:
        """Returns the cores on each host. One with fewer tasks than the first has fewer cores too."""
        counts, cores, threads = self.task_counts, self.resources.cores, self.division.threads
        return [count * threads if counts[0] * threads == cores and not self.is_whole else cores for count in counts]


@dataclass(frozen=True)
class Allocation:
    """The batch job that a process runs in, as its environment describes it. Each batch system has a subclass.

    `cores`, `memory` and `gpus` are what was granted on this node. They are None or empty where that is unknown.
    """

    environ: Mapping[str, str] = field(repr=False)

    lrm: ClassVar[str]
    id_variable: ClassVar[str]
    launcher: ClassVar[str] = "ssh"  # This starts an agent on each node of the user's own allocation.
    prefixes: ClassVar[tuple[str, ...]] = ()  # Variables with these prefixes belong to the allocation, not its jobs.
    unprefixed: ClassVar[tuple[str, ...]] = ()  # These variables belong to the allocation too.
    user_settings: ClassVar[tuple[str, ...]] = ()  # These have one of the prefixes, but are the user's own settings.
    personal_settings: ClassVar[tuple[str, ...]] = ()  # Of those, a launcher can find the batch system without these.
    passed_to_jobs: ClassVar[tuple[str, ...]] = ()  # A job's own launcher needs these to find the allocation.
    node_file_variable: ClassVar[str] = ""  # It names a file with a line "HOST [SLOTS]" for each grant of slots.
    launcher_owns_tasks: ClassVar[bool] = False  # The tasks of a launcher that is killed go on running.
    tracks_sessions: ClassVar[bool] = False  # The batch system knows a job's processes by their session.
    default_tmpdir: ClassVar[str] = ""  # An allocation has this TMPDIR if the cluster gives it none of its own.
    scratch_names: ClassVar[tuple[str, ...]] = ()  # Some centres name a job's own folder in these, as in TMPDIR.
    has_steps: ClassVar[bool] = False  # Its jobs start their tasks with srun. See batch_scripts/steps/.
    commands: ClassVar[Mapping[str, str]] = {}  # A job finds these scripts first. They keep it within its share.

    @classmethod
    def surrounds(cls, environ: Mapping[str, str]) -> bool:
        """Says whether a process with this environment runs in such an allocation."""
        return bool(environ.get(cls.id_variable))

    @property
    def id(self) -> str:
        return self.environ.get(self.id_variable, "")

    @cached_property
    def node(self) -> str:
        """Returns the name that the batch system has for this node."""
        own = socket.gethostname()
        return next((host for host in self.slots if host.partition(".")[0] == own.partition(".")[0]), own)

    @cached_property
    def hosts(self) -> list[str]:
        return list(self.slots) or [self.node]

    @cached_property
    def slots(self) -> Mapping[str, int]:
        """Returns the number of slots on each host, where the batch system lists them."""
        return count_slots([line.split() for line in read_lines(self.environ.get(self.node_file_variable))])

    @property
    def cores(self) -> int | None:
        return None

    @property
    def memory(self) -> int | None:
        return None

    @property
    def gpus(self) -> list[str]:
        names = (gpus.NVIDIA, *gpus.VARIABLES, "SLURM_STEP_GPUS", "SLURM_JOB_GPUS")
        listed = next((self.environ[name] for name in names if name in self.environ), "")
        return [device for device in re.split(r"[,\s]+", listed) if device not in _NO_GPU]

    @property
    def gpu_indexes(self) -> list[str]:
        """Returns the machine's own index of each of `gpus`, which an allocation may number afresh."""
        return self.gpus

    def passed_limits(self) -> Collection[str]:
        """Returns the resource limits that the batch system passes on from a submitter, such as `STACK`."""
        return ()

    def submission_variables(self, folder: str | None, host: str | None) -> dict[str, str]:
        """Returns the variables that say where a job was submitted."""
        return {}

    def end_time(self) -> float | None:
        """Returns when the allocation ends, in epoch seconds. This may ask the batch system, so call it once."""
        return None

    def lifeline(self) -> socket.socket | None:
        """Returns a connection that closes when the allocation ends, if that can happen without a signal."""
        return None

    def share_variables(self, share: JobShare) -> Mapping[str, object]:
        """Returns the variables that tell a job how large its share is. One whose value is None is left out."""
        return {}

    def joins_tasks(self) -> bool:
        """Says whether the launcher sets MPI up for every step, so that even a single task must go through it."""
        return False

    def on_each_node(self, argv: Sequence[str]) -> list[str]:
        """Returns a command that starts `argv` once on each node. Run it with the allocation's own environment."""
        return list(argv) if self.hosts == [self.node] else launch_argv(self.launcher, len(self.hosts), list(argv))

    def ask(self, *argv: str, **variables: str) -> str:
        """Returns what a command of the batch system prints, or nothing if it fails."""
        env = {name: value for name, value in self.environ.items() if not name.startswith("SQUEUE_")}
        try:
            status, stdout, _ = execute(argv, None, _ASK_SECONDS, env=without_shims(env) | variables)
        except SiteError:
            return ""
        return "" if status else stdout.decode(errors="replace")


def count_slots(rows: Sequence[Sequence[str]]) -> Counter[str]:
    slots: Counter[str] = Counter()
    for host, *rest in filter(None, rows):
        slots[host] += (rest and read_count(rest[0])) or 1
    return slots


def read_count(text: str | None) -> int | None:
    return int(text) or None if text and re.fullmatch(r"\d{1,12}", text, re.ASCII) else None


def read_lines(path: str | None) -> list[str]:
    try:
        with open(path or "", errors="replace") as file:
            return file.read().splitlines()
    except (OSError, ValueError):
        return []


def read_clock(pattern: str, text: str) -> int | None:
    """Returns the seconds in the `H:M:S` that the pattern's group finds."""
    found = re.search(pattern, text, re.ASCII)
    return sum(int(part) * 60**power for power, part in enumerate(reversed(found[1].split(":")))) if found else None


def read_epoch(text: str) -> float | None:
    return float(text) if re.fullmatch(r"\d{9,11}(\.\d+)?", text, re.ASCII) else None
