"""Writes a script that repeats a run by hand. It does no I/O."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...config.errors import BadInput
from ...config.jobs.streams import appends, stream_path
from ...model.printable import plain
from ...model.records import JobRecord
from .describing import MASK

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# These belong to the session or the allocation that the run happened to be in.
_OF_THE_MOMENT = re.compile(
    r"(SLURM|SRUN|PBS|LSB|LSF|SGE|_CONDOR|FLUX|PMI|PMIX|HYDRA|SSH|XDG_SESSION|DBUS|TMUX)_?.*|(CUDA|ROCR)_VISIBLE_DEVICES"
    r"|TMPDIR|XDG_RUNTIME_DIR|DISPLAY|TERM|PWD|SHELLOPTS|BASHOPTS|E?UID|PPID|BASH_VERSINFO"
)


def replay_script(job: JobRecord, run: Mapping[str, Any], setup: Sequence[str]) -> str:
    """`job` has the fields that it had for the run. The others are from its description, and may be masked."""
    spec = job.spec
    if "call" in spec:
        raise BadInput(f"{job.id} is a Python call, which has no command; run the program that submitted it")
    lines = [
        "#!/bin/bash -l" if "setup" in spec else "#!/bin/bash",
        f"# This repeats run {run['attempt']} of {_comment(job.id)}.",
        *_provenance(run),
        f"cd -- {shlex.quote(run['folder'])} || exit",
        *_exports(run["environment"], spec),
        f"export PILOTQ_JOB={shlex.quote(job.id)} PILOTQ_ATTEMPT={run['attempt']} PILOTQ_RESULT=/dev/null",
        *(f"{{ {_with_own_secrets(line)}\n}} || exit" for line in setup),
        *_command(job, run),
    ]
    return "\n".join(lines) + "\n"


def _with_own_secrets(line: str) -> str:
    return re.sub(rf"(\w+)={re.escape(MASK)}", r'\1="$\1"', line)


def _comment(text: str) -> str:
    return plain(text).replace("\n", " ")


def _provenance(run: Mapping[str, Any]) -> Iterator[str]:
    if git := run["git"]:
        yield f"# The folder was at commit {git['commit']}{', with changes' if git['dirty'] else ''}."
    for one in run["files"] or ():
        if one["use"] in ("program", "read") and one["sha256"]:
            yield f"# It read {_comment(one['path'])}, whose SHA-256 was {one['sha256']}."


def _exports(environment: Mapping[str, str], spec: Mapping[str, Any]) -> Iterator[str]:
    name, index = next(iter(spec.get("params", ())), ("", ""))
    own = spec.get("env", {}).keys()
    values = {key: value for key, value in environment.items() if key in own or not _OF_THE_MOMENT.fullmatch(key)}
    if name == "index":
        values = {"PILOTQ_INDEX": index, "SLURM_ARRAY_TASK_ID": index.lstrip("0") or "0"} | values
    for key, value in (values | spec.get("script", {}).get("variables", {})).items():
        if _NAME.fullmatch(key):
            yield f"# {key} looks secret; set it yourself." if value == MASK else f"export {key}={shlex.quote(value)}"


def _command(job: JobRecord, run: Mapping[str, Any]) -> Iterator[str]:
    spec = job.spec
    command = spec["command"]
    line = shlex.join(["bash", "-c", "--", command] if isinstance(command, str) else command)
    if script := spec.get("script"):
        first = script["text"].partition("\n")[0]
        stated = first[2:].strip().split(None, 1) if first.startswith("#!") else []
        yield "script=$(mktemp) && trap 'rm -f \"$script\"' EXIT || exit"
        yield f'printf %s {shlex.quote(script["text"])} >"$script"'
        interpreter = [script["shell"]] if "shell" in script else stated or ["bash"]
        line = f'{shlex.join(interpreter)} "$script" {shlex.join(command[1:])}'.rstrip()
    if image := spec.get("container"):
        line = f"apptainer exec {shlex.quote(image)} {line}"
    paths = {
        name: shlex.quote(stream_path(spec[name], job.id, run["attempt"], run["host"]))
        for name in ("stdin", "stdout", "stderr")
        if name in spec
    }
    arrow = ">>" if appends(spec) else ">"
    line += f" <{paths.get('stdin', '/dev/null')}"
    line += f" {arrow}{paths['stdout']}" if "stdout" in paths else ""
    if "stderr" in paths:
        line += " 2>&1" if paths["stderr"] == paths.get("stdout") else f" 2{arrow}{paths['stderr']}"
    for name in paths.keys() - {"stdin"}:
        yield f'mkdir -p -- "$(dirname -- {paths[name]})"'
    yield line
