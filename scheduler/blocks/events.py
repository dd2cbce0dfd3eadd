"""The events that the block manager passes to `BlockDecisions`, and the actions that it gets back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...config.queue_limits import LearnedLimits, QueueLimits
from ...lrm.model import BlockRequest, BlockStatus
from ...model.records import BlockRecord, Snapshot
from ...model.states import BlockState, RequestedState
from ...remote.errors import SiteError
from ..planning.breaker import Breaker
from ..planning.model import NewBlock, Plan
from .learning import Rejection
from .reconcile import Change


@dataclass(frozen=True)
class OpenAccess:
    """Make sure that the site's agents can start and reach the servers."""

    first_block: bool


@dataclass(frozen=True)
class CloseAccess:
    """Close the agents' access, because the site has no blocks and needs none."""

    remove_scratch: bool


@dataclass(frozen=True)
class Poll:
    blocks: Sequence[BlockRecord]


@dataclass(frozen=True)
class Update:
    """Change a block's record, unless it has meanwhile left the expected states or, with `if_idle`, taken a job."""

    block: BlockRecord
    change: Change
    expect: tuple[BlockState, ...] = ()
    if_idle: bool = False


@dataclass(frozen=True)
class Cancel:
    lrm_ids: Sequence[str]


@dataclass(frozen=True)
class Submit:
    block: NewBlock


@dataclass(frozen=True)
class ReadLog:
    """Find out what a failed block printed."""

    update: Update


@dataclass(frozen=True)
class RemoveFiles:
    block_id: str
    keep_log: bool


@dataclass(frozen=True)
class ReadLimits:
    """Ask the batch system for its limits. `cause` is the refusal, or the block that waits."""

    rejection: Rejection
    cause: SiteError | BlockRecord


@dataclass(frozen=True)
class AskSharing:
    """Ask the batch system whether jobs share nodes, and record the answer."""


@dataclass(frozen=True)
class GiveBack:
    block: BlockRecord
    agents: Sequence[str]


Action = (
    AskSharing
    | GiveBack
    | OpenAccess
    | CloseAccess
    | Poll
    | ReadLimits
    | Update
    | Cancel
    | Submit
    | ReadLog
    | RemoveFiles
)


@dataclass(frozen=True)
class LedgerRead:
    """The ledger was read, which begins a round. `breaker` is the stored one, which `pilotq check` may have reset."""

    snapshot: Snapshot
    blocks: Sequence[BlockRecord]
    breaker: Breaker
    plan: Plan
    requested: RequestedState | None = None
    site_removed: bool = False
    learned: LearnedLimits = field(default_factory=LearnedLimits)
    knows_sharing: bool = True


@dataclass(frozen=True)
class Listed:
    """The batch system listed its blocks. `blocks` were read afterwards, as agents may have come or gone meanwhile."""

    blocks: Sequence[BlockRecord]
    statuses: Mapping[str, BlockStatus]


@dataclass(frozen=True)
class ListingFailed:
    error: SiteError


@dataclass(frozen=True)
class Updated:
    update: Update


@dataclass(frozen=True)
class Cancelled:
    lrm_ids: Sequence[str]


@dataclass(frozen=True)
class Submitted:
    pass


@dataclass(frozen=True)
class Refused:
    error: SiteError
    request: BlockRequest


@dataclass(frozen=True)
class LimitsRead:
    asked: ReadLimits
    limits: QueueLimits


@dataclass(frozen=True)
class LogRead:
    update: Update
    tail: str


Event = LedgerRead | Listed | ListingFailed | Updated | Cancelled | Submitted | Refused | LimitsRead | LogRead
