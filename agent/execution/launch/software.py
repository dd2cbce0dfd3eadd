"""Works out a job's command from its batch script, its container and its `setup`."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from ....batch_scripts.steps import installing
from ....batch_scripts.steps.job import Gpus
from ....model.gpus import NVIDIA
from ...run import Run
from . import setup
from .environment import Environments

Words = TypeVar("Words", bound=str | list[str])


def prepared_command(
    run: Run, command: str | list[str], folder: str, environments: Environments, mounts: Iterable[str]
) -> str | list[str]:
    spec = run.grant.spec
    if script := spec.get("script"):
        path = environments.write(f"scripts/{_digest(script['text'])}", script["text"])
        command = [*_interpreter(script, environments.has_steps(run)), path, *command[1:]]
    command = contained(run, command, folder, environments, mounts)
    if not (lines := spec.get("setup")):
        return command
    words = ["/bin/bash", "-c", "--", command] if isinstance(command, str) else command
    text = setup.script(lines)
    path = environments.write(f"setup/{_digest(text)}", text)
    run.setup_mark = f"{path}.{run.grant.ticket}"
    return ["/bin/bash", path, run.setup_mark, *words]


def contained(
    run: Run, command: Words, folder: str, environments: Environments, mounts: Iterable[str]
) -> Words | list[str]:
    if not (image := run.grant.spec.get("container")):
        return command
    shared = [*environments.shared_folders(run), *mounts]
    return in_container(image, command, folder, shared, environments.shares.gpus(run))


def _interpreter(script: Mapping[str, Any], has_steps: bool) -> list[str]:
    """The #! line is read here, because the agent's folder may not allow programs to be executed."""
    line: str = script["text"].partition("\n")[0]
    if "shell" in script:
        return [script["shell"]]
    words = (line[2:].strip().split(None, 1) if line.startswith("#!") else []) or ["/bin/bash"]
    return installing.interpreter(words) if has_steps else words


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:20]


# The program is looked for only now, because the job's `setup` may load it. Singularity is its earlier name.
_START = """\
pq_program=$(command -v apptainer || command -v singularity) || {
    echo "pilotq: apptainer is not on this node's PATH; load it with --setup, as in 'module load apptainer'" >&2
    exit 127
}
exec "$pq_program" "$@\""""
_IN_SHELL = 'if command -v bash >/dev/null; then exec bash -c -- "$0"; else exec sh -c -- "$0"; fi'


def in_container(image: str, command: str | list[str], folder: str, shared: Iterable[str], gpus: Gpus) -> list[str]:
    """The container sees the job's folder, and the `shared` folders, at their own paths."""
    mounts = (word for path in dict.fromkeys([folder, *shared]) if path != "/" for word in ("--mount", _mount(path)))
    # Intel's devices need no option.
    drivers = ["--rocm"] if gpus.is_amd else ["--nv"] if NVIDIA in gpus.devices else []
    # Without --no-eval, Apptainer would read the values of variables as shell code.
    options = ["--no-eval", "--pwd", folder, *mounts, *(drivers if gpus.own else ())]
    path = image if ":" in image.partition("/")[0] else os.path.join(folder, os.path.expanduser(image))
    words = ["/bin/sh", "-c", _IN_SHELL, command] if isinstance(command, str) else command
    return ["/bin/sh", "-c", _START, "sh", "exec", *options, path, *words]


def _mount(path: str) -> str:
    escaped = path.replace('"', '""')
    return f'type=bind,"source={escaped}","destination={escaped}"'
