"""How Redis is configured and started."""

from collections.abc import Sequence
from pathlib import Path

from .. import files
from ..identity import Identity, has_plain_redis
from ..listening import LOOPBACK


def configuration(identity: Identity, bound: Sequence[str]) -> str:
    """Paths are relative to Redis's folder, so nothing about the home's name matters."""
    lines = [
        f"bind {' '.join(bound or [LOOPBACK])}",
        f"port {identity.ports['redis'] if has_plain_redis(bound) else 0}",
        f"requirepass {identity.passwords['redis']}",
        "dir ./",
        "appendonly yes",
        # With this, Redis exits when a write fails. The supervisor starts it again, until the disk has room.
        "appendfsync always",
        "aof-load-truncated yes",
        'save ""',
        "stop-writes-on-bgsave-error no",
        "maxmemory-policy noeviction",
        "hash-max-listpack-value 1024",
        "maxclients 60000",  # Redis lowers it to what the limit on open files allows
        "tcp-backlog 4096",
        "tcp-keepalive 60",
    ]
    if bound:
        lines += [
            f"tls-port {identity.ports['redis_tls']}",
            "tls-cert-file certificate.pem",
            "tls-key-file key.pem",
            "tls-auth-clients no",
        ]
    return "\n".join(lines) + "\n"


def prepare(folder: Path, program: str, identity: Identity, bound: Sequence[str]) -> list[str]:
    """Write Redis's files, and return the command to run in `folder`."""
    identity.write_certificates(folder)
    files.write(folder / "redis.conf", configuration(identity, bound))
    return [program, "./redis.conf"]


def lock_path(home: Path) -> Path:
    """Redis itself holds this lock, so it tells whether one lives even when its supervisor doesn't."""
    return files.servers_folder(home) / "redis.lock"
