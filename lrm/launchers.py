"""Ways to start one command on every node of an allocation.

Each is a fixed bash script that finds the command in "$@" and the number of nodes in $nodes, so no user's text is
ever inserted into it. One agent's death must not end the others, and every agent must get a signal when the block ends.
"""

from typing import NamedTuple


class Launcher(NamedTuple):
    body: str
    passes_environment: bool  # If this is false, each node runs the set-up again.


_HOSTS = r"""
hosts=$(
    if [[ $SLURM_JOB_NODELIST ]]; then scontrol show hostnames
    elif [[ $LSB_MCPU_HOSTS ]]; then printf '%s %s\n' $LSB_MCPU_HOSTS
    else cat "${PE_HOSTFILE:-${PBS_NODEFILE:-$COBALT_NODEFILE}}"
    fi | awk 'NF && !seen[$1]++ {print $1}'
)
[[ $hosts ]] || { echo "pilotq: the batch system named no hosts" >&2; exit 1; }
"""
# The script must outlive the agents, or the batch system would kill them while they hand their jobs back.
_WAIT = r"""
failed=0
for pid in $pids; do
    while wait "$pid"; status=$?; kill -0 "$pid" 2>/dev/null; do :; done
    ((status == 0)) || failed=1
done
exit $failed
"""
_FORWARD = r"""
trap 'kill -TERM $pids 2>/dev/null' TERM INT USR2"""
# These launchers end every task when one fails, so a shell on each node reports success whatever the agent did.
_IGNORE_FAILURE = r"""
set -- /bin/bash -c 'trap "kill -TERM \$! 2>/dev/null" TERM INT USR2
"$@" & while wait $!; kill -0 $! 2>/dev/null; do :; done; exit 0' agent "$@"
"""

# Variables are used because Slurm before 20.11 refuses the equivalent options.
# SLURM_OVERLAP lets a job's own srun start. SLURM_OOM_KILL_STEP keeps one job's lack of memory from ending the agents.
# With a size for each task, the agents' step would get only that much of its nodes.
_SRUN = r"""
export SLURM_OVERLAP=1 SLURM_WHOLE=1 SLURM_OOM_KILL_STEP=0
unset SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_GPUS_PER_TASK SLURM_CPUS_PER_GPU
export SLURM_PILOTQ_CONFIG=$(scontrol show config | grep -E '^(PropagateResourceLimits|MpiDefault)')
exec srun --nodes="$nodes" --ntasks="$nodes" --ntasks-per-node=1 --export=ALL --cpu-bind=none --mpi=none \
    --input=none --no-kill --kill-on-bad-exit=0 --wait=0 "$@"
"""
# PBS numbers tasks by the lines of the node file, which names a host once for each MPI rank.
# pbsdsh passes a signal on and exits at once, and PBS kills all tasks when the script ends. So the script waits.
_PBSDSH = r"""
pids= PATH=$PATH:$PBS_O_PATH
trap 'signalled=1; kill -TERM $pids 2>/dev/null' TERM INT USR2
trap '[[ -z $signalled ]] || { trap "" TERM INT USR2; sleep "$grace"; }' EXIT
if [[ $PBS_NUM_PPN ]]; then
    pbsdsh -u "$@" &
    pids=$!
else
    for index in $(awk '!seen[$1]++ {print NR - 1}' "$PBS_NODEFILE"); do
        # A task on the first host would have no node file.
        ((index)) && own=() || own=(/usr/bin/env "PBS_NODEFILE=$PBS_NODEFILE")
        pbsdsh -n "$index" -- "${own[@]}" "$@" &
        pids+=" $!"
    done
fi"""
_BLAUNCH = r"""
(trap '' USR2; exec blaunch -z "${hosts//$'\n'/ }" "$@") &
pids=$!"""
# Grid Engine signals the tasks itself. The first host is this one, where it may not allow another task.
_QRSH = r"""
"$@" &
first=$! pids=$!
for host in $(tail -n +2 <<<"$hosts"); do
    (trap '' USR2; exec qrsh -inherit -nostdin "$host" "exec $(printf '%q ' "$@")") &
    pids+=" $!"
done
trap 'kill -TERM $first 2>/dev/null' TERM INT USR2"""
# mpiexec copies this node's variables over those of the other nodes.
_MPIEXEC = r"""
unset SLURMD_NODENAME SLURM_CPUS_ON_NODE
case $(mpiexec --version 2>&1) in
    *Open*MPI* | *OpenRTE*) set -- --map-by ppr:1:node --bind-to none --host "${hosts//$'\n'/,}" "$@" ;;
    *HYDRA* | *Intel*) set -- -ppn 1 -hosts "${hosts//$'\n'/,}" "$@" ;;
    *) set -- -ppn 1 --cpu-bind none "$@" ;;
esac
(trap '' USR2; exec mpiexec -n "$nodes" "$@") &
pids=$!"""
_APRUN = r"""
(trap '' USR2; exec aprun -n "$nodes" -N 1 -cc none "$@") &
pids=$!"""
# ssh forwards no signals, so each agent is stopped when its stdin closes.
# That happens when this script gets a signal or dies.
_SSH = r"""
exec 9< <(exec tail --pid=$$ -f /dev/null)
lifeline=$! pids=
printf -v line '%q ' /bin/bash -c 'exec 9<&0; (cat; kill -TERM $$) <&9 >/dev/null 2>&1 & exec "$@" </dev/null 9<&-' \
    agent "$@"
for host in $hosts; do
    (trap '' TERM USR2; exec ssh -T -o BatchMode=yes -o ServerAliveInterval=60 "$host" "exec $line" <&9) &
    pids+=" $!"
done
trap 'kill $lifeline 2>/dev/null' TERM INT USR2 EXIT"""

# `flux exec` leaves the instance's resources to the jobs, and copies this node's variables to the others.
# It ends when one of its nodes is lost, so each node has its own. A HUP would end it too, and its agent with it.
_FLUX = r"""
unset CUDA_VISIBLE_DEVICES
pids=
trap 'kill -TERM $pids 2>/dev/null' TERM INT HUP ALRM USR2
for rank in $(seq 0 $(($nodes - 1))); do
    (trap '' HUP ALRM USR1 USR2; exec flux exec --noinput --rank="$rank" "$@") &
    pids+=" $!"
done"""
# Each pod runs the script. It stays as process 1, and fails after a signal, or a deleted pod would count as a success.
_PODS = r"""
"$@" &
agent=$!
trap 'signalled=1; kill -TERM $agent 2>/dev/null' TERM INT USR2
while wait $agent; status=$?; kill -0 $agent 2>/dev/null; do :; done
exit $((signalled ? 143 : status))
"""

LAUNCHERS = {
    "single": Launcher('exec "$@"', True),
    "srun": Launcher(_SRUN, True),
    "pbsdsh": Launcher(_PBSDSH + _WAIT, False),
    "blaunch": Launcher(_HOSTS + _IGNORE_FAILURE + _BLAUNCH + _FORWARD + _WAIT, False),
    "qrsh": Launcher(_HOSTS + _QRSH + _WAIT, False),
    "mpiexec": Launcher(_HOSTS + _IGNORE_FAILURE + _MPIEXEC + _FORWARD + _WAIT, False),
    "aprun": Launcher(_IGNORE_FAILURE + _APRUN + _FORWARD + _WAIT, True),
    "ssh": Launcher(_HOSTS + _SSH + _WAIT, False),
    "flux": Launcher(_FLUX + _WAIT, True),
    "pods": Launcher(_PODS, True),
}


def launch_argv(launcher: str, nodes: int, argv: list[str]) -> list[str]:
    """Returns a command that starts `argv` once on each node of the allocation in which it is run."""
    return ["/bin/bash", "-c", f"nodes={nodes:d} grace=0\n{LAUNCHERS[launcher].body}", launcher, *argv]
