"""What the planner is told, and what it answers. Times are seconds on one clock."""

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
    pending: int  # ready or queued
    running: int = 0
    run_time: float | None = None  # the batch's measured mean
    waiting: int = 0  # on other jobs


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
    idle_since: float | None = None  # when its last job ended, or it started; None while a job runs
    lost_nodes: int = 0  # whose agent died, left or was set aside
    resplit: bool = False  # may have come from splitting a queued block again, so is not split itself
    surplus_since: float | None = None  # since when earlier plans have listed it in `Plan.surplus`
    outdated: bool = False  # made under settings that have since changed


@dataclass(frozen=True)
class NewBlock:
    nodes: int
    walltime: float | None
    reason: Reason
    resplit: bool = False


@dataclass(frozen=True)
class Plan:
    """Each mapping goes from a block's id to the reason."""

    submit: list[NewBlock] = field(default_factory=list)
    cancel: dict[str, Reason] = field(default_factory=dict)  # queued blocks to withdraw
    drain: dict[str, Reason] = field(default_factory=dict)  # running blocks that take no more jobs, and then end
    resume: dict[str, Reason] = field(default_factory=dict)  # draining blocks that are needed again
    release: dict[str, Reason] = field(default_factory=dict)  # idle blocks to end now
    surplus: frozenset[str] = frozenset()  # not needed now, but not yet for long enough to act
    reasons: list[Reason] = field(default_factory=list)


@dataclass(frozen=True)
class SiteStatus:
    """What sharing demand between sites needs to know of one."""

    broken: bool = False
    running_nodes: int = 0
    queued_nodes: int = 0
    queued_since: float | None = None  # of its oldest block that has not started
    busy_cores: int = 0  # held by the jobs that run there
    running_cores: int | None = None  # what its agents offer, where that isn't cores_per_node each (manual sites)
    spent_node_hours: float = 0.0  # by its ended blocks
