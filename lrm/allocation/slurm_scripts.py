"""Two scripts that keep a job's own `srun` to the job's share of a block."""

# Slurm gives each step that overlaps another all of the block's cores and GPUs. This narrows a task to its job's share.
# The share comes in a variable that starts with SLURM_, because srun passes those on even with --export=NONE.
TASK_PROLOG = r"""#!/bin/sh
IFS='|' read -r cores cpus gpus <<EOF
$SLURM_PILOTQ_SHARE
EOF
[ -z "$cpus" ] || PATH=$PATH:/usr/bin:/bin taskset --cpu-list --pid "$cpus" "$SLURM_TASK_PID" >/dev/null 2>&1
[ -z "$gpus" ] || printf 'unset %s\n' CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK
[ -z "$gpus" ] || echo "export $gpus"
each=$((cores / ${SLURM_STEP_NUM_TASKS:-1}))
[ "$each" -gt 0 ] || each=1
for name in SLURM_CPUS_PER_TASK OMP_NUM_THREADS MKL_NUM_THREADS OPENBLAS_NUM_THREADS; do
    eval "value=\$$name"
    [ "$value" != "$cores" ] || echo "export $name=$each"
done
exit 0
"""

# No variable confines srun to some of a block's nodes, except SLURM_HOSTFILE. With that one, newer versions refuse
# --nodes, which mpiexec passes too. So this stands in front of srun, and the hostfile serves where it is bypassed.
SRUN = r"""#!/bin/bash
unset SLURM_HOSTFILE
mapfile -t found < <(type -aP srun)
for srun in "${found[@]}"; do
    [[ -e ${srun%/*}/pilotq-task-prolog ]] && continue
    exec "$srun" ${SLURM_PILOTQ_OTHERS:+"--exclude=$SLURM_PILOTQ_OTHERS"} "$@"
done
echo "srun: command not found" >&2
exit 127
"""
