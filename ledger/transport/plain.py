"""Connections without TLS, through hiredis alone. Importing redis-py would double the time of a short command."""

import os
import socket
from collections import deque
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

import hiredis

from ...config.contact import Contact
from ...config.trust import check_listener
from .base import CONNECT_SECONDS, Broken, Command, Refused


class _Connection:
    def __init__(self, contact: Contact, reply_seconds: float) -> None:
        url, self.pid = urlsplit(contact.redis), os.getpid()
        self._reader = hiredis.Reader(encoding="utf-8", errors="surrogateescape")
        # A host name given as text would load the codec for international names.
        self.socket = socket.create_connection((url.hostname.encode(), url.port or 6379), CONNECT_SECONDS)  # type: ignore[arg-type,union-attr]
        try:
            check_listener(contact.redis, contact.owner)
            self.socket.settimeout(reply_seconds)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            account = [unquote(part) for part in (url.username, url.password) if part]
            greeting = [("AUTH", *account)] if account else []
            greeting += [("SELECT", url.path[1:])] if url.path[1:] else []
            for reply in self.exchange(greeting, True):
                if isinstance(reply, hiredis.ReplyError):
                    raise Broken(str(reply))
        except BaseException:
            self.socket.close()
            raise

    def exchange(self, commands: Sequence[Command], decode: bool) -> list[Any]:
        self.socket.sendall(b"".join(map(_packed, commands)))
        replies: list[Any] = []
        while len(replies) < len(commands):
            if (reply := self._reader.gets(decode)) is not False:
                replies.append(reply)
            elif data := self.socket.recv(1 << 16):
                self._reader.feed(data)
            else:
                raise ConnectionError("it closed the connection")
        return replies


class PlainTransport:
    """Each thread borrows a connection for one round trip."""

    def __init__(self, contact: Contact, reply_seconds: float) -> None:
        self._contact, self._reply_seconds = contact, reply_seconds
        self._idle: deque[_Connection] = deque()

    def send(self, commands: Sequence[Command], *, decode: bool = True) -> list[Any]:
        try:
            try:
                replies = self._exchange(commands, decode)
            except ConnectionError:  # Redis may have restarted since the idle connections were last used.
                self.close()
                replies = self._exchange(commands, decode)
        except (OSError, hiredis.ProtocolError) as error:
            self.close()
            raise Broken(getattr(error, "strerror", None) or str(error)) from None
        for reply in replies:
            if type(reply) is hiredis.ReplyError:
                raise Refused(str(reply))
        return replies

    def close(self) -> None:
        while connection := self._take_idle():
            connection.socket.close()

    def _exchange(self, commands: Sequence[Command], decode: bool) -> list[Any]:
        connection = self._take_idle()
        if not connection or connection.pid != os.getpid():  # After a fork, the socket is the parent's.
            connection = _Connection(self._contact, self._reply_seconds)
        try:
            replies = connection.exchange(commands, decode)
        except BaseException:
            connection.socket.close()
            raise
        self._idle.append(connection)
        return replies

    def _take_idle(self) -> _Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None


def _packed(words: Command) -> bytes:
    encoded: Any = tuple(word.encode(errors="surrogateescape") if isinstance(word, str) else word for word in words)
    packed: bytes = hiredis.pack_command(encoded)
    return packed
