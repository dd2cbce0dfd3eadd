"""Reads what a process passes on to its children."""

import contextlib
import os
import re
import resource
from pathlib import Path
from typing import Any

# RSS is left out, because Linux ignores that limit.
LIMITS = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "STACK")
_adopted: list[bytes] = []


def limit_number(name: str) -> int:
    number: int = getattr(resource, f"RLIMIT_{name}")
    return number


def own_umask() -> int:
    """It prefers /proc, because os.umask can only read the mask by changing it, which affects other threads."""
    if found := re.search(rb"\nUmask:\s*(\d+)", Path("/proc/self/status").read_bytes()):
        return int(found[1], 8)
    mask = os.umask(0o077)  # Kernels before 4.7 don't show it there.
    os.umask(mask)
    return mask


def own_attributes() -> dict[str, Any]:
    """Returns them as a job's context stores them. Each limit has a soft and a hard value, and -1 means none."""
    return {
        "umask": own_umask(),
        "limits": {name: list(resource.getrlimit(limit_number(name))) for name in LIMITS},
        "nice": os.getpriority(os.PRIO_PROCESS, 0),
        "cpus": sorted(os.sched_getaffinity(0)),
    }


def own_environment() -> dict[str, str]:
    """Leaves out the LC_CTYPE that Python sets for itself when it starts in the C locale."""
    env = dict(os.environ)
    if env.get("LC_CTYPE") == "C.UTF-8" and b"\0LC_CTYPE=C.UTF-8\0" not in b"\0" + _started_with():
        del env["LC_CTYPE"]
    return env


def adopt_environment(variables: list[bytes]) -> None:
    """From now on, it is as if this process had been started with these variables."""
    _adopted[:] = [b"".join(variable + b"\0" for variable in variables)]
    os.environb.clear()
    os.environb.update(variable.partition(b"=")[::2] for variable in variables if variable.find(b"=") > 0)


def _started_with() -> bytes:
    if _adopted:
        return _adopted[0]
    with contextlib.suppress(OSError):
        return Path("/proc/self/environ").read_bytes()
    return b""
