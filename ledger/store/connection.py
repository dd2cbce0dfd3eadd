"""A connection to Redis, and the ledger's Lua scripts run over it."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgpack
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ...config.contact import Contact, address_of
from ...config.errors import BadInput, PilotqError, Unreachable
from ...config.trust import check_listener
from ...model.version import FORMAT
from . import scripts
from .tls import redis_options

Command = Sequence[str | bytes | int | float]

_CONNECT_SECONDS = 5.0
_REPLY_SECONDS = 20.0
# These errors are temporary. They mean a full disk, another client's long script, a start, or a failover.
_PASSING = re.compile(
    r"\b(MISCONF|BUSY|NOREPLICAS|UNBLOCKED|LOADING|READONLY|OOM|NOAUTH|NOPERM|MASTERDOWN|max number)\b"
)


def pairs(flat: Sequence[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


class Refused(Exception):
    """Redis answered a command with an error."""


class _UnknownScript(Refused):
    """Redis has not yet been sent the script's source."""


class Deposed(PilotqError):
    """Another scheduler has taken over."""


class Store:
    """A thread-safe Redis client. Every call may raise `Unreachable`, and every script is safe to send again."""

    def __init__(self, contact: Contact, reply_seconds: float = _REPLY_SECONDS) -> None:
        self.namespace = contact.namespace
        self._reply_seconds = reply_seconds
        self.contact = contact
        self.check_cause: Callable[[], None] = lambda: None  # It may raise an error that says why Redis is away.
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
        try:
            self.redis: Any = _client(self.contact, self._reply_seconds)  # Use it inside `guarded`.
        except ValueError:
            # The library's own message may quote the password.
            raise BadInput("the redis URL is malformed; write redis://:PASSWORD@HOST:PORT, with / # ? in %XX") from None
        self._raw: Any = redis.Redis(connection_pool=self.redis.connection_pool)
        self._raw.response_callbacks.clear()
        self.address = address_of(self.contact.redis)

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Turns every way in which Redis can be out of service into `Unreachable`."""
        try:
            yield
        except redis.RedisError as error:
            if isinstance(error, redis.TimeoutError):
                # The idle connections are probably dead too, and each would cost another timeout.
                self.redis.connection_pool.disconnect(inuse_connections=False)
            raise self._meaning(error) from None

    def key(self, *parts: str) -> str:
        return ":".join((self.namespace, *parts))

    def send(self, commands: Sequence[Command], *, decode: bool = True) -> list[Any]:
        """Runs commands in one round trip. Their keys are whole, and the replies are as Redis gives them."""
        options = {} if decode else {"NEVER_DECODE": True}
        with self.guarded():
            if len(commands) == 1:
                return [self._raw.execute_command(*commands[0], **options)]
            pipeline = self._raw.pipeline(transaction=False)
            for words in commands:
                pipeline.execute_command(*words, **options)
            return list(pipeline.execute())

    def command(self, name: str, key: str, *arguments: str | float) -> Any:
        """Runs one command in Redis's own syntax. The key is without the namespace."""
        return self.send([(name, self.key(key), *arguments)])[0]

    def get(self, command: str, key: str, *arguments: Any) -> Any:
        """Runs one command by its name and arguments in redis-py. The key is without the namespace."""
        with self.guarded():
            return getattr(self.redis, command)(self.key(key), *arguments)

    def get_each(self, command: str, keys: list[str], *arguments: Any) -> list[Any]:
        """Runs the same command on many keys, in one round trip."""
        pipeline = self.redis.pipeline(transaction=False)
        add = getattr(pipeline, command)
        for key in keys:
            add(f"{self.namespace}:{key}", *arguments)
        with self.guarded():
            return list(pipeline.execute())

    def check_format(self) -> None:
        """Refuses state that a newer release wrote, before anything could alter it, and migrates older state."""
        found = self.get("get", "format")
        if found is not None and (not found.isdecimal() or int(found) > FORMAT):
            raise _too_new(self.address, found)
        if found != str(FORMAT):
            self.script("client/migrate", {})

    def script(self, name: str, request: dict[str, Any], *extra: bytes) -> Any:
        source, digest = scripts.script(name)
        arguments: Command = (0, self.namespace, pack(request), *extra)
        try:
            (reply,) = self.send([("EVALSHA", digest, *arguments)], decode=False)
        except _UnknownScript:
            (reply,) = self.send([("EVAL", source, *arguments)], decode=False)
        return msgpack.unpackb(reply, unicode_errors="replace")

    def now(self) -> float:
        seconds, microseconds = self.send([("TIME",)])[0]
        return int(seconds) + int(microseconds) / 1e6

    def durability_risks(self) -> list[str]:
        """Returns a warning for each Redis setting that could cause jobs to be lost."""
        wanted = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
        try:
            with self.guarded():
                found = self.redis.config_get(*wanted)
        except Refused:
            return [f"its settings can't be read; they should be {', '.join(map(' '.join, wanted.items()))}"]
        return [
            f"{name} is {found.get(name)}, so it may lose jobs; set it to {value}"
            for name, value in wanted.items()
            if found.get(name) != value
        ]

    def close(self) -> None:
        self.redis.close()

    def _meaning(self, error: redis.RedisError) -> Exception:
        text = str(error)
        if isinstance(error, redis.exceptions.NoScriptError):
            return _UnknownScript(text)
        if text.startswith("DEPOSED"):
            return Deposed(text)
        if text.startswith("NEWER "):
            return _too_new(self.address, text.removeprefix("NEWER "))
        if type(error) is redis.ResponseError and not _PASSING.search(text):
            return Refused(text)
        try:
            self.check_cause()
        except Unreachable as cause:
            return cause
        return Unreachable(f"Redis at {self.address} is out of reach: {text}")


def _client(contact: Contact, reply_seconds: float) -> Any:
    return redis.Redis.from_url(
        contact.redis,
        protocol=2,
        driver_info=None,  # Looking up the library's version would slow down every new connection.
        redis_connect_func=functools.partial(_greet, contact),
        decode_responses=True,
        encoding_errors="surrogateescape",
        socket_connect_timeout=_CONNECT_SECONDS,
        socket_timeout=reply_seconds,
        retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
        **redis_options(contact),
    )


def _greet(contact: Contact, connection: Any) -> None:
    """Checks who listens on the port before the password is sent."""
    try:
        check_listener(contact.redis, contact.owner)
    except ConnectionError as error:
        raise redis.ConnectionError(str(error)) from None
    connection.on_connect()
    if not connection.password:  # Until something is read, redis-py takes TLS's own last messages for a stray reply.
        connection.send_command("PING")
        connection.read_response()


def _too_new(address: str, found: str) -> BadInput:
    return BadInput(
        f"the state in Redis at {address} has format {found[:40]}, and this pilotq reads up to {FORMAT}; "
        "upgrade pilotq. Nothing was changed."
    )


def pack(value: Any) -> bytes:
    """Encodes a value as msgpack without the `bin` type, which Redis's Lua can't read."""
    packed: bytes = msgpack.packb(value, use_bin_type=False, unicode_errors="surrogateescape")
    return packed
