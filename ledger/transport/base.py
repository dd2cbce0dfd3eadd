"""What every connection to Redis offers."""

from collections.abc import Sequence
from typing import Any, Protocol

Command = Sequence[str | bytes | int | float]

CONNECT_SECONDS = 5.0


class Refused(Exception):
    """Redis answered a command with an error."""


class Broken(Exception):
    """Redis did not answer, or did not let this client in."""


class Transport(Protocol):
    def send(self, commands: Sequence[Command], *, decode: bool = True) -> list[Any]:
        """Runs the commands in one round trip, and returns the replies as Redis gave them."""

    def close(self) -> None:
        """Closes the connections. The next command opens a new one."""
