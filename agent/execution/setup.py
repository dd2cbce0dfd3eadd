"""Runs a job's `setup` lines in a login shell. What they do to the environment is saved for later jobs, where safe."""

import re
from collections.abc import Sequence

from ...remote.shell import quote

_OF_ONE_JOB = "PILOTQ_|SLURM|PBS_|SGE_|LSB_|PARALLEL_|JOB_|S?RANDOM|BASHPID|EPOCH|SECONDS"
# The group is atomic, since Python before 3.11.5 gives wrong matches for `(...)++`.
_WORD = rf"""(?>(?:[\w./:,@%+=~"'-]|\$\{{?+(?!{_OF_ONE_JOB})[A-Za-z_]\w*+\}}?)+)"""
_TOOLS = "module|ml|export|unset|spack (?:load|env activate)|(?:conda|mamba|micromamba) (?:de)?activate"
_THEIR_FILES = r"activate|/(?:conda|mamba|lmod|modules|setup-env)\.sh|/init/(?:bash|sh)"
# These commands only change variables, and do that in the same way for each job.
_ONLY_VARIABLES = re.compile(
    rf"(?:{_TOOLS})(?: +{_WORD})*"
    rf"""|(?:source|\.) +(?=\S*(?:{_THEIR_FILES})["']?(?: |$)){_WORD}(?: +{_WORD})?"""
    rf"""|eval +"\$\((?:[\w./~-]*/)?(?:conda shell\.bash hook|(?:micro)?mamba shell hook(?: +[\w=-]+)*)\)\"""",
    re.ASCII,
)

# A profile may reset PATH or change the folder, and its words must not end up in the job's stdout.
_LOG_IN = """\
if [[ $1 != logged-in ]]; then
    PILOTQ_SETUP_PATH=$PATH PILOTQ_SETUP_FOLDER=$PWD exec /bin/bash -l "$0" logged-in "$@" 8<&0 9>&1 </dev/null >&2
fi
shift
IFS=: read -ra pq_folders <<<"$PATH"
PATH=$PILOTQ_SETUP_PATH
for pq_folder in "${pq_folders[@]}"; do [[ :$PATH: == *:"$pq_folder":* ]] || PATH+=:$pq_folder; done
cd -- "$PILOTQ_SETUP_FOLDER" || exit
unset PILOTQ_SETUP_PATH PILOTQ_SETUP_FOLDER
pq_arguments=("$@")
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

_START_JOB = 'exec -- "${pq_arguments[@]}" <&8 >&9 8<&- 9>&-'

_PRINT_CHANGES = """\
{
    for pq_name in $(compgen -e); do
        [[ $pq_name == @(_|SHLVL|OLDPWD|PWD) ]] && continue
        [[ ${pq_before[$pq_name]+set} && ${pq_before[$pq_name]} == "${!pq_name}" ]] ||
            printf 'export %s=%q\\n' "$pq_name" "${!pq_name}"
    done
    for pq_name in "${!pq_before[@]}"; do [[ ${!pq_name+set} ]] || echo "unset $pq_name"; done
    declare -fx
} >&9"""

_READ_BEFORE = """\
declare -A pq_before
while IFS='=' read -r -d '' pq_name pq_value; do
    [[ $pq_name == *[!A-Za-z0-9_]* || $pq_name == PILOTQ_SETUP_* ]] || pq_before[$pq_name]=$pq_value
done </proc/$$/environ"""

# The first job runs the lines while the others wait. Changes that name that job are not kept for the others.
REUSE = """\
pq_saved=$1 pq_script=$2
shift 2
if [[ ! -e $pq_saved ]]; then
    exec 7>>"$pq_saved.lock"
    ! type -P flock >/dev/null || flock 7
    if [[ ! -e $pq_saved ]]; then
        pq_changes=$(/bin/bash "$pq_script" 7>&-) || exit
        if [[ $pq_changes == *"$PILOTQ_JOB"* ]]; then
            exec 7>&-
            eval "$pq_changes"
            exec -- "$@"
        fi
        printf '%s\\n' "$pq_changes" >"$pq_saved.$$" && mv -f -- "$pq_saved.$$" "$pq_saved" || exit
    fi
    exec 7>&-
fi
. "$pq_saved"
exec -- "$@"
"""


def is_reusable(lines: Sequence[str]) -> bool:
    """Says whether the lines do nothing but set variables, and set the same ones for each job."""
    commands = (command.strip() for line in lines for command in re.split(r"&&|;|\n", line))
    return all(_ONLY_VARIABLES.fullmatch(command) for command in commands if command)


def script(lines: Sequence[str], *, prints_changes: bool) -> str:
    """Returns a script that runs the lines. It then prints what they changed, or else executes its arguments."""
    listed = "pq_lines=(\n" + "".join(f"    {quote(line)}\n" for line in lines) + ")"
    parts = (_LOG_IN, _READ_BEFORE * prints_changes, _FUNCTIONS, listed, _RUN_LINES)
    return "\n".join([*parts, _PRINT_CHANGES if prints_changes else _START_JOB, ""])
