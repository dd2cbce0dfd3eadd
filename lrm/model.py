"""What goes to a batch system, and what comes back."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

State = Literal["queued", "running", "ended", "stuck", "unknown"]

_MESSAGE_CHARACTERS = 1000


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


class Outcome(NamedTuple):
    """How a command ended. A signal gives 128 plus its number and a missing program 127, as in a shell."""

    status: int
    stdout: str
    stderr: str

    def words(self) -> str:
        """What the command said, short enough for a message."""
        said = "\n".join(text.strip()[:_MESSAGE_CHARACTERS] for text in (self.stderr, self.stdout) if text.strip())
        return said or f"exit status {self.status}, and no output"
