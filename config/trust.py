"""Makes sure that a server is the real one before it is sent a password."""

import contextlib
import functools
import socket
import sys
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from .contact import Contact

if TYPE_CHECKING:
    import ssl

_LOOPBACK = "127.0.0.1"
_LISTENING = "0A"


def check_listener(url: str, owner: int | None) -> None:
    """Raises `ConnectionError` unless a password may be sent there.

    While a private server is down, another user can take its port. Without TLS, only the kernel knows who listens.
    """
    parts = urlsplit(url)
    if owner is None or parts.scheme not in ("amqp", "redis") or parts.hostname != _LOOPBACK:
        return
    # The table can skip a line if it changes while it is read.
    found = next((user for _ in range(3) if (user := _user_at(parts.port or 0)) is not None), None)
    if found is None and _kernel_tells():
        raise ConnectionRefusedError("nothing listens there")
    if found not in (None, owner):
        raise ConnectionError(f"its port has been taken by another user ({found})")


def _user_at(port: int) -> int | None:
    wanted = f"{int.from_bytes(socket.inet_aton(_LOOPBACK), sys.byteorder):08X}:{port:04X}"
    with contextlib.suppress(OSError), open("/proc/net/tcp") as table:
        for fields in map(str.split, table):
            if fields[1] == wanted and fields[3] == _LISTENING:
                return int(fields[7])
    return None


@functools.cache
def _kernel_tells() -> bool:
    """Says whether the kernel lists listening sockets, which some sandboxes don't."""
    with socket.create_server((_LOOPBACK, 0)) as own:
        return any(_user_at(own.getsockname()[1]) is not None for _ in range(3))


def tls_context(contact: Contact) -> "ssl.SSLContext":
    """Returns a TLS context that trusts the contact's certificate authority, or the system's if it has none."""
    import ssl  # Short commands use no TLS, and should not wait for this.

    context = ssl.create_default_context(cadata=contact.ca)
    context.check_hostname = contact.check_hostname
    return context
