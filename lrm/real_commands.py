"""Finds a batch system's real commands, past any stand-ins for them: the shims, and a batch script's own `srun`."""

import os
from collections.abc import Mapping

MARKER = ".pilotq-shims"  # A folder of shims holds a file of this name.
# While this is set, a shim runs the real command. It serves where a login shell may put the shims back on PATH.
REAL_COMMANDS = "PILOTQ_REAL_COMMANDS"


def without_shims(env: Mapping[str, str]) -> dict[str, str]:
    if "PATH" not in env:
        return dict(env)
    folders = (one for one in env["PATH"].split(os.pathsep) if not os.path.exists(os.path.join(one, MARKER)))
    return {**env, "PATH": os.pathsep.join(folders)}


def find_command(name: str, path: str) -> str | None:
    """This is `shutil.which`, which would take longer to import than a job's `srun` takes to start."""
    candidates = (os.path.join(folder, name) for folder in path.split(os.pathsep))
    return next((one for one in candidates if os.access(one, os.X_OK) and os.path.isfile(one)), None)


def has_batch_system() -> bool:
    path = without_shims(os.environ).get("PATH", "")
    return any(find_command(name, path) for name in ("sbatch", "qsub", "bsub", "condor_submit", "flux-python"))
