"""Writes the folder that goes first on a job's PATH."""

import os
import shlex
import sys
from pathlib import Path

from ...lrm.real_commands import MARKER
from .commands import NAMES
from .job import HELPER

# The job may change Python's variables, and the package's own start imports much that is not needed here.
_START = (
    "import sys; sys.modules['pilotq'] = package = type(sys)('pilotq'); package.__path__ = [{folder!a}]; "
    "from pilotq.batch_scripts.steps.{module} import {function}; {function}()"
)
# `module load` or a script itself may change PATH. So bash mends it before each command, if the script may start steps.
# That slows a long loop down, so in the end a function takes over, which costs nothing but hides srun's process id.
# Lmod's profile replaces BASH_ENV, so this file also plays the start of a login shell for a batch script.
_BASH_ENV = """\
unset -f srun
if [[ ${{PILOTQ_LOG_IN-}} ]]; then
    unset PILOTQ_LOG_IN
    pq_own=$BASH_ENV
    [[ ! -r /etc/profile ]] || . /etc/profile
    for pq_text in ~/.bash_profile ~/.bash_login ~/.profile; do [[ ! -r $pq_text ]] || {{ . "$pq_text"; break; }}; done
    [[ ${{BASH_ENV-}} == "$pq_own" ]] || export PILOTQ_BASH_ENV=${{BASH_ENV-}} BASH_ENV=$pq_own
fi
[[ ! -r ${{PILOTQ_BASH_ENV-}} ]] || . "$PILOTQ_BASH_ENV"
pq_front={front} pq_text=${{BASH_EXECUTION_STRING-}} pq_path=
pq_mend() {{ [[ ${{PATH-}} == "$pq_front"* ]] || PATH=$pq_front${{PATH/"$pq_front"}}; pq_path=$PATH; }}
pq_mend
[[ $pq_text || ! -f $0 ]] || IFS= read -r -d '' -n 200000 pq_text <"$0" || :
if [[ $pq_text =~ srun|mpi(exec|run)|MPI|scontrol|scancel ]]; then
    trap '{{ [[ ${{PATH-}} == "$pq_path" ]] || pq_mend; ((--pq_left)) || {{ trap - DEBUG; {function}; }}; }} 2>&-' DEBUG
fi
unset pq_text
"""
# It also serves in a login shell that is not a batch script's, where BASH_ENV may have been replaced.
_FUNCTION = '() {  "$PILOTQ_SRUN" "$@"\n}'


def install(folder: Path, address: str) -> None:
    """`address` is that of the agent's socket."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (helper := folder / HELPER).is_symlink():
        helper.symlink_to(os.path.realpath(sys.executable))
    for name in NAMES:
        _write_program(folder / name, [str(helper), *_running("program", "main"), address, name])
    bash_env = _BASH_ENV.format(front=shlex.quote(f"{folder}{os.pathsep}"), function=f"srun{_FUNCTION}")
    (folder / "bash-env").write_bytes(os.fsencode(bash_env))
    (folder / MARKER).touch()


def install_prolog(path: Path) -> None:
    """All of a site's agents share the file."""
    if not path.exists():
        draft = path.with_name(f"{path.name}.{os.uname().nodename}.{os.getpid()}")
        _write_program(draft, [sys.executable, *_running("binding", "prolog")])
        draft.replace(path)


def variables(folder: Path, bash_env: str | None) -> dict[str, str]:
    """PATH is given only its new front. `bash_env` is what the job would otherwise have as BASH_ENV."""
    own = {"PATH": str(folder), "PILOTQ_SRUN": str(folder / "srun"), "BASH_ENV": str(folder / "bash-env")}
    return own | {"BASH_FUNC_srun%%": _FUNCTION} | ({"PILOTQ_BASH_ENV": bash_env} if bash_env else {})


def interpreter(words: list[str]) -> list[str]:
    """Takes the words of a script's #! line. If that asks for a login bash, BASH_ENV reads the profiles instead."""
    options = " ".join(words[1:]).split()
    program = words[0]
    if os.path.basename(program) == "env" and options[:2] == ["-S", "bash"]:
        program, options = "bash", options[2:]
    others = [word if word.startswith("--") else word.replace("l", "") for word in options if word != "--login"]
    if os.path.basename(program) != "bash" or others == options:
        return words
    return ["/usr/bin/env", "PILOTQ_LOG_IN=1", program, *(word for word in others if word != "-")]


def _running(module: str, function: str) -> list[str]:
    return ["-I", "-S", "-c", _START.format(folder=str(Path(__file__).parents[2]), module=module, function=function)]


def _write_program(path: Path, argv: list[str]) -> None:
    path.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n'))
    path.chmod(0o700)
