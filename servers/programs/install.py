"""Installs both servers from conda-forge, once for each user and without root access."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

from ...config.errors import Unreachable
from ..process_limits import describe_limits
from .pruning import prune

_PACKAGES = ("rabbitmq-server >=3.10,<5", "redis-server >=7,<9")
_TIMEOUT = 1800
# Login nodes limit threads and address space, and each of glibc's arenas reserves 64M.
_FEW_THREADS = {"MALLOC_ARENA_MAX": "1", "TOKIO_WORKER_THREADS": "2", "RAYON_NUM_THREADS": "2"}
_CURE = (
    "Without the internet, run `pilotq servers pack FILE` on a machine that has it, and `pilotq servers unpack FILE` "
    "here. Or put RabbitMQ 3.10 or later and Redis 7 or later on PATH (`apt install rabbitmq-server redis-server`), "
    "or name running servers with amqp and redis under [broker]"
)
REDIS, RABBITMQ = "bin/redis-server", "lib/rabbitmq/sbin/rabbitmq-server"
# This file marks an installation as whole. It is empty until the installation has been pruned.
COMPLETE = ".complete"


def prefix_path() -> Path:
    return platformdirs.user_cache_path("pilotq") / f"servers-{os.uname().machine}"


def prefix_of(program: str) -> Path | None:
    """Returns the installation that a server's program belongs to, unless it came from somewhere else."""
    prefix = Path(program.removesuffix(REDIS).removesuffix(RABBITMQ))
    return prefix if (prefix / COMPLETE).exists() else None


def environment(program: str) -> dict[str, str]:
    """OpenSSL would read its settings from where it was first installed, which may be a stranger's folder here."""
    return {"OPENSSL_CONF": os.devnull} if prefix_of(program) else {}


def lock() -> filelock.BaseFileLock:
    prefix_path().parent.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(prefix_path().parent / "install.lock")


def installed(notify: Callable[[str], None]) -> Path:
    """Returns the folder that holds both servers, and installs them first if necessary."""
    prefix = prefix_path()
    whole = prefix / COMPLETE
    if whole.exists() and (whole.stat().st_size or not os.access(prefix, os.W_OK)):
        return prefix
    if not whole.exists():
        notify(f"installing RabbitMQ and Redis from conda-forge into {prefix}; this happens once")
    try:
        with lock():
            if not whole.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                _install_apart(prefix, prefix.parent / "downloads")
            if not (whole.exists() and whole.stat().st_size):
                prune(prefix)
                whole.write_text(os.uname().machine)
    except (OSError, NotImplementedError, subprocess.TimeoutExpired) as error:
        raise Unreachable(f"RabbitMQ and Redis were not found, and installing them failed: {error}. {_CURE}") from None
    return prefix


def _install_apart(prefix: Path, downloads: Path) -> None:
    """Installs in a separate process, because rattler needs an event loop and leaves threads behind."""
    command = [sys.executable, "-P", "-m", __name__, str(prefix), str(downloads)]
    env = os.environ | _FEW_THREADS
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_TIMEOUT, env=env)
    if done.returncode:
        raise OSError((" ".join(done.stderr.split())[-600:] or f"exit status {done.returncode}") + describe_limits())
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
