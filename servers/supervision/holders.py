"""The commands that temporary servers run for. Each has an empty file, named after its process."""

import contextlib
import os
import zlib
from pathlib import Path

from .. import files
from .process import Process, this_host


def hold(home: Path, *, ledger_only: bool) -> None:
    path = _folder(home) / _own_name(ledger_only)
    if not path.exists():
        files.make_home(home)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.touch()


def let_go(home: Path) -> None:
    for ledger_only in (True, False):
        with contextlib.suppress(OSError):
            (_folder(home) / _own_name(ledger_only)).unlink()


def holders(home: Path, *, ledger_only: bool) -> set[int]:
    """Returns the pids of this host's holders. Those that need only the ledger keep nothing else running."""
    found = set()
    for path in _folder(home).glob(f"{_host()}.*.*.*"):
        _, pid, started, needs = path.name.split(".")
        if not Process(int(pid), int(started)).alive:
            path.unlink(missing_ok=True)
        elif ledger_only or needs == "all":
            found.add(int(pid))
    return found


def _folder(home: Path) -> Path:
    return files.servers_folder(home) / "holders"


def _own_name(ledger_only: bool) -> str:
    return "{}.{}.{}.{}".format(_host(), *Process.of(os.getpid()), "ledger" if ledger_only else "all")


def _host() -> str:
    return f"{zlib.crc32(' '.join(this_host()[1:]).encode()):08x}"
