"""The batch script of a block.

The script runs in stages, which its first argument names. The batch system starts it with no argument. It then runs
itself again to get a login shell, and again on each node if the launcher doesn't pass the environment on.
"""

import sys

from ..config.contact import CONTACT_FILE
from ..config.login import LOGIN_PATH
from ..config.site import Site
from ..remote.shell import join, quote, quote_path
from .adapter import Adapter
from .launchers import LAUNCHERS
from .model import BlockRequest
from .real_commands import REAL_COMMANDS

SETUP_OUTPUT_KEPT = 256 * 1024
SETUP_OUTPUT_LIMIT = 16 * 1024 * 1024

_OPEN_LOG = """\
(umask 077 && : >>"$pq_block.log" && chmod 600 "$pq_block.log") || exit 1
exec >>"$pq_block.log" 2>&1"""

# The variables that the block did not inherit come from the cluster, so jobs get them as a batch script would.
_NOTE_CLUSTER_VARIABLES = """\
if [[ $PILOTQ_INHERITED ]]; then
    export PILOTQ_SET_BY_CLUSTER=
    for pq_name in $(compgen -e); do
        [[ " $PILOTQ_INHERITED PILOTQ_DROPPED " == *" $pq_name "* ]] || PILOTQ_SET_BY_CLUSTER+=" $pq_name"
    done
    unset PILOTQ_INHERITED
fi"""

# What the set-up exports reaches jobs, so it must not build on the variables of the scheduler's shell.
_LOGIN = f"""\
if [[ $PILOTQ_DROPPED ]]; then
    export PILOTQ_OWN_PATH=$PATH PILOTQ_OWN_PYTHONPATH=$PYTHONPATH PILOTQ_OWN_LD_LIBRARY_PATH=$LD_LIBRARY_PATH
    exec /usr/bin/env -u PILOTQ_DROPPED $PILOTQ_DROPPED PATH={LOGIN_PATH} \\
        /bin/bash -l "$pq_block.sh" "$pq_stage" "$pq_started" "$pq_nodes" "$pq_walltime"
fi
shopt -q login_shell || exec /bin/bash -l "$pq_block.sh" "$pq_stage" "$pq_started" "$pq_nodes" "$pq_walltime\""""

# The agent and its launcher may need the scheduler's folders. The agent takes them off again for its jobs.
_ADD_OWN_PATHS = """\
for pq_name in PATH PYTHONPATH LD_LIBRARY_PATH; do
    pq_own=PILOTQ_OWN_$pq_name
    [[ -z ${!pq_own} ]] || export "$pq_name=${!pq_name:+${!pq_name}:}${!pq_own}"
done"""

# dd is used because head would buffer the last output of a set-up that hangs.
# Lines are gathered until they parse, so that an `if` or a here-document may span several.
# A failure names the line by number, since its text may hold a secret.
# The agent is told which variables the set-up changed, because those override the submitter's.
_RUN_SETUP = rf"""
declare -A pq_before
for pq_name in $(compgen -e); do pq_before[$pq_name]=${{!pq_name}}; done
pq_cap() {{
    trap '' TERM USR2
    dd bs=1 count={SETUP_OUTPUT_KEPT} 2>/dev/null
    IFS= read -r -d '' -n 1 || return
    printf '\n[pilotq: the output of setup was cut here, after {SETUP_OUTPUT_KEPT >> 10}K]\n'
    (($(head -c {SETUP_OUTPUT_LIMIT} | wc -c) == {SETUP_OUTPUT_LIMIT})) || return
    [[ /proc/$$/fd/2 -ef /dev/stdin ]] || exec cat >/dev/null
    echo "pilotq: setup was stopped, because it wrote more than {SETUP_OUTPUT_LIMIT >> 20}M"
    kill -KILL $$
}}
pq_flush() {{
    exec >>"$pq_block.log" 2>&1
    for _ in {{1..100}}; do kill -0 "$pq_capper" 2>/dev/null || break; /bin/sleep 0.02; done
}}
exec > >(pq_cap) 2>&1
pq_capper=$! pq_number=0 pq_command=
pq_outcome=
pq_report() {{
    pq_flush
    echo "pilotq: setup ${{pq_outcome:-failed at line $pq_number, with status $1}}"
    exit 1
}}
trap 'pq_report $?' EXIT
trap 'pq_outcome="was stopped at line $pq_number, because the block is ending"; exit' TERM
for pq_line in "${{pq_setup[@]}}"; do
    pq_number=$((pq_number + 1)) pq_command+=$pq_line$'\n'
    if ((pq_number < ${{#pq_setup[@]}})); then
        [[ $pq_line != *\\ && -z $(LC_ALL=C BASH_ENV= /bin/bash -O extglob -n <<<"$pq_command" 2>&1) ]] || continue
    fi
    eval "$pq_command" </dev/null || exit
    pq_command=
done
trap - EXIT TERM
set +eux
pq_changed=
while read -r pq_name; do
    [[ ${{pq_before[$pq_name]+set}} && ${{pq_before[$pq_name]}} == "${{!pq_name}}" ]] || pq_changed+=" $pq_name"
done < <(compgen -e)
export PILOTQ_SET_BY_SETUP=$pq_changed
pq_flush"""


def render(adapter: Adapter, request: BlockRequest) -> str:
    """Returns the script for a request whose walltime is already rounded."""
    site = adapter.site
    launcher = LAUNCHERS[adapter.launcher(request.nodes)]
    arguments, grant = adapter.for_request(request).arguments(request), adapter.read_grant(request)
    lines = [
        "#!/bin/bash",
        *adapter.for_request(request).header(request),
        *([f"# Also given to the submit command: {join(arguments)}"] if arguments else []),
        "pq_stage=${1:-first} pq_started=${2:-$(date +%s)} pq_nodes=$3 pq_walltime=$4",
        f"pq_workdir={quote_path(site.workdir)}",
        f"pq_block=$pq_workdir/blocks/{quote(request.id)}",
        _OPEN_LOG,
        f"export {REAL_COMMANDS}=1",
        _NOTE_CLUSTER_VARIABLES,
        *(["if [[ ! $pq_nodes$pq_walltime ]]; then", *grant, "fi"] if grant else []),
        *adapter.preamble(request),
        *([_LOGIN] if site.setup else []),
        *(f"export {name}={quote(value)}" for name, value in site.env.items()),
        *_setup(site),
        'cd "$pq_workdir" || exit 1',
        *_python(site),
    ]
    if request.module:
        return "\n".join([*lines, f'exec "$pq_python" -P -m {join(request.module)} --started "$pq_started"', ""])
    lines.append(f'set -- "$pq_python" -m pilotq.agent {_agent_options(adapter, request)}')
    if not launcher.passes_environment:
        lines += [
            '[[ $pq_stage == node ]] && exec "$@"',
            'set -- /bin/bash "$pq_block.sh" node "$pq_started" "$pq_nodes" "$pq_walltime"',
        ]
    if "$nodes" in launcher.body:
        lines.append(f"nodes={'$pq_nodes' if request.fewest_nodes else request.nodes}")
    if "$grace" in launcher.body:
        lines.append(f"grace={site.grace:.0f}")
    return "\n".join([*lines, launcher.body.strip(), ""])


def _setup(site: Site) -> list[str]:
    if not site.setup:
        return []
    return ["pq_setup=(", *(f"    {quote(line)}" for line in site.setup), ")" + _RUN_SETUP, _ADD_OWN_PATHS]


def _python(site: Site) -> list[str]:
    if not site.ssh:
        return [f"pq_python={quote_path(site.python or sys.executable)}"]
    # The deployed wrapper runs site.python with the matching agent. Without it, site.python must have pilotq itself.
    missing = f"pilotq: no agent is installed in the workdir; run: pilotq deploy {site.name}"
    otherwise = f"pq_python={quote_path(site.python)}" if site.python else f"{{ echo {quote(missing)}; exit 1; }}"
    return ["pq_python=$pq_workdir/agent/python", f"[[ -x $pq_python ]] || {otherwise}"]


def _agent_options(adapter: Adapter, request: BlockRequest) -> str:
    names = join(["--site", adapter.site.name, "--block", request.id])
    store = adapter.contact_store()
    contact = quote(store.path) if store else f'"$pq_workdir/{CONTACT_FILE}"'
    options = f'--contact {contact} {names} --started "$pq_started"'
    if store:
        options += ' --workdir "$pq_workdir"'
    if request.walltime is not None:
        options += ' --walltime "$pq_walltime"' if request.shortest else f" --walltime {request.walltime:.0f}"
    if request.part:
        options += f" --part {':'.join(map(str, request.part[:3]))}"
    return f"{options} --nodes {request.nodes}" if adapter.one_machine else options
