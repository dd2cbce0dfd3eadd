"""Stores a large environment in pieces that all submissions share, because most differ in only a few variables."""

import hashlib
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from .store.connection import Store

_LEAST_BYTES, _OWN_PIECE_BYTES, _BUCKETS = 16_000, 4000, 32


def split(context: dict[str, Any], text: str) -> tuple[str, dict[str, str]]:
    """Takes a context and its JSON. Returns the JSON to store, and the pieces that this names, by their digests."""
    if len(text) < _LEAST_BYTES or "env" not in context:
        return text, {}
    groups: dict[str | int, dict[str, str]] = defaultdict(dict)
    for name, value in context["env"].items():
        bucket = zlib.crc32(name.encode(errors="replace")) % _BUCKETS
        groups[name if len(value) > _OWN_PIECE_BYTES else bucket][name] = value
    texts = (json.dumps(group, sort_keys=True) for group in groups.values())
    pieces = {hashlib.sha256(piece.encode()).hexdigest()[:20]: piece for piece in texts}
    rest = {key: value for key, value in context.items() if key != "env"}
    return json.dumps(rest | {"env_pieces": sorted(pieces)}, sort_keys=True), pieces


def joined(store: Store, stored: dict[str, Any]) -> dict[str, Any]:
    """Returns the context as it was submitted, or an empty one if its batch has just been forgotten."""
    if not (digests := stored.pop("env_pieces", None)):
        return stored
    pieces = store.command("HMGET", "pieces", *digests)
    if not all(pieces):
        return {}
    return stored | {"env": dict(sorted(pair for piece in pieces for pair in json.loads(piece).items()))}


def keep(store: Store, digests: Iterable[str]) -> None:
    """Keeps these pieces until the next `count_users`, even if their batches are forgotten."""
    store.send([("HINCRBY", store.key("piece_users"), digest, 1) for digest in digests])


def count_users(store: Store, batches: Iterable[str]) -> None:
    """Counts again which pieces are in use, and deletes the others. Nothing else may use the ledger meanwhile."""
    users = Counter(digest for batch in batches for digest in store.command("HKEYS", f"pieces:{batch}"))
    known = {*store.command("HKEYS", "pieces"), *store.command("HKEYS", "piece_users")}
    unused = [("HDEL", store.key(key), digest) for digest in known - users.keys() for key in ("pieces", "piece_users")]
    store.send([*unused, *(("HSET", store.key("piece_users"), digest, count) for digest, count in users.items())])
