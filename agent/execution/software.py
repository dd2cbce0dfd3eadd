"""Works out a job's command from its batch script, its container and its `setup`."""

import hashlib
import os
from collections.abc import Mapping
from typing import Any

from ..run import Run
from . import setup
from .container import in_container
from .environment import Environments


def prepared_command(run: Run, folder: str, environments: Environments) -> str | list[str]:
    spec = run.grant.spec
    command: str | list[str] = spec["command"]
    if script := spec.get("script"):
        path = environments.write(f"scripts/{_digest(script['text'])}", script["text"])
        command = [*_interpreter(script), path, *command[1:]]
    if image := spec.get("container"):
        gpus = environments.gpu_variable if run.devices.gpus else None
        command = in_container(image, command, folder, environments.shared_folders(run), gpus)
    if not (lines := spec.get("setup")):
        return command
    words = ["/bin/bash", "-c", "--", command] if isinstance(command, str) else command
    text = setup.script(lines)
    return ["/bin/bash", environments.write(f"setup/{_digest(text)}", text), *words]


def _interpreter(script: Mapping[str, Any]) -> list[str]:
    """The #! line is read here, because the agent's folder may not allow programs to be executed."""
    line: str = script["text"].partition("\n")[0]
    if "shell" in script:
        return [script["shell"]]
    return (line[2:].strip().split(None, 1) if line.startswith("#!") else []) or ["/bin/bash"]


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:20]
