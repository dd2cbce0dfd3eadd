"""What goes to a batch system, and what comes back."""

from dataclasses import dataclass
from typing import Literal

from ..remote.outcome import Outcome

__all__ = ["BlockRequest", "BlockStatus", "Outcome", "State"]

State = Literal["queued", "running", "ended", "stuck", "unknown"]


@dataclass(frozen=True)
class BlockRequest:
    id: str  # also the block's name in the batch system
    nodes: int
    walltime: float | None


@dataclass(frozen=True)
class BlockStatus:
    lrm_id: str
    state: State  # "stuck" is an error or a hold, from which it never starts by itself
    reason: str = ""
    node_failed: bool = False
