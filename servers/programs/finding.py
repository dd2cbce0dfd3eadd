"""Finds the servers' programs on PATH, or else in the user's cache folder, where they are installed once."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ...config.errors import Unreachable
from . import install

_OLDEST_REDIS = (7, 0)
_OLDEST_RABBITMQ = (3, 10)
# Debian's and Red Hat's rabbitmq-server on PATH is a wrapper that serves only root; the real script is here.
_PACKAGED_RABBITMQ = "/usr/lib/rabbitmq/bin"


def find_servers(
    notify: Callable[[str], None], kinds: Sequence[str] = ("redis", "valkey")
) -> tuple[dict[str, str], str]:
    """Returns the program of each server, and the PATH that RabbitMQ needs. `kinds` are those that may be Redis."""
    path = os.pathsep.join(os.path.abspath(folder) for folder in os.get_exec_path())
    redis, rabbitmq = next(filter(None, (_redis(path, f"{kind}-server") for kind in kinds)), None), _rabbitmq(path)
    if not redis and "redis" not in kinds:
        raise Unreachable("Valkey wrote the ledger, and Redis can't read its files; put valkey-server on PATH")
    if not (redis and rabbitmq):
        prefix = install.installed(notify)
        redis, rabbitmq = redis or str(prefix / install.REDIS), rabbitmq or str(prefix / install.RABBITMQ)
    return {"redis": redis, "rabbitmq": rabbitmq}, f"{path}{os.pathsep}{os.defpath}"


def find_redis_cli(notify: Callable[[str], None]) -> str:
    path = os.pathsep.join(os.get_exec_path())
    found = _redis(path, "redis-cli") or _redis(path, "valkey-cli")
    return found or str(install.installed(notify) / "bin" / "redis-cli")


def _redis(path: str, name: str) -> str | None:
    for program in _each(name, path):
        try:
            said = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=30).stdout
        except (OSError, subprocess.TimeoutExpired):
            continue
        if _version(said) >= _OLDEST_REDIS:
            return program
    return None


def _rabbitmq(path: str) -> str | None:
    if not shutil.which("erl", path=path):
        return None
    for program in _each("rabbitmq-server", f"{path}{os.pathsep}{_PACKAGED_RABBITMQ}"):
        # The real script lies in the release's sbin, beside plugins that are named with its version.
        release = Path(program).resolve().parent.parent
        script = release / "sbin" / "rabbitmq-server"
        versions = [_version(plugin.name) for plugin in release.glob("plugins/rabbit_common-*")]
        if script.exists() and max(versions, default=()) >= _OLDEST_RABBITMQ:
            return str(script)
    return None


def _each(name: str, path: str) -> Iterator[str]:
    return filter(None, (shutil.which(name, path=folder) for folder in path.split(os.pathsep)))


def _version(text: str) -> tuple[int, ...]:
    match = re.search(r"(\d+)\.(\d+)\.\d+", text)
    return (int(match[1]), int(match[2])) if match else ()
