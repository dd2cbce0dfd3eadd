"""A step's connection to its job's agent. A job may start thousands of steps, so it imports little."""

import _socket
import marshal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Agent:
    """The step holds its share for as long as this connection is open."""

    def __init__(self, address: str) -> None:
        self._socket = _socket.socket(_socket.AF_UNIX)
        self._socket.connect(f"\0{address}")
        self._replies = open(self._socket.fileno(), "rb", closefd=False)  # noqa: SIM115

    def send(self, *fields: object) -> None:
        data = marshal.dumps(fields)  # type: ignore[arg-type]
        self._socket.sendall(len(data).to_bytes(4) + data)

    def receive(self) -> "Any":
        """Returns None once the agent has closed the connection."""
        try:
            size = int.from_bytes(self._replies.read(4))
            return marshal.loads(self._replies.read(size)) if size else None
        except OSError:
            return None
