"""A connection to Redis, and the ledger's Lua scripts run over it."""

import functools
import re
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import msgpack
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ..config.contact import Contact, address_of
from ..config.errors import BadInput, PilotqError, Unreachable
from ..config.trust import check_listener
from ..model.version import FORMAT
from . import scripts
from .tls import redis_options

P = ParamSpec("P")
T = TypeVar("T")

_CONNECT_SECONDS = 5.0
_REPLY_SECONDS = 20.0
# These errors are temporary. They mean a full disk, another client's long script, or a failover to a replica.
_PASSING = re.compile(r"\b(MISCONF|BUSY|NOREPLICAS|UNBLOCKED)\b")


class Deposed(PilotqError):
    """Another scheduler has taken over."""


def raises_unreachable(method: Callable[P, T]) -> Callable[P, T]:
    """Turns every way in which Redis can be out of service into `Unreachable`."""

    @functools.wraps(method)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except redis.RedisError as error:
            text = str(error)
            if text.startswith("DEPOSED"):
                raise Deposed(text) from None
            owner: Any = args[0]
            store: Store = getattr(owner, "store", owner)
            if text.startswith("NEWER "):
                raise _too_new(store.address, text.removeprefix("NEWER ")) from None
            if type(error) is redis.ResponseError and not _PASSING.search(text):
                raise
            if isinstance(error, redis.TimeoutError):
                # The idle connections are probably dead too, and each would cost another timeout.
                store.redis.connection_pool.disconnect(inuse_connections=False)
            raise Unreachable(f"Redis at {store.address} is out of reach: {text}") from None

    return guarded


class Store:
    """A thread-safe Redis client. Every call may raise `Unreachable`, and every script is safe to send again."""

    def __init__(self, contact: Contact, reply_seconds: float = _REPLY_SECONDS) -> None:
        self.namespace = contact.namespace
        self._reply_seconds = reply_seconds
        self.redis: Any = None
        self.contact = contact
        self._open()

    def use(self, contact: Contact) -> None:
        """Reconnects if the contact has changed, as it does when the servers move."""
        if contact != self.contact:
            self.contact = contact
            self._open()

    def set_reply_timeout(self, reply_seconds: float) -> None:
        """Sets how many seconds to wait for a reply before giving up on a connection."""
        self._reply_seconds = reply_seconds
        self._open()

    def _open(self) -> None:
        contact = self.contact
        try:
            self.address = address_of(contact.redis)
            self.redis = redis.Redis.from_url(
                contact.redis,
                protocol=2,
                redis_connect_func=functools.partial(_greet, contact),
                decode_responses=True,
                encoding_errors="surrogateescape",
                socket_connect_timeout=_CONNECT_SECONDS,
                socket_timeout=self._reply_seconds,
                retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
                **redis_options(contact),
            )
        except ValueError:
            # The library's own message may quote the password.
            raise BadInput("the redis URL is malformed; write redis://:PASSWORD@HOST:PORT, with / # ? in %XX") from None

    def key(self, *parts: str) -> str:
        return ":".join((self.namespace, *parts))

    @raises_unreachable
    def check_format(self) -> None:
        """Refuses state that a newer release wrote, before anything could alter it."""
        found = self.redis.get(self.key("format"))
        if found is None:
            self.redis.set(self.key("format"), FORMAT, nx=True)
        elif not found.isdecimal() or int(found) > FORMAT:
            raise _too_new(self.address, found)

    @raises_unreachable
    def script(self, name: str, request: dict[str, Any], *extra: bytes) -> Any:
        source, digest = scripts.script(name)
        arguments = (0, self.namespace, pack(request), *extra)
        try:
            reply = self.redis.execute_command("EVALSHA", digest, *arguments, NEVER_DECODE=True)
        except redis.exceptions.NoScriptError:
            reply = self.redis.execute_command("EVAL", source, *arguments, NEVER_DECODE=True)
        return msgpack.unpackb(reply, unicode_errors="replace")

    @raises_unreachable
    def get(self, command: str, *arguments: Any) -> Any:
        """Runs one Redis command. The first argument is its key, without the namespace."""
        return getattr(self.redis, command)(self.key(arguments[0]), *arguments[1:])

    @raises_unreachable
    def get_each(self, command: str, keys: list[str], *arguments: Any) -> list[Any]:
        """Runs the same command on many keys, in one round trip."""
        pipeline = self.redis.pipeline(transaction=False)
        for key in keys:
            getattr(pipeline, command)(self.key(key), *arguments)
        replies: list[Any] = pipeline.execute()
        return replies

    @raises_unreachable
    def now(self) -> float:
        seconds, microseconds = self.redis.time()
        return float(seconds + microseconds / 1e6)

    @raises_unreachable
    def durability_risks(self) -> list[str]:
        """Returns a warning for each Redis setting that could cause jobs to be lost."""
        wanted = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
        try:
            found = self.redis.config_get(*wanted)
        except redis.ResponseError:
            return [f"its settings can't be read; they should be {', '.join(map(' '.join, wanted.items()))}"]
        return [
            f"{name} is {found.get(name)}, so it may lose jobs; set it to {value}"
            for name, value in wanted.items()
            if found.get(name) != value
        ]

    def close(self) -> None:
        self.redis.close()


def _greet(contact: Contact, connection: Any) -> None:
    try:
        check_listener(contact.redis, contact.owner)
    except ConnectionError as error:
        raise redis.ConnectionError(str(error)) from None
    connection.on_connect()


def _too_new(address: str, found: str) -> BadInput:
    return BadInput(
        f"the state in Redis at {address} has format {found[:40]}, and this pilotq reads up to {FORMAT}; "
        "upgrade pilotq. Nothing was changed."
    )


def pack(value: Any) -> bytes:
    """Encodes a value as msgpack without the `bin` type, which Redis's Lua can't read."""
    packed: bytes = msgpack.packb(value, use_bin_type=False, unicode_errors="surrogateescape")
    return packed
