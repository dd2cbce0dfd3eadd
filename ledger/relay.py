"""Carries a command's streams between a client and an agent, by Redis's publish and subscribe, which stores nothing.

Messages are numbered, because a connection that breaks loses some. Each end stops as soon as the other does not listen.
"""

import contextlib
import os
import queue
import select
import threading
import time
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any

import msgpack

from ..config.errors import Unreachable
from .store.connection import Store
from .store.signals import Subscription

_CHUNK_BYTES, _CHUNKS_UNDER_WAY = 1 << 16, 16
_LOOK_SECONDS, _BEAT_SECONDS, _SILENT_SECONDS = 0.1, 1.0, 60.0


class Kind(IntEnum):
    HELLO = 0  # The agent listens.
    START = 1  # It has the command's words, and the terminal's type and size or None.
    REFUSED = 2  # It has the cause.
    DATA = 3  # It has a stream's number and its next bytes. No bytes end the stream.
    WRITTEN = 4  # One more chunk may be sent.
    RESIZED = 5
    EXITED = 6  # It has the exit status, or None if the job has ended first.
    BYE = 7
    BEAT = 8


class Broken(Unreachable):
    """The other end has gone, or a message was lost."""


class Relay:
    """One end. Use it in a `with`."""

    def __init__(self, store: Store, token: str, *, is_agent: bool) -> None:
        own, other = ("agent", "client") if is_agent else ("client", "agent")
        self._store, self._other = store, store.key("relay", token, other)
        self._subscription = Subscription(store, [f"relay:{token}:{own}"])
        self._sending, self._room = threading.Lock(), threading.Semaphore(_CHUNKS_UNDER_WAY)
        self._sent = self._received = 0
        self._is_over = threading.Event()
        self._to_write: queue.Queue[tuple[int, bytes] | None] = queue.Queue()
        self._threads: list[threading.Thread] = []
        self.write_error: OSError | None = None

    def __enter__(self) -> "Relay":
        self._subscription.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._to_write.put(None)
        with contextlib.suppress(Unreachable):
            self.send(Kind.BYE)
        self._subscription.close()

    def send(self, kind: Kind, *fields: Any) -> None:
        with self._sending:
            self._sent += 1
            if not self._store.send([("PUBLISH", self._other, msgpack.packb([self._sent, kind, *fields]))])[0]:
                raise Broken("the other end has gone")

    def messages(self) -> Iterator[list[Any] | None]:
        """Yields each message that is not about the streams, and None several times a second."""
        heard = beaten = time.monotonic()
        while (now := time.monotonic()) - heard < _SILENT_SECONDS:
            for data in self._subscription.payloads(_LOOK_SECONDS):
                heard = now
                if message := self._take(*msgpack.unpackb(data)):
                    yield message
            if self._received and now - beaten > _BEAT_SECONDS:
                beaten = now
                self.send(Kind.BEAT)
            yield None
        raise Broken("the other end does not answer")

    def _take(self, number: int, kind: int, *fields: Any) -> list[Any] | None:
        if number <= self._received:  # It was sent again after a connection broke.
            return None
        self._received += 1
        if number != self._received or kind == Kind.BYE:
            raise Broken("the other end has gone" if kind == Kind.BYE else "the connection was interrupted")
        if kind == Kind.DATA:
            self._to_write.put((fields[0], fields[1]))
        elif kind == Kind.WRITTEN:
            self._room.release()
        return None if kind in (Kind.DATA, Kind.WRITTEN, Kind.BEAT) else [Kind(kind), *fields]

    def carry(self, sources: Mapping[int, int], sinks: dict[int, int], drained: threading.Event) -> threading.Thread:
        """Both give each stream's descriptor. A sink is closed and removed at its stream's end.

        Returns the thread that reads. That ends with the sources, or when they are empty after `drained` is set.
        """
        reader = threading.Thread(target=self._read, args=[sources, drained], daemon=True)
        self._threads = [reader, threading.Thread(target=self._write, args=[sinks], daemon=True)]
        for thread in self._threads:
            thread.start()
        return reader

    def flush(self) -> None:
        """Returns when all that has been received is written."""
        self._to_write.join()

    def join(self) -> None:
        """After the `with`, this returns when no descriptor is used any more. They must not be blocking ones."""
        for thread in self._threads:
            thread.join()

    def _read(self, sources: Mapping[int, int], drained: threading.Event) -> None:
        streams, poll = {descriptor: stream for stream, descriptor in sources.items()}, select.poll()
        for descriptor in streams:
            poll.register(descriptor, select.POLLIN)
        with contextlib.suppress(Unreachable):  # `messages` reports it.
            while streams and not self._is_over.is_set():
                is_last = drained.is_set()
                if not (ready := poll.poll(0 if is_last else 1000 * _LOOK_SECONDS)) and is_last:
                    return
                for descriptor, _ in ready:
                    if self._room.acquire(timeout=_LOOK_SECONDS):
                        self.send(Kind.DATA, streams[descriptor], data := _some(descriptor))
                        if not data:
                            poll.unregister(descriptor)
                            del streams[descriptor]

    def _write(self, sinks: dict[int, int]) -> None:
        while chunk := self._to_write.get():
            stream, data = chunk
            try:
                if not data:
                    os.close(sinks.pop(stream))
                while data and not self._is_over.is_set():
                    data = data[_written(sinks[stream], data) :]
            except OSError as error:
                self.write_error = error
            with contextlib.suppress(Unreachable):
                self.send(Kind.WRITTEN)
            self._to_write.task_done()


def _some(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, _CHUNK_BYTES)
    except OSError:  # A terminal reports its end so.
        return b""


def _written(descriptor: int, data: bytes) -> int:
    try:
        return os.write(descriptor, data)
    except BlockingIOError:
        poll = select.poll()
        poll.register(descriptor, select.POLLOUT)
        poll.poll(1000 * _LOOK_SECONDS)
        return 0
