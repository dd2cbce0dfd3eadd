"""Connections through redis-py, which knows TLS, Unix sockets, URL options and subscriptions."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ...config.contact import Contact
from ...config.trust import check_listener
from ..store.tls import redis_options
from .base import CONNECT_SECONDS, Broken, Command, Refused


class LibraryTransport:
    def __init__(self, contact: Contact, reply_seconds: float) -> None:
        """Raises ValueError if the URL is malformed."""
        self.client: Any = redis.Redis.from_url(
            contact.redis,
            protocol=2,
            redis_connect_func=functools.partial(_greet, contact),
            decode_responses=True,
            encoding_errors="surrogateescape",
            socket_connect_timeout=CONNECT_SECONDS,
            socket_timeout=reply_seconds,
            retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
            **redis_options(contact),
        )
        self._raw: Any = redis.Redis(connection_pool=self.client.connection_pool)
        self._raw.response_callbacks.clear()

    def send(self, commands: Sequence[Command], *, decode: bool = True) -> list[Any]:
        options = {} if decode else {"NEVER_DECODE": True}
        with self.own_errors():
            if len(commands) == 1:
                return [self._raw.execute_command(*commands[0], **options)]
            pipeline = self._raw.pipeline(transaction=False)
            for words in commands:
                pipeline.execute_command(*words, **options)
            return list(pipeline.execute())

    def close(self) -> None:
        self.client.close()

    @contextlib.contextmanager
    def own_errors(self) -> Iterator[None]:
        """Turns redis-py's errors into `Refused` and `Broken`."""
        try:
            yield
        except redis.exceptions.NoScriptError as error:
            raise Refused(f"NOSCRIPT {error}") from None
        except redis.RedisError as error:
            if isinstance(error, redis.TimeoutError):
                # The idle connections are probably dead too, and each would cost another timeout.
                self.client.connection_pool.disconnect(inuse_connections=False)
            raise (Refused if type(error) is redis.ResponseError else Broken)(str(error)) from None


def _greet(contact: Contact, connection: Any) -> None:
    try:
        check_listener(contact.redis, contact.owner)
    except ConnectionError as error:
        raise redis.ConnectionError(str(error)) from None
    connection.on_connect()
