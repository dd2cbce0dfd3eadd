"""Notes that a home's ledger has gone back to an earlier state, so that the next command mends it before all else."""

from pathlib import Path

from .. import files

_MARK, _LAST_ID = "gone-back", "last-script-id"


def note(home: Path, script_id: int, *, restored: bool) -> None:
    files.write(home / _LAST_ID, str(script_id))
    files.write(home / _MARK, "restored" if restored else "repaired")


def is_noted(home: Path) -> bool:
    return (home / _MARK).exists()


def is_restored(home: Path) -> bool:
    return files.read(home / _MARK) == "restored"


def last_script_id(home: Path) -> int:
    """Returns where the scripts' ids started after the ledger last went back."""
    return int(files.read(home / _LAST_ID) or 0)


def mended(home: Path, script_id: int) -> None:
    files.write(home / _LAST_ID, str(script_id))
    (home / _MARK).unlink(missing_ok=True)
