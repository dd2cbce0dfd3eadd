"""The planner's input and output. All times are seconds on the same clock."""

from dataclasses import dataclass, field
from enum import Enum, auto

from ...model.reasons import Reason
from ...model.shape import Shape
from ...model.states import BlockState


class Allowance(Enum):
    """What a site's circuit breaker lets it submit."""

    ALL = auto()
    PROBE = auto()
    NONE = auto()


@dataclass(frozen=True)
class Demand:
    """The unfinished jobs of one batch and shape."""

    shape: Shape
    pending: int  # These jobs are ready or queued.
    running: int = 0
    run_time: float | None = None  # This is the batch's measured mean.
    waiting: int = 0  # These jobs wait on other jobs.
    held: int = 0  # These jobs are ready, but `max_running` or a pool keeps them from starting with the others.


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


@dataclass(frozen=True)
class NewBlock:
    nodes: int
    walltime: float | None
    reason: Reason
    resplit: bool = False


@dataclass(frozen=True)
class Plan:
    """The changes to make to a site's blocks. Each mapping goes from a block's id to the reason."""

    submit: list[NewBlock] = field(default_factory=list)
    cancel: dict[str, Reason] = field(default_factory=dict)  # These queued blocks are withdrawn.
    drain: dict[str, Reason] = field(default_factory=dict)  # These running blocks take no more jobs, and then end.
    resume: dict[str, Reason] = field(default_factory=dict)  # These draining blocks are needed again.
    release: dict[str, Reason] = field(default_factory=dict)  # These idle blocks end now.
    surplus: frozenset[str] = frozenset()  # These blocks are not needed, but it is too early to end them.
    reasons: list[Reason] = field(default_factory=list)


@dataclass(frozen=True)
class SiteStatus:
    """The facts about a site that are needed to share demand between sites."""

    broken: bool = False
    running_nodes: int = 0
    queued_nodes: int = 0
    queued_since: float | None = None  # This is when its oldest queued block was submitted.
    busy_cores: int = 0
    running_cores: int | None = None  # This is what a manual site's agents offer, which may not be cores_per_node each.
    spent_node_hours: float = 0.0  # This counts only the blocks that have ended.
