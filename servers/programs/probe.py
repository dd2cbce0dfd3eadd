"""Checks that a private server answers and accepts its password. It loads no client library, to keep commands fast."""

import contextlib
import socket
import struct
from collections.abc import Iterator
from urllib.parse import urlsplit

from ...config.contact import Contact
from ...config.trust import check_listener, tls_context

_TIMEOUT = 3.0
_AMQP_HEADER = b"AMQP\0\0\x09\x01"
_METHOD_FRAME = struct.Struct(">BHI")  # The fields are the frame's type, channel and size.
_START_OK, _TUNE, _CLOSE = (struct.pack(">HH", 10, method) for method in (11, 30, 50))


class Refused(Exception):
    """RabbitMQ is up, but doesn't know the account."""


def redis_answers(contact: Contact) -> bool:
    with contextlib.suppress(OSError), _connect(contact.redis, contact) as link, link.makefile("rb") as replies:
        link.sendall(f"AUTH {urlsplit(contact.redis).password}\r\nPING\r\n".encode())
        return [replies.readline(200), replies.readline(200)] == [b"+OK\r\n", b"+PONG\r\n"]
    return False


def rabbitmq_answers(contact: Contact) -> bool:
    """Performs the AMQP 0-9-1 handshake as far as the reply to the password. Raises `Refused` if the login fails."""
    url = urlsplit(contact.amqp)
    # Without this capability a wrong password gets no answer, only a closed connection.
    capabilities = b"\x0ccapabilitiesF" + _long(b"\x1cauthentication_failure_closet\x01")
    login = _START_OK + _long(capabilities) + b"\x05PLAIN" + _long(f"\0{url.username}\0{url.password}".encode())
    login += b"\x05en_US"
    with (
        contextlib.suppress(OSError, struct.error),
        _connect(contact.amqp, contact) as link,
        link.makefile("rb") as replies,
    ):
        for message in (_AMQP_HEADER, _METHOD_FRAME.pack(1, 0, len(login)) + login + b"\xce"):
            link.sendall(message)
            size = _METHOD_FRAME.unpack(replies.read(_METHOD_FRAME.size))[2]
            method = replies.read(min(size, 65536) + 1)[:4]
        if method == _CLOSE:
            raise Refused
        return method == _TUNE
    return False


def is_alive(server: str, contact: Contact) -> bool:
    """Checks only that the server says anything at all, which leaves nothing in its log."""
    url, greeting = (contact.redis, b"PING\r\n") if server == "redis" else (contact.amqp, _AMQP_HEADER)
    with contextlib.suppress(OSError), _connect(url, contact) as link:
        link.sendall(greeting)
        return bool(link.recv(100))
    return False


def both_answer(contact: Contact) -> bool:
    try:
        return redis_answers(contact) and rabbitmq_answers(contact)
    except Refused:
        return False


def _long(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


@contextlib.contextmanager
def _connect(url: str, contact: Contact) -> Iterator[socket.socket]:
    parts = urlsplit(url)
    with socket.create_connection((parts.hostname, parts.port or 0), _TIMEOUT) as link:
        if parts.scheme in ("redis", "amqp"):
            check_listener(url, contact.owner)
            yield link
            return
        with tls_context(contact).wrap_socket(link, server_hostname=parts.hostname) as secured:
            yield secured
