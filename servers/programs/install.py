"""Installs both servers from conda-forge, once for each user and without root access."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

from ...config.errors import Unreachable

_PACKAGES = ("rabbitmq-server >=3.10,<5", "redis-server >=7,<9")
_TIMEOUT = 1800
_CURE = (
    "Install RabbitMQ 3.10 or later and Redis 7 or later and put them on PATH (`apt install rabbitmq-server "
    "redis-server`, or `conda install -c conda-forge rabbitmq-server redis-server`), or name running servers with "
    "amqp and redis under [broker]"
)


def installed(notify: Callable[[str], None]) -> Path:
    """Returns the conda prefix that holds both servers, and installs them first if necessary."""
    cache = platformdirs.user_cache_path("pilotq")
    prefix = cache / f"servers-{os.uname().machine}"
    # A prefix's files contain its path, so it can't be built elsewhere and moved. This file marks it as complete.
    whole = prefix / ".complete"
    if whole.exists():
        return prefix
    if re.search(r"[\s'\"$`\\]", str(prefix)):
        raise Unreachable(
            f"RabbitMQ and Redis were not found, and can't be installed in {prefix}: their scripts break on spaces and "
            f"quotes in a path. Set $XDG_CACHE_HOME to a folder with a plain name. Or: {_CURE}"
        )
    notify(f"installing RabbitMQ and Redis from conda-forge into {prefix}; this happens once")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(cache / "install.lock"):
            if not whole.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                _install_apart(prefix, cache / "downloads")
                whole.touch()
    except (OSError, NotImplementedError, subprocess.TimeoutExpired) as error:
        raise Unreachable(f"RabbitMQ and Redis were not found, and installing them failed: {error}. {_CURE}") from None
    return prefix


def _install_apart(prefix: Path, downloads: Path) -> None:
    """Installs in a separate process, because rattler needs an event loop and leaves threads behind."""
    command = [sys.executable, "-P", "-m", __name__, str(prefix), str(downloads)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_TIMEOUT)
    if done.returncode:
        raise OSError(" ".join(done.stderr.split())[-600:] or f"exit status {done.returncode}")
    shutil.rmtree(downloads, ignore_errors=True)


async def _install(prefix: Path, downloads: Path) -> None:
    import rattler

    gateway = rattler.Gateway(cache_dir=downloads / "index")
    records = await rattler.solve(
        ["conda-forge"], _PACKAGES, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


if __name__ == "__main__":
    import asyncio

    try:
        asyncio.run(_install(Path(sys.argv[1]), Path(sys.argv[2])))
    except Exception as error:  # rattler's errors share no base class.
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # rattler's threads can crash the interpreter's own shutdown.
