"""The request that is sent to a batch system, and the status that it reports."""

from dataclasses import dataclass
from typing import Literal

from ..remote.outcome import Outcome

__all__ = ["BlockRequest", "BlockStatus", "Outcome", "State"]

State = Literal["queued", "running", "ended", "stuck", "unknown"]


@dataclass(frozen=True)
class BlockRequest:
    id: str  # This is also the block's name in the batch system.
    nodes: int
    walltime: float | None


@dataclass(frozen=True)
class BlockStatus:
    lrm_id: str
    state: State  # A "stuck" block is held or in an error state, and will never start by itself.
    reason: str = ""
    node_failed: bool = False
