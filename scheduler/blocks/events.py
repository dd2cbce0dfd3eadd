"""What the block manager tells its decisions (events), and what they tell it to do (actions)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...lrm.model import BlockStatus
from ...model.records import BlockRecord, Snapshot
from ...model.states import BlockState, RequestedState
from ...remote.errors import SiteError
from ..planning.breaker import Breaker
from ..planning.model import NewBlock, Plan
from .reconcile import Change


@dataclass(frozen=True)
class OpenAccess:
    """Make sure that the site's agents can start and reach the servers."""

    first_block: bool


@dataclass(frozen=True)
class CloseAccess:
    """The site has no blocks, and needs none."""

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


Action = OpenAccess | CloseAccess | Poll | Update | Cancel | Submit | ReadLog | RemoveFiles


@dataclass(frozen=True)
class LedgerRead:
    """This begins each round. `breaker` is the stored one, which a user's `check` may have reset."""

    snapshot: Snapshot
    blocks: Sequence[BlockRecord]
    breaker: Breaker
    plan: Plan
    requested: RequestedState | None = None
    site_removed: bool = False


@dataclass(frozen=True)
class Listed:
    """`blocks` were read again after the listing, because agents may have come or gone meanwhile."""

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


@dataclass(frozen=True)
class LogRead:
    update: Update
    tail: str


Event = LedgerRead | Listed | ListingFailed | Updated | Cancelled | Submitted | Refused | LogRead
