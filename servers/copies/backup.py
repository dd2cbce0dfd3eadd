"""Copies a home into one file while its servers run, and puts such a copy back."""

import contextlib
import functools
import io
import json
import os
import tarfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from ...calls.files import call_folders
from ...config.contact import CONTACT_FILE
from ...config.errors import BadInput, PilotqError
from ...model.version import FORMAT
from .. import files
from ..programs import append_log
from . import archives, going_back

_MARK = "pilotq-backup.json"
_TRIES = 20
# Outputs that have not been copied back are left out, so their jobs run again after a restore.
_KEPT = ("calls", "sites/*/blocks", "servers/rabbitmq.extra.conf")
_LOGS = "restored-logs"


def log_name(agent: str) -> str:
    return f"{_LOGS}/{agent}.log"


def restored_logs(home: Path) -> dict[str, Path]:
    """Returns the agents' logs that came from a backup, by agent."""
    return {path.stem: path for path in (home / _LOGS).glob("*.log")}


def check_exists(home: Path) -> None:
    if not (append_log.folder(home) / append_log.MANIFEST).exists():
        raise BadInput(f"there is nothing to back up in {home}; set $PILOTQ_HOME as for your other commands")


@contextlib.contextmanager
def writing(home: Path, path: Path) -> Iterator[Callable[[str, BinaryIO], None]]:
    """Copies the ledger and the home's other files, and yields a function that adds a file under a name."""
    with archives.writing(path, _MARK) as archive, contextlib.ExitStack() as stack:
        _add(archive, _MARK, io.BytesIO(json.dumps({"format": FORMAT, "namespace": home.name}).encode()))
        before = set(_kept_files(home))
        for name, file in _open_ledger(append_log.folder(home), stack).items():
            _add(archive, str(append_log.folder(home).relative_to(home) / name), file)
        for found in sorted(before.union(_kept_files(home))):
            try:
                with found.open("rb") as file:
                    _add(archive, str(found.relative_to(home)), file)
            except FileNotFoundError:
                if found.is_relative_to(call_folders(home)):
                    raise PilotqError(f"nothing was written, because {found} vanished; run the command again") from None
        yield functools.partial(_add, archive)


def restore(home: Path, path: Path) -> Path | None:
    """The servers must have stopped. It returns where an earlier home was moved to, if there was one."""
    with archives.extracted(path, home, _MARK, "pilotq backup") as folder:
        mark = json.loads((folder / _MARK).read_text())
        if mark["format"] > FORMAT:
            raise BadInput(f"{path} has format {mark['format']}, and this pilotq reads up to {FORMAT}; upgrade pilotq")
        if mark["namespace"] != home.name:
            raise BadInput(f'{path} is of another namespace; set namespace = "{mark["namespace"]}" under [broker]')
        (folder / _MARK).unlink()
        going_back.note(folder, going_back.last_script_id(home), restored=True)
        for one in folder.rglob("*"):
            one.chmod(0o700 if one.is_dir() else 0o600)
        earlier = home.with_name(f"{home.name}.before-restore-{time.strftime('%Y-%m-%d-%H%M%S')}-{os.getpid()}")
        if existed := home.exists():
            home.rename(earlier)
        folder.rename(home)
    return earlier if existed else None


def _open_ledger(folder: Path, stack: contextlib.ExitStack) -> dict[str, BinaryIO]:
    """Redis only appends to these files, so any start of them is a valid ledger. It may replace them at any time."""
    for _ in range(_TRIES):
        manifest = files.read(folder / append_log.MANIFEST)
        with contextlib.suppress(FileNotFoundError):
            opened = {name: stack.enter_context((folder / name).open("rb")) for name in append_log.listed(manifest)}
            if files.read(folder / append_log.MANIFEST) == manifest:
                return {append_log.MANIFEST: io.BytesIO(manifest.encode()), **opened}
        time.sleep(0.1)
    raise PilotqError(f"a file that Redis lists is missing from {folder}")


def _kept_files(home: Path) -> Iterator[Path]:
    for top in (path for pattern in _KEPT for path in home.glob(pattern)):
        for path in (top, *top.rglob("*")):
            if path.is_file() and path.name != CONTACT_FILE and not path.name.startswith(".part-"):
                yield path


def _add(archive: tarfile.TarFile, name: str, file: BinaryIO) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mtime, entry.mode = file.seek(0, os.SEEK_END), int(time.time()), 0o600
    file.seek(0)
    archive.addfile(entry, file)
