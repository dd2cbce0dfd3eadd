"""Writes a folder of shims."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from ...config.errors import BadInput
from ...config.settings import Settings
from ...lrm.real_commands import MARKER, REAL_COMMANDS
from ...remote.shell import join, quote
from .warm import caller

NAMES = ("sbatch", "squeue", "sacct", "scancel", "scontrol", "sinfo", "srun", "sacctmgr", "sshare")
_HEADER = "#!/bin/sh\n# `pilotq shims` wrote this. It stands in for Slurm's command of the same name.\n"
_REAL = """\
real() {{
    IFS=:; set -f
    for folder in $PATH; do
        [ -e "$folder/{marker}" ] || [ ! -x "$folder/{name}" ] || exec "$folder/{name}" "$@"
    done
    echo "{name}: command not found" >&2
    exit 127
}}
[ -z "${variable}" ] || real "$@"
"""
# A step belongs to the script's job that it runs in, or else to the real allocation around it.
_STEP = """\
[ -z "$PILOTQ_SRUN" ] || exec "$PILOTQ_SRUN" "$@"
[ -z "$SLURM_JOB_ID" ] || real "$@"
"""


def write_shims(folder: Path, variables: Mapping[str, str]) -> None:
    """`variables` lead to the same settings from whichever folder a tool calls the shims in."""
    if os.pathsep in str(folder):
        raise BadInput(f"{folder} can't be put on PATH, because it holds {os.pathsep!r}; choose another folder")
    # Every program in a folder of shims is hidden from pilotq's own blocks.
    if folder.exists() and not (folder / MARKER).exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not an empty folder; the shims need one of their own, such as {folder}-shims")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).touch()
    for name in NAMES:
        draft = folder / f".{name}.{os.getpid()}"
        draft.write_bytes(os.fsencode(_script(name, variables)))
        draft.chmod(0o755)
        draft.replace(folder / name)  # A running tool may call it at this moment.


def _script(name: str, variables: Mapping[str, str]) -> str:
    return "".join(
        [
            _HEADER,
            _REAL.format(name=name, marker=MARKER, variable=REAL_COMMANDS),
            _STEP if name == "srun" else "",
            *(f"export {variable}={quote(value)}\n" for variable, value in variables.items()),
            f'exec {join([sys.executable, "-I", "-S", caller.__file__, name])} "$@"\n',
        ]
    )


def install_shims(folder: str, settings: Settings) -> Path:
    """Returns the folder's absolute path. The shims keep to these settings, wherever a tool calls them."""
    variables = {"PILOTQ_CONFIG": str(settings.path)} if settings.path else {}
    path = Path(os.path.abspath(os.path.expanduser(folder)))
    try:
        write_shims(path, variables | {"PILOTQ_HOME": str(settings.home.parent)})
    except OSError as error:
        raise BadInput(f"{error.filename or path}: {error.strerror}; choose a folder that you can write to") from None
    return path
