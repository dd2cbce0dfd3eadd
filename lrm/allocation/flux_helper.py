"""The program that keeps a job's `flux` and `mpiexec` within its share. Both run it in place of ssh.

For one of the job's hosts, it runs a command there through the block's instance. For `OWN_INSTANCE`, it connects a Flux
client to an instance that has only the job's share. That is started at the first use, and ends with the job.
"""

OWN_INSTANCE = "pilotq-job"

HELPER = (
    rf"""#!/bin/bash
own_instance={OWN_INSTANCE}
"""
    + r"""
hosts=($FLUX_PILOTQ_HOSTS) ranks=($FLUX_PILOTQ_RANKS) state=$PILOTQ_RESULT.flux
flux=$(PATH=$FLUX_PILOTQ_PATH:$PATH type -P flux)
refuse() { echo "pilotq: $1" >&2; exit 255; }
joined() { printf '%s\n' "$@" | sort -n | paste -sd,; }

# It holds the instance for as long as it lives, and it is one of the job's processes.
hold() {
    local options gpus=($FLUX_PILOTQ_GPUS) own_rank
    own_rank=$(printf '%s\n' "${ranks[@]}" | awk -v own="${ranks[0]}" '$1 < own {n++} END {print n + 0}')
    # This runs on the job's first host, so the instance ends even if this process is killed or that host is lost.
    set -- "$flux" exec --noinput --rank="$own_rank" /bin/sh -c \
        'echo "${FLUX_URI#*//}" >"$1/part" && mv "$1/part" "$1/socket" && cd / &&
        exec tail --pid="$2" -f /dev/null' hold "$state" $BASHPID
    export FLUX_URI=$FLUX_PILOTQ_BLOCK
    unset FLUX_SSH
    if ((${#ranks[@]} > 1)); then
        options=(--nodes="${#ranks[@]}" --nslots="${#ranks[@]}" --cores-per-slot="$FLUX_PILOTQ_CORES")
        ((${#gpus[@]} == 0)) || options+=(--gpus-per-slot="${#gpus[@]}")
        options+=(--requires="rank:$(joined "${ranks[@]}")" --job-name=pilotq --output=none)
        id=$({ echo '#!/bin/bash'; printf '%q ' exec "$@"; } | "$flux" batch "${options[@]}") || exit
        trap '"$flux" cancel "$id"; "$flux" job wait-event --quiet "$id" clean; exit' TERM
        "$flux" job wait-event --quiet "$id" clean &
        wait
        "$flux" job eventlog "$id" | grep -E 'exception|finish'
        return
    fi
    # The job's cores are already pinned, or are no particular ones. AMD's GPUs are numbered afresh for each job.
    [[ -z $ROCR_VISIBLE_DEVICES ]] || gpus=("${!gpus[@]}")
    printf '%s\n' 'shell.options["cpu-affinity"] = "off"' \
        "source([[$("$flux" getattr conf.shell_initrc)]])" >"$state/rc.lua"
    options="hosts = '$(uname -n)', cores = '$(seq -s, 0 $((FLUX_PILOTQ_CORES - 1)))'"
    ((${#gpus[@]} == 0)) || options+=", gpus = '$(joined "${gpus[@]}")'"
    printf '%s\n' '[resource]' 'noverify = true' "config = [{$options}]" >"$state/conf.toml"
    # The block's instance removes its own folder, with whatever a killed broker has left in it.
    TMPDIR=$("$flux" getattr rundir) exec env -u FLUX_URI \
        "$flux" broker --config-path="$state/conf.toml" -Sconf.shell_initrc="$state/rc.lua" "$@"
}

connect() {
    mkdir -p "$state" && exec 9>"$state/lock" && flock 9 || exit
    if [[ ! -e $state/socket ]]; then
        set -m
        hold </dev/null >"$state/log" 2>&1 9>&- &
        until [[ -e $state/socket ]]; do
            kill -0 $! 2>/dev/null || refuse "the job's Flux instance did not start: $(<"$state/log")"
            sleep 0.05
        done
    fi
    exec "$flux" relay "$(<"$state/socket")" 9>&-
}

words=("$@")
while [[ $1 == -* ]]; do shift; done
[[ $1 != "$own_instance" ]] || connect
for index in "${!hosts[@]}"; do
    [[ $1 == "${hosts[index]}" ]] || continue
    FLUX_URI=$FLUX_PILOTQ_BLOCK exec "$flux" exec --rank="${ranks[index]}" /bin/sh -c "${*:2}"
done
[[ ${words[*]} != *" relay "* ]] || exec ssh "${words[@]}"
refuse "$1 is not one of this job's hosts, which are ${hosts[*]}"
"""
)
