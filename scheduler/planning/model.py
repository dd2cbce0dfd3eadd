"""The planner's input and output. All times are seconds on the same clock."""

import math
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from ...model.reasons import Reason
from ...model.resources import Resources
from ...model.shape import Shape
from ...model.stage import Runs, Stage
from ...model.states import BlockState


class Allowance(Enum):
    """What a site's circuit breaker lets it submit."""

    ALL = auto()
    PROBE = auto()
    NONE = auto()


class Basis(StrEnum):
    """What a block's length rests on, if its jobs' run time was unknown when it was asked for."""

    BLIND = auto()  # It is long enough for any job.
    TRIAL = auto()  # It is short, and takes a few such jobs to find out.


@dataclass(frozen=True)
class Demand:
    """The unfinished jobs of one stage and shape."""

    shape: Shape
    pending: int  # These jobs are ready or queued.
    running: int = 0
    runs: Runs = field(default_factory=Runs)
    waiting: int = 0  # These jobs wait on other jobs.
    held: int = 0  # These jobs are ready, but `max_running` or a pool keeps them from starting with the others.
    most: float = math.inf  # No more than so many may run at once.
    has_choice: bool = False  # The waiting jobs may go to another site.
    stage: Stage = field(default_factory=Stage)


class Conditions(NamedTuple):
    """What is known of a site, apart from its settings, jobs and blocks."""

    waits: tuple[float, ...] = ()  # Its latest blocks took so long from their submission to their first agent.
    attached: bool = False  # A client that may submit more jobs is connected.
    spent_node_hours: float = 0.0  # This counts only the blocks that have ended.
    allowance: Allowance = Allowance.ALL


@dataclass(frozen=True)
class BlockView:
    """A block that has not ended."""

    id: str
    nodes: int
    walltime: float | None
    state: BlockState  # One that is being submitted counts as queued. One that is ending still counts against the caps.
    submitted: float
    started: float | None = None
    busy_cores: int = 0
    # This is when its last job ended, or else when it started. It is None while a job runs.
    idle_since: float | None = None
    lost_nodes: int = 0  # The agents of these nodes died, left or were set aside.
    resplit: bool = False  # It may be a piece of a queued block that was split, so it is not split again.
    surplus_since: float | None = None  # Plans have listed it in `Plan.surplus` since this time.
    outdated: bool = False  # The site's settings have changed since it was submitted.
    part: Resources | None = None  # A block that is smaller than a node has only this much of one.
    has_range: bool = False  # It may start with fewer nodes.
    # This has each node that the block could give back, and the time since which it has been idle.
    idle_nodes: tuple[tuple[str, float], ...] = ()
    joined_at: float | None = None  # Its first agent came up then, which is after its set-up.
    basis: Basis | None = None
    renumbered: bool = False  # It has given nodes back, and no job can span the rest.
    hosts: tuple[str, ...] = ()  # These are known only while some job avoids a node.


@dataclass(frozen=True)
class NewBlock:
    nodes: int
    walltime: float | None
    reason: Reason
    resplit: bool = False
    part: Resources | None = None
    fewest_nodes: int | None = None  # The batch system may grant as few nodes as this, and as little time as the next.
    shortest: float | None = None
    basis: Basis | None = None

    @property
    def size(self) -> tuple[int, float | None, Resources | None, int | None, float | None]:
        return self.nodes, self.walltime, self.part, self.fewest_nodes, self.shortest


@dataclass(frozen=True)
class Plan:
    """The changes to make to a site's blocks. Each mapping goes from a block's id to the reason."""

    submit: list[NewBlock] = field(default_factory=list)
    cancel: dict[str, Reason] = field(default_factory=dict)  # These queued blocks are withdrawn.
    drain: dict[str, Reason] = field(default_factory=dict)  # These running blocks take no more jobs, and then end.
    resume: dict[str, Reason] = field(default_factory=dict)  # These draining blocks are needed again.
    release: dict[str, Reason] = field(default_factory=dict)  # These idle blocks end now.
    give_back: dict[str, tuple[str, ...]] = field(default_factory=dict)  # These blocks lose these idle nodes.
    surplus: frozenset[str] = frozenset()  # These blocks are not needed, but it is too early to end them.
    reasons: list[Reason] = field(default_factory=list)

    def then(self, later: "Plan") -> "Plan":
        """Returns one plan with the effect of both. A block that would resume and then end just goes on draining."""
        undone = self.resume.keys() & (later.drain.keys() | later.release.keys())

        def kept(changes: dict[str, Reason]) -> dict[str, Reason]:
            return {block: why for block, why in changes.items() if block not in undone}

        return Plan(
            self.submit + later.submit,
            self.cancel | later.cancel,
            kept(self.drain | later.drain),
            kept(self.resume | later.resume),
            kept(self.release | later.release),
            self.give_back | later.give_back,
            (self.surplus | later.surplus).difference(later.cancel),
            self.reasons + later.reasons,
        )


@dataclass(frozen=True)
class SiteStatus:
    """The facts about a site that are needed to share demand between sites."""

    broken: bool = False
    running_nodes: float = 0
    queued_nodes: float = 0
    queued_since: float | None = None  # This is when its oldest queued block was submitted.
    busy_cores: int = 0
    running_cores: int | None = None  # This is what a manual site's agents offer, which may not be cores_per_node each.
    spent_node_hours: float = 0.0  # This counts only the blocks that have ended.
