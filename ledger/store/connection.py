"""A connection to Redis, and the ledger's Lua scripts run over it."""

import contextlib
import functools
import importlib.util
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import msgpack

from ...config.contact import Contact, address_of
from ...config.errors import BadInput, PilotqError, Unreachable
from ...model.version import FORMAT
from ..transport.base import Broken, Command, Refused, Transport
from . import scripts

if TYPE_CHECKING:
    from ..transport.library import LibraryTransport

_REPLY_SECONDS = 20.0
_PLAIN_URL = re.compile(r"redis://([^/?#@]*@)?[\w.-]+(:\d{1,5})?(/\d*)?", re.ASCII)
# These errors are temporary. They mean a full disk, another client's long script, a start, or a failover.
_PASSING = re.compile(
    r"\b(MISCONF|BUSY|NOREPLICAS|UNBLOCKED|LOADING|READONLY|OOM|NOAUTH|NOPERM|MASTERDOWN|max number)\b"
)


def pairs(flat: Sequence[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


# These commands take the same arguments in redis-py as in Redis, so they need no redis-py.
_SIMPLE: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("get", "exists", "hget", "hexists", "llen", "lrange", "scard", "zcard"), lambda reply: reply),
    **dict.fromkeys(("srandmember", "zrange"), list),
    "smembers": set,
    "hgetall": pairs,
}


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
        vars(self).pop("_library", None)
        self._transport: Transport
        # hiredis is compiled, so an agent that was copied to another site may lack it.
        plain = _PLAIN_URL.fullmatch(self.contact.redis)
        if plain and int((plain[2] or ":0")[1:]) < 1 << 16 and importlib.util.find_spec("hiredis"):
            from ..transport.plain import PlainTransport

            self._transport = PlainTransport(self.contact, self._reply_seconds)
        else:
            self._transport = self._library
        self.address = address_of(self.contact.redis)

    @functools.cached_property
    def _library(self) -> "LibraryTransport":
        from ..transport.library import LibraryTransport

        try:
            return LibraryTransport(self.contact, self._reply_seconds)
        except ValueError:
            # The library's own message may quote the password.
            raise BadInput("the redis URL is malformed; write redis://:PASSWORD@HOST:PORT, with / # ? in %XX") from None

    @property
    def redis(self) -> Any:
        """Returns redis-py's client. Use it inside `guarded`."""
        return self._library.client

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Turns every way in which Redis can be out of service into `Unreachable`."""
        try:
            with self._library.own_errors():
                yield
        except (Refused, Broken) as error:
            raise self._meaning(error) from None

    def key(self, *parts: str) -> str:
        return ":".join((self.namespace, *parts))

    def send(self, commands: Sequence[Command], *, decode: bool = True) -> list[Any]:
        """Runs commands in one round trip. Their keys are whole, and the replies are as Redis gives them."""
        try:
            return self._transport.send(commands, decode=decode) if commands else []
        except (Refused, Broken) as error:
            raise self._meaning(error) from None

    def command(self, name: str, key: str, *arguments: str | float) -> Any:
        """Runs one command in Redis's own syntax. The key is without the namespace."""
        return self.send([(name, self.key(key), *arguments)])[0]

    def get(self, command: str, key: str, *arguments: Any) -> Any:
        """Runs one command by its name and arguments in redis-py. The key is without the namespace."""
        if command in _SIMPLE:
            return _SIMPLE[command](self.command(command, key, *arguments))
        with self.guarded():
            return getattr(self.redis, command)(self.key(key), *arguments)

    def get_each(self, command: str, keys: list[str], *arguments: Any) -> list[Any]:
        """Runs the same simple command on many keys, in one round trip."""
        replies = self.send([(command, f"{self.namespace}:{key}", *arguments) for key in keys])
        return list(map(_SIMPLE[command], replies))

    def check_format(self, *, migrate: bool = True) -> None:
        """Refuses state that a newer release wrote, before anything could alter it, and migrates older state."""
        found = self.get("get", "format")
        if found is not None and (not found.isdecimal() or int(found) > FORMAT):
            raise _too_new(self.address, found)
        if migrate and found != str(FORMAT):
            self.script("client/migrate", {})

    def script(self, name: str, request: dict[str, Any], *extra: bytes) -> Any:
        source, digest = scripts.script(name)
        arguments: Command = (0, self.namespace, pack(request), *extra)
        try:
            (reply,) = self.send([("EVALSHA", digest, *arguments)], decode=False)
        except Refused as error:
            if not str(error).startswith("NOSCRIPT"):
                raise
            (reply,) = self.send([("EVAL", source, *arguments)], decode=False)
        return msgpack.unpackb(reply, unicode_errors="replace")

    def now(self) -> float:
        seconds, microseconds = self.send([("TIME",)])[0]
        return int(seconds) + int(microseconds) / 1e6

    def durability_risks(self) -> list[str]:
        """Returns a warning for each Redis setting that could cause jobs to be lost."""
        wanted = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
        try:
            found = pairs(self.send([("CONFIG", "GET", *wanted)])[0])
        except Refused:
            return [f"its settings can't be read; they should be {', '.join(map(' '.join, wanted.items()))}"]
        return [
            f"{name} is {found.get(name)}, so it may lose jobs; set it to {value}"
            for name, value in wanted.items()
            if found.get(name) != value
        ]

    def close(self) -> None:
        self._transport.close()
        if "_library" in vars(self):
            self._library.close()

    def _meaning(self, error: Refused | Broken) -> Exception:
        text = str(error)
        if text.startswith("DEPOSED"):
            return Deposed(text)
        if text.startswith("NEWER "):
            return _too_new(self.address, text.removeprefix("NEWER "))
        if isinstance(error, Refused) and not _PASSING.search(text):
            return error
        try:
            self.check_cause()
        except Unreachable as cause:
            return cause
        return Unreachable(f"Redis at {self.address} is out of reach: {text}")


def _too_new(address: str, found: str) -> BadInput:
    return BadInput(
        f"the state in Redis at {address} has format {found[:40]}, and this pilotq reads up to {FORMAT}; "
        "upgrade pilotq. Nothing was changed."
    )


def pack(value: Any) -> bytes:
    """Encodes a value as msgpack without the `bin` type, which Redis's Lua can't read."""
    packed: bytes = msgpack.packb(value, use_bin_type=False, unicode_errors="surrogateescape")
    return packed
