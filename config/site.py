"""The settings of a site, which is one place to get blocks of nodes."""

import functools
import math
import re
from dataclasses import asdict, dataclass, field, fields, replace
from enum import StrEnum
from typing import Any

from ..model import format1
from ..model.resources import Resources, amounts

# This names the manual site through which `--here` offers the nodes of the user's own allocation.
HERE = "here"
# These high values stand for "any number" at a manual site, whose agents offer what they were granted.
ANY_CORES, ANY_GPUS = 4096, 1000
MOST_SMALL_BLOCKS = 100
NEW_AGENT_SECONDS = 10.0  # An agent counts as new for at most this long.
_ACCOUNT = re.compile(r"(?:^|\s)(?:-[AP]\s*|--(?:account|bank)[= ])(\S+)")


class Goal(StrEnum):
    BALANCED = "balanced"
    FAST = "fast"
    CHEAP = "cheap"


@dataclass(frozen=True)
class Overallocation:
    low: float = 10.0
    high: float = 1.0
    decay: float = 0.001


@dataclass(frozen=True)
class Traits:
    """The properties of a site's batch system that the rest of pilotq may use. They come from its adapter."""

    one_machine: bool = False  # Its blocks start at once on one machine, and one agent runs each of them.
    submits_blocks: bool = True  # If this is false, the user starts the agents.
    time_step: int = 1  # The batch system rounds a block's length up to a multiple of this many seconds.
    takes_ranges: bool = False  # A block may ask for a range of nodes and of lengths.
    takes_nodes_back: bool = False  # A running block can give some of its nodes back.
    renumbers_nodes: bool = False  # No job can then span the nodes that are left.
    grants_parts: bool = False  # A block can ask for part of a node.

    @property
    def has_queue(self) -> bool:
        """Says whether its blocks wait for nodes."""
        return self.submits_blocks and not self.one_machine


@dataclass(frozen=True)
class Site:
    """A site's settings, in seconds and bytes. `lrm.registry.effective` adds what depends on the batch system."""

    name: str
    lrm: str = "local"
    queue: str | None = None
    project: str | None = None
    directives: tuple[str, ...] = ()
    exclusive: bool = False
    parallel_environment: str | None = None
    setup: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    launcher: str | None = None
    python: str | None = None
    ssh: str | None = None
    address: str | None = None
    workdir: str = ""
    scratch: str | None = None
    max_output: int | None = None
    cores_per_node: int = 1
    memory_per_node: int | None = None
    gpus_per_node: int = 0
    max_nodes: int = 16
    max_block_nodes: int | None = None
    node_granularity: int = 1
    max_blocks: int = 20
    spread: float = 0.9
    max_block_time: float | None = 3600.0
    reserve: float = 90.0
    overallocation: Overallocation = Overallocation()
    min_work: float = 60.0
    job_time: float | None = None
    max_jobs: int | None = None
    max_node_hours: float | None = None
    idle_timeout: float = 120.0
    lease: float = 60.0
    orphan_timeout: float = 900.0
    replicate_after: float = 300.0
    poll_interval: float = 30.0
    command_timeout: float = 60.0
    min_block_time: float = 0.0
    min_poll_interval: float = 0.0
    grace: float = 25.0  # Slurm's default between TERM and KILL is 30 s.
    pin: bool | None = None  # If this is None, jobs are pinned wherever the agent has its CPUs to itself.
    resources: dict[str, float] = field(default_factory=dict)  # Each node has these named resources.
    goal: Goal = Goal.BALANCED
    shared_nodes: bool | None = None  # If this is None, the batch system is asked.
    fill_gaps: bool = True
    # These three are for a batch system that runs containers.
    image: str | None = None
    volumes: dict[str, str] = field(default_factory=dict)  # Each folder is mounted from this source.
    context: str | None = None  # This chooses among the clusters that the user's own settings for it name.
    # The fields below are not settings.
    pools: dict[str, float] = field(default_factory=dict)  # All sites share these. They are the table [resources].
    project_number: int = 0  # This is the settings file that it belongs to. See projects.py.
    is_default: bool = True  # Jobs that name no site may run here.
    stated: tuple[str, ...] = ()  # These are the keys that the settings file gives.
    traits: Traits = Traits()
    # These are the submitter's variables that the batch system's submit command obeys, such as SBATCH_ACCOUNT.
    submit_env: dict[str, str] = field(default_factory=dict)

    @functools.cached_property
    def node(self) -> Resources:
        """Returns what one node offers. Its memory is zero if that is unknown."""
        return Resources(self.cores_per_node, self.memory_per_node or 0, self.gpus_per_node, amounts(self.resources))

    def with_defaults(self, **defaults: Any) -> "Site":
        """Returns the site with these values, wherever the settings file gives none."""
        # A site that was built in Python has no `stated` keys, so any value other than the default counts as stated.
        stated = self.stated or [key for key in defaults if getattr(self, key) != getattr(Site, key, None)]
        return replace(self, **{key: value for key, value in defaults.items() if key not in stated})

    def gives(self, key: str) -> bool:
        """Says whether the settings or the adapter give this setting a value, which pilotq would otherwise choose."""
        return key in self.stated or getattr(self, key) != getattr(Site, key)

    def sharing(self, shared: bool | None) -> "Site":
        """Returns the site with `shared_nodes` set. Blocks that are parts of nodes are smaller, so more are allowed."""
        site = replace(self, shared_nodes=shared)
        most = max(self.max_blocks, MOST_SMALL_BLOCKS)
        return site.with_defaults(max_blocks=most) if shared and self.traits.grants_parts else site

    def with_node(self, part: Resources) -> "Site":
        """Returns the site as if its nodes were only this part of one."""
        sizes = {"cores_per_node": part.cores, "memory_per_node": part.memory or None, "gpus_per_node": part.gpus}
        return replace(self, resources={}, **sizes)  # type: ignore[arg-type]

    def share_of(self, part: Resources | None) -> float:
        """Returns how much of a node this part is, by the resource of which it has the most. None is a whole node."""
        if part is None:
            return 1.0
        return max(mine / whole for mine, whole in zip(part[:3], self.node[:3], strict=True) if whole)

    @property
    def account(self) -> str | None:
        """Returns the account that its blocks are charged to, if the settings or the submitter's variables name one."""
        named = (_ACCOUNT.search(line) for line in reversed(self.directives))
        return next((one[1] for one in named if one), None) or self.project or self.submit_env.get("SBATCH_ACCOUNT")

    @property
    def place(self) -> tuple[str | None, ...]:
        """Returns the settings without which its blocks can't be found again."""
        return self.lrm, self.ssh, self.workdir, self.context, self.image and self.queue

    @property
    def has_own_software(self) -> bool:
        """Says whether its jobs may see other programs and files than their submitter does."""
        return bool(self.ssh or self.image)

    @property
    def uses_ranges(self) -> bool:
        """Says whether its blocks may start with fewer nodes, or less time, than they ask for."""
        return self.fill_gaps and self.traits.takes_ranges

    @property
    def widest_block(self) -> int:
        """Returns the largest number of nodes that one block can have."""
        nodes = min(self.max_nodes, self.max_block_nodes or self.max_nodes)
        return nodes - nodes % self.node_granularity

    @property
    def longest_job(self) -> float:
        """Returns the longest time that a job can have in a new block of `max_block_time`."""
        return self.offered_time(self.max_block_time)

    def usable_time(self, walltime: float | None) -> float:
        """Returns how long after its start a block of this length stops its jobs."""
        return math.inf if walltime is None else walltime - min(self.reserve, walltime / 10)

    def offered_time(self, walltime: float | None) -> float:
        """Returns the longest time that a job can have in a block of this length, once its agents are up."""
        return math.inf if walltime is None else self.usable_time(walltime) - self.startup_time(walltime)

    def agent_offer(self, walltime: float | None, left: float, age: float) -> float:
        """Returns the time that an agent of this age offers to jobs, if its block has `left` seconds for them.

        A new agent offers what the planner counted on, or a slow set-up would bar the job that it came for.
        """
        is_new = walltime and age < min(self.startup_time(walltime) + 1, NEW_AGENT_SECONDS)
        return max(left, self.offered_time(walltime)) if is_new else left

    def startup_time(self, walltime: float) -> float:
        """Returns the time allowed for setting up a block and starting its agents."""
        return min(30.0, walltime / 20)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Site":
        """Reverses `to_json`. What an earlier release stored lacks the keys that were added since."""
        values: dict[str, Any] = data | {
            "directives": tuple(data["directives"]),
            "setup": tuple(data["setup"]),
            "overallocation": Overallocation(**data["overallocation"]),
            "traits": Traits(**data.get("traits", format1.SITE_TRAITS.get(data["lrm"], {}))),
            "goal": Goal(data.get("goal", Goal.BALANCED)),
            "stated": tuple(data.get("stated", ())),
        }
        return cls(**values)


_NOT_SETTINGS = ("name", "pools", "project_number", "is_default", "stated", "traits", "submit_env")
SITE_KEYS = tuple(key.name for key in fields(Site) if key.name not in _NOT_SETTINGS)
