"""Wake-up signals sent by Redis's publish and subscribe. A lost signal only causes a delay, and never loses work."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from ...config.errors import Unreachable
from .connection import Store

_QUIET_SECONDS = 5.0


class Subscription:
    def __init__(self, store: Store, channels: list[str]) -> None:
        self.store = store
        self._channels = channels
        self._pubsub: Any = None
        self._source: Any = None
        self._heard_at, self._pinged = 0.0, False

    def wait(self, seconds: float) -> set[str]:
        """Returns the signalled channels. A new subscription returns them all, as signals may have been missed."""
        with self.store.guarded():
            return self._wait(seconds)

    def open(self) -> None:
        """Returns once Redis has confirmed it. This and `payloads` are for a short talk, in place of `wait`."""
        with self.store.guarded():
            self._subscribe()
            if not self._pubsub.get_message(timeout=_QUIET_SECONDS):
                raise Unreachable(f"Redis at {self.store.address} does not answer")

    def payloads(self, seconds: float) -> list[bytes]:
        """Returns what has been published, as soon as there is anything."""
        found: list[bytes] = []
        with self.store.guarded():
            while len(found) < 64 and (message := self._pubsub.get_message(timeout=0 if found else seconds)):
                if message["type"] == "message":
                    found.append(message["data"].encode(errors="surrogateescape"))
        return found

    def _subscribe(self) -> None:
        self.close()
        self._pubsub = self.store.redis.pubsub()
        self._pubsub.subscribe(*map(self.store.key, self._channels))
        self._source = self.store.redis
        self._heard_at, self._pinged = time.monotonic(), False

    def _wait(self, seconds: float) -> set[str]:
        if self._source is not self.store.redis:
            self._subscribe()
        heard = set[str]()
        while message := self._pubsub.get_message(timeout=0 if heard else seconds):
            self._heard_at, self._pinged = time.monotonic(), False
            if message["type"] != "pong":
                heard.add(message["channel"].removeprefix(self.store.key("")))
        # A connection that only listens would never notice that it is dead.
        if time.monotonic() - self._heard_at > _QUIET_SECONDS:
            if self._pinged:
                self._source = None
            else:
                self._pubsub.ping()
                self._heard_at, self._pinged = time.monotonic(), True
        return heard

    def close(self) -> None:
        if self._pubsub:
            self._pubsub.close()
        self._pubsub = self._source = None


def listen(
    store: Store, handlers: Mapping[str, Callable[[], None]], stop: threading.Event, look: float = _QUIET_SECONDS
) -> threading.Thread:
    """Calls a channel's handler from a thread of its own. That ends within `look` seconds once `stop` is set."""

    def relay() -> None:
        subscription = Subscription(store, list(handlers))
        while not stop.is_set():
            try:
                for channel in subscription.wait(look):
                    handlers[channel]()
            except Unreachable:
                subscription.close()
                stop.wait(1)
        subscription.close()

    (thread := threading.Thread(target=relay, name="signals", daemon=True)).start()
    return thread
