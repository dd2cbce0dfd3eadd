"""A job's own `pbsdsh`. The real one would start tasks on all of the block's hosts, and drop their output."""

# Tasks count the lines of the job's node file. As under PBS, they start in the home folder.
# A task on another host gets the job's variables, and returns its output, through private files in the workdir.
PBSDSH = r"""#!/bin/bash
for real in $(PATH=$PBS_PILOTQ_PATH:$PATH type -Pa pbsdsh); do [[ -e ${real%/*}/.pilotq-shims ]] || break; real=; done
[[ $PBS_PILOTQ_HOST ]] || exec "${real:-false}" "$@"
refuse() { echo "pbsdsh: $1" >&2; exit 1; }
mapfile -t hosts <"$PBS_NODEFILE"
first=0 count=${#hosts[@]} in_turn= once= named= detached=
while getopts c:n:h:suvo option; do
    case $option in
        c) count=$OPTARG ;;
        n) first=$OPTARG count=1 ;;
        h) named=$OPTARG once=1 ;;
        s) in_turn=1 ;;
        u) once=1 ;;
        o) [[ $PBS_VERSION || ! $PBS_PILOTQ_NODEFILE ]] || detached=1 ;;  # To Torque, it asks for the tasks' output.
        v) ;;
        *) exit 1 ;;
    esac
done
shift $((OPTIND - 1))
[[ $# != 0 && $first,$count =~ ^[0-9]+,[0-9]+$ ]] || refuse "usage: pbsdsh [-c COPIES | -n INDEX | -h HOST] -- PROGRAM"
[[ -z $named || " ${hosts[*]} " == *" $named"[\ .]* ]] || refuse "$named is not one of this job's hosts"

# A task that fails leaves pbsdsh's status at 0, as under PBS. One that could not run does not.
give_up() { echo "pbsdsh: could not run a task on $1" >&2; kill -USR1 $$; exit 0; }
trap 'unreached=1' USR1

task() {
    local host=$1 index where folder status
    export PBS_NODENUM=$2 PBS_VNODENUM=$2
    shift 2
    cd ~ || exit
    [[ $host != "$PBS_PILOTQ_HOST" ]] || exec "$@"
    index=$(awk -v host="$host" '$1 == host {print NR - 1; exit}' "${PBS_PILOTQ_NODEFILE:-/dev/null}")
    # Only Torque sets PBS_VERSION. It has a node file on the first host alone.
    [[ $PBS_VERSION ]] && where=(-h "$host") || where=(-n "$index" --)
    [[ $real && ${where[1]} ]] && folder=$(mktemp -d "$PBS_PILOTQ_WORKDIR/.pbsdsh-XXXXXX") || give_up "$host"
    trap 'rm -rf "$folder"' EXIT
    trap 'kill -TERM $! 2>/dev/null' TERM INT HUP
    printf 'exec >%q 2>%q\n' "$folder/out" "$folder/err" >"$folder/task"
    { export -p; printf '%q ' exec "$@"; } >>"$folder/task"
    PBS_NODENUM=$own_number "$real" "${where[@]}" /bin/bash "$folder/task" &
    while wait $!; status=$?; kill -0 $! 2>/dev/null; do :; done
    cat "$folder/out" && cat "$folder/err" >&2 && ((status == 0)) || give_up "$host"
}

own_number=$PBS_NODENUM unreached=0 pids=()
declare -A used
trap 'kill -TERM "${pids[@]}" 2>/dev/null; wait; exit 1' TERM INT HUP
for ((number = 10#$first; number < 10#$first + 10#$count; number++)); do
    host=${hosts[number % ${#hosts[@]}]}
    [[ -z $named || $host == "$named" || $host == "$named".* ]] || continue
    [[ -z $once || -z ${used[$host]} ]] || continue
    used[$host]=1
    task "$host" $((number % ${#hosts[@]})) "$@" </dev/null &
    pids+=($!)
    [[ -z $in_turn ]] || wait $!
done
[[ -z $detached ]] || exit 0
for pid in "${pids[@]}"; do
    while wait "$pid"; status=$?; kill -0 "$pid" 2>/dev/null; do :; done
    ((status == 0)) || echo "pbsdsh: a task ended with exit status $status"
done
exit $unreached
"""
