"""The folders in which large arguments of Python calls wait, one for each batch."""

from pathlib import Path

# An Executor touches this file whenever it is about to store calls that need the folder.
IN_USE = "in-use"


def call_folders(home: Path) -> Path:
    return home / "calls"
