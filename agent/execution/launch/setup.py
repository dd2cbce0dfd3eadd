"""Runs a job's `setup` lines in a login shell, and then its command."""

import os
from collections.abc import Sequence
from pathlib import Path

from ....remote.shell import quote

# A profile may reset PATH or change the folder, and its words must not end up in the job's stdout.
_LOG_IN = """\
if [[ $1 != logged-in ]]; then
    echo >|"$1"
    PILOTQ_SETUP_PATH=$PATH PILOTQ_SETUP_FOLDER=$PWD exec /bin/bash -l "$0" logged-in "$@" 8<&0 9>&1 </dev/null >&2
fi
shift
IFS=: read -ra pq_folders <<<"$PATH"
PATH=$PILOTQ_SETUP_PATH
for pq_folder in "${pq_folders[@]}"; do [[ :$PATH: == *:"$pq_folder":* ]] || PATH+=:$pq_folder; done
cd -- "$PILOTQ_SETUP_FOLDER" || exit
unset PILOTQ_SETUP_PATH PILOTQ_SETUP_FOLDER
pq_mark=$1
pq_arguments=("${@:2}")
set --"""

# These are shell functions, which usually only an interactive shell defines.
_FUNCTIONS = """\
if ! declare -F conda >/dev/null && pq_conda=$(type -P "${CONDA_EXE:-conda}"); then
    conda() { unset -f conda; eval "$("$pq_conda" shell.bash hook)" && conda "$@"; }
fi
if ! declare -F micromamba >/dev/null && pq_mamba=$(type -P micromamba); then
    micromamba() { unset -f micromamba; eval "$("$pq_mamba" shell hook --shell bash)" && micromamba "$@"; }
fi
declare -F module >/dev/null || [[ ! -r $MODULESHOME/init/bash ]] || . "$MODULESHOME/init/bash\""""

# A failure names the line by number, since its text may hold a secret.
_RUN_LINES = """\
pq_failed() {
    echo "pilotq: setup failed at line $pq_number, with status $1"
    exit $(($1 ? $1 : 1))
}
trap 'pq_failed $?' EXIT
pq_number=0
for pq_line in "${pq_lines[@]}"; do
    pq_number=$((pq_number + 1))
    eval "$pq_line" || exit
done
trap - EXIT
set +eux"""

_START_JOB = """\
printf PATH=%s "$PATH" >|"$pq_mark"
[[ -z $PILOTQ_SRUN || $PATH == "${PILOTQ_SRUN%/*}":* ]] || PATH=${PILOTQ_SRUN%/*}:$PATH
exec -- "${pq_arguments[@]}" <&8 >&9 8<&- 9>&-"""


def search_path(mark: str) -> str | None:
    """Returns the PATH that the command got. It is None if the script ended first, as after `exec zsh` in a profile."""
    try:
        text = Path(mark).read_bytes()
        os.unlink(mark)
    except OSError:  # The job may have emptied the folder.
        return ""
    return os.fsdecode(text[5:]) if text.startswith(b"PATH=") else None


def script(lines: Sequence[str]) -> str:
    """Returns a script that runs the lines. Its arguments are the path of a mark for `search_path`, and the command."""
    listed = "pq_lines=(\n" + "".join(f"    {quote(line)}\n" for line in lines) + ")"
    return "\n".join([_LOG_IN, _FUNCTIONS, listed, _RUN_LINES, _START_JOB, ""])
