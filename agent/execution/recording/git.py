"""Finds the commit that a run's folder is at, and whether tracked files differ from it."""

import functools
import os
import subprocess
import threading
import time
from collections.abc import Hashable
from typing import Any

from ....config.variables import without_secrets
from .looks import Slow

_SECONDS, _KEPT_SECONDS, _KEPT = 20, 60, 256
# A repository's own settings could name a program for `fsmonitor`.
_STATUS = ("git", "-c", "core.fsmonitor=false", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno")


class Git:
    def __init__(self) -> None:
        self._states: dict[Hashable, tuple[float, dict[str, Any] | None]] = {}
        self._asking = threading.Lock()

    def state(self, folder: str, occasion: Hashable, *, is_quick: bool) -> dict[str, Any] | None:
        """Many runs share one answer, until a minute has passed, a commit is made, or `occasion` differs."""
        if not (top := _top(folder)):
            return None
        try:
            moved = os.stat(f"{top}/.git/logs/HEAD").st_mtime_ns
        except OSError:
            moved = 0
        key = (top, moved, occasion)
        if (kept := self._states.get(key)) and time.monotonic() < kept[0]:
            return kept[1]
        if is_quick:
            raise Slow
        with self._asking:
            if not ((kept := self._states.get(key)) and time.monotonic() < kept[0]):
                if len(self._states) > _KEPT:
                    self._states.clear()
                state = _ask(top)
                kept = self._states[key] = time.monotonic() + _KEPT_SECONDS, state
        return kept[1]

    def forget_folders(self) -> None:
        """A repository may have been made since."""
        _top.cache_clear()


@functools.lru_cache(maxsize=1024)
def _top(folder: str) -> str | None:
    if os.path.exists(f"{folder}/.git"):
        return folder
    parent = os.path.dirname(folder)
    return _top(parent) if parent != folder else None


def _ask(top: str) -> dict[str, Any] | None:
    env = {name: value for name, value in without_secrets(os.environ).items() if not name.startswith("GIT_")}
    try:
        said = subprocess.run(
            _STATUS, cwd=top, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=True
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return None
    commit = next((line.split()[2].decode() for line in said if line.startswith(b"# branch.oid")), "(initial)")
    is_dirty = any(not line.startswith(b"#") for line in said)
    return None if commit == "(initial)" else {"commit": commit, "dirty": is_dirty}
