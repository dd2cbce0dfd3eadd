"""How Redis is configured and started."""

from collections.abc import Sequence
from pathlib import Path

from .. import files
from ..identity import Identity, has_plain_redis
from ..listening import LOOPBACK
from . import append_log


def configuration(identity: Identity, bound: Sequence[str]) -> str:
    """Returns the text of redis.conf. Its paths are relative, so the home's path may contain any character."""
    lines = [
        f"bind {' '.join(bound or [LOOPBACK])}",
        f"port {identity.ports['redis'] if has_plain_redis(bound) else 0}",
        f"requirepass {identity.passwords['redis']}",
        "dir ./",
        "appendonly yes",
        # With this, Redis exits when a write fails. The supervisor keeps restarting it until the disk has room.
        "appendfsync always",
        "aof-load-truncated yes",
        'save ""',
        "stop-writes-on-bgsave-error no",
        "maxmemory-policy noeviction",
        "hash-max-listpack-value 1024",
        "maxclients 60000",  # Redis lowers this to what the limit on open files allows.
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
    """Writes Redis's files, and returns the command to run in `folder`."""
    identity.write_certificates(folder)
    files.write(folder / "redis.conf", configuration(identity, bound))
    return [program, "./redis.conf"]


def lock_path(home: Path) -> Path:
    """Returns the lock that Redis itself holds, which shows that it is running even if its supervisor has died."""
    return files.servers_folder(home) / "redis.lock"


def written_by(home: Path) -> tuple[str, ...]:
    """Returns the programs that can open the home's data. Redis's and Valkey's snapshots differ after version 11."""
    for snapshot in append_log.folder(home).glob("*.base.rdb"):
        with snapshot.open("rb") as file:
            magic = file.read(9)
        if magic.startswith(b"VALKEY"):
            return ("valkey",)
        if magic > b"REDIS0011":
            return ("redis",)
    return ("redis", "valkey")
