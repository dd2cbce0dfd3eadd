"""The request that is sent to a batch system, and the status that it reports."""

from dataclasses import dataclass
from typing import Literal

from ..model.resources import Resources

State = Literal["queued", "running", "ended", "stuck", "unknown"]


@dataclass(frozen=True)
class BlockRequest:
    id: str  # This is also the block's name in the batch system.
    nodes: int
    walltime: float | None
    part: Resources | None = None  # A block that is smaller than a node asks for only this much of one.
    fewest_nodes: int | None = None  # The batch system may grant as few nodes as this, and as little time as the next.
    shortest: float | None = None
    module: tuple[str, ...] = ()  # The script runs this Python module and its arguments once, in place of agents.
    avoid: tuple[str, ...] = ()  # The batch system should not grant these nodes.

    @property
    def is_plain(self) -> bool:
        return not (self.part or self.fewest_nodes or self.shortest)


@dataclass(frozen=True)
class BlockStatus:
    lrm_id: str
    state: State  # A "stuck" block is held or in an error state, and will never start by itself.
    reason: str = ""
    node_failed: bool = False
