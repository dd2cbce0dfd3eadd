"""Runs one shim, and reports its errors in Slurm's manner."""

import sys
from collections.abc import Callable, Iterator, Sequence

from ...batch_scripts.directives.getopt import UsageError
from ...config.errors import PilotqError
from ...model.version import VERSION
from .backend import Backend
from .errors import Refusal, unsupported
from .sacct import sacct
from .sbatch import sbatch
from .scancel import scancel
from .scontrol import scontrol
from .sinfo import sinfo
from .squeue import squeue

SLURM_VERSION = "24.11.0"  # The shims follow this release.


def _srun(_arguments: Sequence[str], _backend: Backend) -> Iterator[str]:
    raise unsupported("srun outside a job", "use `sbatch --wait`, or `pilotq run -- COMMAND`")


def _sacctmgr(arguments: Sequence[str], _backend: Backend) -> Iterator[str]:
    """pilotq has no accounts, so there are none to list."""
    if next((word for word in arguments if not word.startswith("-")), "").lower() not in ("list", "show"):
        raise unsupported("any command but `list` and `show`")
    return iter(())


_SHIMS: dict[str, Callable[[Sequence[str], Backend], Iterator[str]]] = {
    "sbatch": sbatch,
    "squeue": squeue,
    "sacct": sacct,
    "scancel": scancel,
    "scontrol": scontrol,
    "sinfo": sinfo,
    "srun": _srun,
    "sacctmgr": _sacctmgr,
    "sshare": lambda _arguments, _backend: iter(()),
}


def run_shim(name: str, arguments: Sequence[str], backend: Backend) -> int:
    """Returns the exit status."""
    try:
        for line in _about(name, arguments) or _SHIMS[name](arguments, backend):
            print(line)
    except UsageError as error:
        print(f'{name}: {error}\nTry "{name} --help" for more information', file=sys.stderr)
    except Refusal as error:
        if str(error):
            print(error if error.bare else f"{name}: error: {error}", file=sys.stderr)
        return error.exit_status
    except PilotqError as error:
        print(f"{name}: error: {error}", file=sys.stderr)
    else:
        return 0
    return 1


def _about(name: str, arguments: Sequence[str]) -> list[str]:
    first = arguments[0] if arguments else ""
    if first in ("-V", "--version") or (name, first) == ("scontrol", "version"):
        return [f"slurm {SLURM_VERSION}"]
    if first in ("--help", "--usage") or (first == "-h" and name not in ("squeue", "sinfo")):
        return [
            f"This is pilotq {VERSION}'s shim of Slurm's {name}. The manual's page Workflow tools lists its options."
        ]
    return []
