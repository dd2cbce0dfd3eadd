"""Finds out whether a finished step's outputs can be seen from this host yet."""

import contextlib
import os
from collections.abc import Iterable
from typing import Any

NFS_CACHE_SECONDS = 75.0  # By default, NFS trusts what it knows of a folder for up to 60 s.
_NOT_KEPT = ("pipe", "service", "storage_object", "touch")


def kept_outputs(job: Any) -> list[str]:
    """Leaves out the outputs that need not exist on this file system once the job has ended."""
    passing = (*_NOT_KEPT, "temp") if job.is_group() else _NOT_KEPT
    return [str(path) for path in job.output if not any(getattr(path, "flags", {}).get(flag) for flag in passing)]


def are_visible(paths: Iterable[str]) -> bool:
    missing = [path for path in paths if not os.path.lexists(path)]
    for folder in {os.path.dirname(path) or "." for path in missing}:
        with contextlib.suppress(OSError):
            # Opening a folder makes NFS ask the server whether it has changed.
            os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    return all(map(os.path.lexists, missing))
