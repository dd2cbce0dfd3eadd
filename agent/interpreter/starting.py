"""Works out the command that starts an interpreter."""

import functools
import importlib.util
import os
import sys
from pathlib import Path

from ...calls.protocol import START
from ..run import Run

_PILOTQ = str(Path(__file__).parents[2])
_IN_IMAGE = 'command -v python3 >/dev/null && exec python3 "$@"; exec "$0" "$@"'


@functools.cache
def packages() -> list[str]:
    """Returns the folders of the two packages that an interpreter needs."""
    spec = importlib.util.find_spec("cloudpickle")
    return [_PILOTQ, os.path.dirname(spec.origin or "") if spec else _PILOTQ]


def interpreter_command(run: Run, *, is_remote: bool) -> tuple[list[str], bool]:
    """Also returns whether it is the submitter's own Python."""
    python: str = run.grant.context["python"][0]
    is_same = not is_remote and os.path.exists(python)
    words = [python if is_same else sys.executable, "-P", "-c", START, *packages()]
    if "container" in run.grant.spec:
        return ["/bin/sh", "-c", _IN_IMAGE, *words], False
    return words, is_same
